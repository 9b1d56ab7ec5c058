package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/telemetry"
)

const (
	everyRequest = "every request"
	// notHTTP describes the route that follows a Service's rules. No request gets that far.
	notHTTP = "connections that are not HTTP"
)

func viewRoutes(config *mesh.Destination) []api.Route {
	var views []api.Route
	hasRules := config.HasRules()
	for _, host := range config.Hosts {
		for i := range host.Routes {
			route := &host.Routes[i]
			view := viewRoute(route, host.Domains)
			if hasRules && route.Rule == nil && route.Match.Unconditional() {
				view.Match = notHTTP
			}
			views = append(views, view)
		}
	}
	return views
}

func viewRoute(route *mesh.Route, domains []string) api.Route {
	view := api.Route{Domains: domains, Name: route.Name, Match: describeMatch(route.Match), Targets: []api.Target{}, Filters: describeFilters(route)}
	if rule := route.Rule; rule != nil {
		view.Kind, view.Route, view.Rule = rule.Kind, rule.Route, rule.Name
	}
	switch route.Action {
	case mesh.Reject:
		view.Answer = "404 no-route"
	case mesh.Respond:
		view.Answer = strings.TrimSpace(fmt.Sprint(route.Answer.Status, " ", http.StatusText(route.Answer.Status)))
	case mesh.Forward:
	}
	total := 0.0
	for _, target := range route.Targets {
		total += float64(target.Weight)
	}
	for _, target := range route.Targets {
		share := 1 / float64(len(route.Targets))
		if total > 0 {
			share = float64(target.Weight) / total
		}
		one := api.Target{Cluster: target.Cluster.Name, Service: target.Cluster.Service, Invalid: target.Cluster.Invalid, Share: share}
		if target.Fallback != nil {
			one.Fallback = target.Fallback.Name
		}
		view.Targets = append(view.Targets, one)
	}
	return view
}

// describeFilters names the headers that a route changes, but not their values, which may be credentials.
func describeFilters(route *mesh.Route) (filters []string) {
	var request, reply []mesh.HeaderChange
	var hosts []string
	for _, target := range route.Targets {
		request, reply = append(request, target.Request...), append(reply, target.Reply...)
		if target.Host != "" && !slices.Contains(hosts, target.Host) {
			hosts = append(hosts, target.Host)
		}
	}
	if route.Answer != nil {
		reply = route.Answer.Reply
	}
	if len(request) > 0 {
		filters = append(filters, "changes the request's "+headerNames(request))
	}
	if len(hosts) > 0 {
		filters = append(filters, "rewrites the host to "+strings.Join(hosts, " or "))
	}
	if route.Path != nil {
		filters = append(filters, "rewrites the path")
	}
	for _, mirror := range route.Mirrors {
		filters = append(filters, fmt.Sprintf("mirrors %.3g%% of requests to %s", 100*mirror.Share, cmp.Or(mirror.Cluster.Service, mirror.Cluster.Name)))
	}
	if len(reply) > 0 {
		filters = append(filters, "changes the reply's "+headerNames(reply))
	}
	return filters
}

func headerNames(changes []mesh.HeaderChange) string {
	var names []string
	for _, change := range changes {
		names = append(names, change.Name)
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}

func describeMatch(m mesh.Match) string {
	var parts []string
	if everyPath := m.Path.Test == mesh.AnyText || m.Path.Test == mesh.Prefix && m.Path.Text == "/"; !everyPath {
		parts = append(parts, "the path "+describeText(m.Path))
	}
	for _, field := range m.Headers {
		switch {
		case field.Name != ":method" || field.Invert:
			parts = append(parts, describeField("header", field))
		case field.Value.Test != mesh.AnyText: // every request has a method
			parts = append(parts, "the method "+describeText(field.Value))
		}
	}
	for _, field := range m.Query {
		parts = append(parts, describeField("query parameter", field))
	}
	if m.GRPC {
		parts = append(parts, "the call is gRPC")
	}
	if m.Sample != nil {
		parts = append(parts, "the request is in a random sample")
	}
	if len(parts) == 0 {
		return everyRequest
	}
	return "requests where " + strings.Join(parts, " and ")
}

func describeField(what string, f mesh.FieldMatch) string {
	test := describeText(f.Value)
	if telemetry.IsCredentialName(f.Name) && f.Value.Test != mesh.AnyText {
		test = "matches " + telemetry.Redacted
	}
	if f.Invert {
		return fmt.Sprintf("not (%s %s %s)", what, f.Name, test)
	}
	return fmt.Sprintf("%s %s %s", what, f.Name, test)
}

var testVerbs = map[mesh.TextTest]string{
	mesh.Exact: "is", mesh.Prefix: "starts with", mesh.Suffix: "ends with", mesh.Contains: "contains", mesh.SegmentPrefix: "is or is under",
}

func describeText(t mesh.TextMatch) string {
	switch t.Test {
	case mesh.AnyText:
		return "is present"
	case mesh.Regex:
		return "matches " + t.Pattern.String()
	case mesh.IntegerRange:
		return fmt.Sprintf("is from %d to %d", t.Low, t.High-1)
	}
	if t.IgnoreCase {
		return fmt.Sprintf("%s %q in any case", testVerbs[t.Test], t.Text)
	}
	return fmt.Sprintf("%s %q", testVerbs[t.Test], t.Text)
}
