package resource

import (
	"cmp"
	"net/http"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
)

var redirectCodes = map[int]routev3.RedirectAction_RedirectResponseCode{
	http.StatusMovedPermanently:  routev3.RedirectAction_MOVED_PERMANENTLY,
	http.StatusFound:             routev3.RedirectAction_FOUND,
	http.StatusSeeOther:          routev3.RedirectAction_SEE_OTHER,
	http.StatusTemporaryRedirect: routev3.RedirectAction_TEMPORARY_REDIRECT,
	http.StatusPermanentRedirect: routev3.RedirectAction_PERMANENT_REDIRECT,
}

// setAction completes a route that has its match.
func (r router) setAction(route *routev3.Route, entry gateway.Entry) {
	rule := entry.Rule
	switch {
	case rule.Invalid:
		route.Action = forwardTo(failingName(invalidPrefix, entry.Route))
		return
	case r.client == OldSidecar && (rule.Redirect != nil || rule.Rewrite != gateway.Rewrite{}):
		// It would refuse the whole configuration for a rewrite, and answer a redirect with 404.
		route.Action = forwardTo(failingName(tooOldPrefix, entry.Route))
		return
	case rule.Redirect != nil:
		route.Action = &routev3.Route_Redirect{Redirect: r.redirect(rule.Redirect, route.Match)}
	default:
		route.Action = &routev3.Route_Route{Route: r.forward(entry, route.Match)}
	}
	route.RequestHeadersToRemove, route.RequestHeadersToAdd = rule.Request.Remove, additions(rule.Request)
	route.ResponseHeadersToRemove, route.ResponseHeadersToAdd = rule.Response.Remove, additions(rule.Response)
}

func additions(changes gateway.HeaderChanges) (options []*corev3.HeaderValueOption) {
	add := func(headers []gateway.Header, action corev3.HeaderValueOption_HeaderAppendAction) {
		for _, header := range headers {
			// To xDS, a single percent sign starts a substitution.
			value := strings.ReplaceAll(header.Value, "%", "%%")
			options = append(options, &corev3.HeaderValueOption{
				Header: &corev3.HeaderValue{Key: header.Name, Value: value}, AppendAction: action, KeepEmptyValue: true,
			})
		}
	}
	add(changes.Set, corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD)
	add(changes.Add, corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD)
	return options
}

// prefixRewrite returns the text that replaces what one of pathMatches matched: a whole path, or a prefix and its slash.
func prefixRewrite(prefix string, match *routev3.RouteMatch) string {
	if match.GetPath() != "" && prefix != "" {
		return prefix
	}
	return prefix + "/"
}

func (r router) redirect(redirect *gateway.Redirect, match *routev3.RouteMatch) *routev3.RedirectAction {
	action := &routev3.RedirectAction{
		HostRedirect: redirect.Host,
		PortRedirect: uint32(cmp.Or(redirect.Port, r.dialled.Port)),
		ResponseCode: redirectCodes[redirect.Status],
	}
	if redirect.Scheme != "" {
		action.SchemeRewriteSpecifier = &routev3.RedirectAction_SchemeRedirect{SchemeRedirect: redirect.Scheme}
	}
	switch {
	case redirect.FullPath != "":
		action.PathRewriteSpecifier = &routev3.RedirectAction_PathRedirect{PathRedirect: redirect.FullPath}
	case redirect.Prefix != nil:
		action.PathRewriteSpecifier = &routev3.RedirectAction_PrefixRewrite{PrefixRewrite: prefixRewrite(*redirect.Prefix, match)}
	}
	return action
}

func (r router) forward(entry gateway.Entry, match *routev3.RouteMatch) *routev3.RouteAction {
	rule := entry.Rule
	action := r.split(entry)
	if rule.Rewrite.Host != "" {
		action.HostRewriteSpecifier = &routev3.RouteAction_HostRewriteLiteral{HostRewriteLiteral: rule.Rewrite.Host}
	}
	switch {
	case rule.Rewrite.FullPath != "":
		// A path has no backslash, which is all that is special in a substitution.
		action.RegexRewrite = &matcherv3.RegexMatchAndSubstitute{Pattern: &matcherv3.RegexMatcher{Regex: "^.*$"}, Substitution: rule.Rewrite.FullPath}
	case rule.Rewrite.Prefix != nil:
		action.PrefixRewrite = prefixRewrite(*rule.Rewrite.Prefix, match)
	}
	if rule.Timeout != nil {
		action.Timeout = durationpb.New(*rule.Timeout)
		// This is the one that gRPC's clients read.
		action.MaxStreamDuration = &routev3.RouteAction_MaxStreamDuration{MaxStreamDuration: action.Timeout}
	}
	action.RetryPolicy = retryPolicy(rule)
	action.RequestMirrorPolicies = r.mirrors(rule.Mirrors)
	return action
}

