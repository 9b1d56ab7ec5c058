package resource

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// level is what a route configuration, virtual host, route and weighted cluster have in common.
type level interface {
	GetRequestHeadersToAdd() []*corev3.HeaderValueOption
	GetRequestHeadersToRemove() []string
	GetResponseHeadersToAdd() []*corev3.HeaderValueOption
	GetResponseHeadersToRemove() []string
	GetTypedPerFilterConfig() map[string]*anypb.Any
}

// scope holds what the levels entered so far say.
type scope struct {
	// request and reply are the header changes, in the order to apply them.
	request, reply []mesh.HeaderChange
	innermostWins  bool
	// host and mirrors are those of the innermost level that has any.
	host    string
	mirrors []*routev3.RouteAction_RequestMirrorPolicy
}

func (s scope) withMirrors(mirrors []*routev3.RouteAction_RequestMirrorPolicy) scope {
	if len(mirrors) > 0 {
		s.mirrors = mirrors
	}
	return s
}

func (s scope) withHost(host string) (scope, error) {
	s.host = cmp.Or(host, s.host)
	return s, checkHost("host_rewrite_literal", host)
}

func (s scope) enter(inner level) (scope, error) {
	if err := checkOverrides(inner.GetTypedPerFilterConfig()); err != nil {
		return s, err
	}
	request, err := headerChanges(inner.GetRequestHeadersToRemove(), inner.GetRequestHeadersToAdd())
	if err != nil {
		return s, fmt.Errorf("request headers: %w", err)
	}
	reply, err := headerChanges(inner.GetResponseHeadersToRemove(), inner.GetResponseHeadersToAdd())
	if err != nil {
		return s, fmt.Errorf("response headers: %w", err)
	}
	s.request, s.reply = s.join(s.request, request), s.join(s.reply, reply)
	if max(len(s.request), len(s.reply)) > message.MaxFields {
		return s, fmt.Errorf("more than %d header changes apply", message.MaxFields)
	}
	return s, nil
}

func (s scope) join(outer, inner []mesh.HeaderChange) []mesh.HeaderChange {
	switch {
	case len(inner) == 0:
		return outer
	case s.innermostWins:
		return slices.Concat(outer, inner)
	default:
		return slices.Concat(inner, outer)
	}
}

func (s scope) target(cluster string, weight uint32) mesh.Target {
	return mesh.Target{Cluster: &mesh.Cluster{Name: cluster}, Weight: weight, Host: s.host, Request: s.request, Reply: s.reply}
}

func headerChanges(remove []string, add []*corev3.HeaderValueOption) ([]mesh.HeaderChange, error) {
	var changes []mesh.HeaderChange
	for _, name := range remove {
		changes = append(changes, mesh.HeaderChange{Action: mesh.RemoveHeader, Name: strings.ToLower(name)})
	}
	for _, option := range add {
		change, err := addition(option)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", option.GetHeader().GetKey(), err)
		}
		if change.Value != "" || option.GetKeepEmptyValue() {
			changes = append(changes, change)
		}
	}
	for _, change := range changes {
		if !mesh.MayChangeHeader(change.Name) {
			return nil, fmt.Errorf("%q is not a header that may be changed", change.Name)
		}
	}
	return changes, nil
}

var headerActions = map[corev3.HeaderValueOption_HeaderAppendAction]mesh.HeaderAction{
	corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD:    mesh.AppendHeader,
	corev3.HeaderValueOption_ADD_IF_ABSENT:              mesh.AddHeaderIfAbsent,
	corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD: mesh.SetHeader,
	corev3.HeaderValueOption_OVERWRITE_IF_EXISTS:        mesh.ReplaceHeaderIfPresent,
}

func addition(option *corev3.HeaderValueOption) (mesh.HeaderChange, error) {
	action, known := headerActions[option.GetAppendAction()]
	if !known {
		return mesh.HeaderChange{}, fmt.Errorf("append_action %v is not supported", option.GetAppendAction())
	}
	if appends := option.GetAppend(); appends != nil && !appends.GetValue() { //nolint:staticcheck // Servers still send it.
		action = mesh.SetHeader
	}
	value := option.GetHeader().GetValue()
	if value == "" {
		value = string(option.GetHeader().GetRawValue())
	}
	if strings.Contains(strings.ReplaceAll(value, "%%", ""), "%") {
		return mesh.HeaderChange{}, errors.New("substitutions are not supported; write %% for a percent sign")
	}
	if !httpguts.ValidHeaderFieldValue(value) {
		return mesh.HeaderChange{}, errors.New("the value has a control character")
	}
	value = strings.Trim(strings.ReplaceAll(value, "%%", "%"), " \t")
	return mesh.HeaderChange{Action: action, Name: strings.ToLower(option.GetHeader().GetKey()), Value: value}, nil
}