// split returns an action that shares requests out among a rule's backends.
func (r router) split(entry gateway.Entry) *routev3.RouteAction {
	var shares []*routev3.WeightedCluster_ClusterWeight
	for _, backend := range entry.Rule.Backends {
		if backend.Weight > 0 {
			shares = append(shares, r.share(entry.Route, backend))
		}
	}
	if len(shares) == 0 {
		return forwardTo(failingName(invalidPrefix, entry.Route)).Route
	}
	return &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_WeightedClusters{WeightedClusters: &routev3.WeightedCluster{Clusters: shares}}}
}

func (r router) share(route *gateway.Route, backend gateway.Backend) *routev3.WeightedCluster_ClusterWeight {
	share := &routev3.WeightedCluster_ClusterWeight{Weight: wrapperspb.UInt32(backend.Weight)}
	switch pool, resolves := r.view.Backend(r.dialled, backend.Reference); {
	case !resolves || backend.Invalid:
		share.Name = failingName(invalidPrefix, route)
	case r.client == OldSidecar && backend.Rewrite.Host != "":
		share.Name = failingName(tooOldPrefix, route)
	default:
		share.Name = poolName(pool)
		share.RequestHeadersToRemove, share.RequestHeadersToAdd = backend.Request.Remove, additions(backend.Request)
		share.ResponseHeadersToRemove, share.ResponseHeadersToAdd = backend.Response.Remove, additions(backend.Response)
		if backend.Rewrite.Host != "" {
			share.HostRewriteSpecifier = &routev3.WeightedCluster_ClusterWeight_HostRewriteLiteral{HostRewriteLiteral: backend.Rewrite.Host}
		}
	}
	return share
}

func (r router) mirrors(mirrors []gateway.Mirror) (policies []*routev3.RouteAction_RequestMirrorPolicy) {
	for _, mirror := range mirrors {
		pool, resolves := r.view.Backend(r.dialled, mirror.Reference)
		if !resolves || mirror.PerMillion == 0 {
			continue
		}
		share := &typev3.FractionalPercent{Numerator: mirror.PerMillion, Denominator: typev3.FractionalPercent_MILLION}
		policies = append(policies, &routev3.RouteAction_RequestMirrorPolicy{
			Cluster:                       poolName(pool),
			RuntimeFraction:               &corev3.RuntimeFractionalPercent{DefaultValue: share},
			DisableShadowHostSuffixAppend: true,
		})
	}
	return policies
}

func allowsRetries(retry *gateway.Retry) bool { return retry.Retries == nil || *retry.Retries > 0 }

// retryPolicy leaves out a count or a back-off of zero, for which gRPC's clients would refuse the configuration.
func retryPolicy(rule *gateway.Rule) *routev3.RetryPolicy {
	retry := rule.Retry
	retries := retry != nil && allowsRetries(retry)
	if !retries && rule.AttemptTimeout == nil {
		return nil
	}
	policy := &routev3.RetryPolicy{}
	if rule.AttemptTimeout != nil {
		policy.PerTryTimeout = durationpb.New(*rule.AttemptTimeout)
	}
	if !retries {
		return policy
	}
	policy.RetryOn, policy.RetriableStatusCodes = "reset,retriable-status-codes", retry.Statuses
	if retry.Retries != nil {
		policy.NumRetries = wrapperspb.UInt32(uint32(*retry.Retries))
	}
	if retry.Backoff > 0 {
		policy.RetryBackOff = &routev3.RetryPolicy_RetryBackOff{BaseInterval: durationpb.New(retry.Backoff)}
	}
	return policy
}
