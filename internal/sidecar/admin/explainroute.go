package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// hasOneWay reports whether every call to a destination simply goes to the same cluster.
func hasOneWay(routes []api.Route) bool {
	return len(routes) == 1 && routes[0].Match == everyRequest && len(routes[0].Targets) == 1 && routes[0].Rule == "" && routes[0].Filters == nil
}

func (e *explanation) listRoutes() {
	for _, route := range e.Destination.Routes {
		var targets []string
		for _, target := range route.Targets {
			targets = append(targets, fmt.Sprintf("%s (%.3g%%)", targetName(target), 100*target.Share))
		}
		action := fmt.Sprintf("send %s to %s", route.Match, strings.Join(targets, " and "))
		if route.Answer != "" {
			action = fmt.Sprintf("answer %s with %s", route.Match, route.Answer)
		}
		switch {
		case route.Rule != "":
			e.step("By rule %s of %s %s, %s.", route.Rule, route.Kind, route.Route, action)
		case slices.ContainsFunc(e.Destination.Routes, func(r api.Route) bool { return r.Rule != "" }):
			e.step("Otherwise, %s.", action)
		default:
			e.step("For host %s, %s.", strings.Join(route.Domains, ", "), action)
		}
	}
}

func targetName(t api.Target) string {
	if t.Invalid != "" {
		return "an invalid backend"
	}
	return cmp.Or(t.Service, t.Cluster)
}

// followRoute explains the route that the request takes.
func (e *explanation) followRoute(d report.Destination) {
	route := d.Config.Select(e.question.head)
	unmatched := route == nil || route.Action == mesh.Reject
	if unmatched || !e.question.described {
		e.listRoutes()
	}
	if unmatched {
		e.Verdict = fmt.Sprintf("%s fails with no-route: no route of %s matches it.", e.question, d.Config.Name)
		return
	}
	view := viewRoute(route, nil)
	e.Route = &view
	matches := fmt.Sprintf("%s matches %s", e.question, routeName(route))
	e.step("%s, which is for %s.", matches, view.Match)
	for _, filter := range view.Filters {
		e.step("It %s.", filter)
	}
	switch {
	case route.Action == mesh.Forward:
		e.forwarding(d, route)
		e.Verdict = fmt.Sprintf("%s, and goes to %s.", matches, e.targetFates(view.Targets))
	case route.Answer.Redirect != nil:
		location := route.Answer.Redirect.Location("http", cmp.Or(e.question.head.Authority, d.Address.String()), e.question.head.Target)
		e.Verdict = fmt.Sprintf("%s, and is redirected with %d to %s.", matches, route.Answer.Status, location)
	default:
		e.Verdict = fmt.Sprintf("%s, and the sidecar answers it with %d.", matches, route.Answer.Status)
	}
}

func routeName(route *mesh.Route) string {
	switch {
	case route.Rule != nil:
		return route.Rule.String()
	case route.Name != "":
		return "the route " + route.Name
	default:
		return "a route that has no name"
	}
}

func (e *explanation) forwarding(d report.Destination, route *mesh.Route) {
	if route.Path != nil {
		path, _, _ := strings.Cut(route.Path.Apply(e.question.head.Target), "?")
		e.step("The backend sees the path %s.", path)
	}
	if set := e.setByRoute(d.Config, route); len(set) > 0 {
		e.step("It sets %s. That overrides the settings below.", strings.Join(set, "; "))
	}
	e.clusters(d, func(name string) bool {
		return slices.ContainsFunc(route.Targets, func(t mesh.Target) bool {
			return t.Cluster.Name == name || t.Fallback != nil && t.Fallback.Name == name
		})
	})
}

// setByRoute lists the settings of a route that are in force. They are not among a cluster's.
func (e *explanation) setByRoute(config *mesh.Destination, route *mesh.Route) (set []string) {
	if route.Action != mesh.Forward {
		return nil
	}
	// The cluster's own overrides are left out, since they have the same source as a route's that is no rule.
	cluster := *route.Targets[0].Cluster
	cluster.Policy = policy.Overrides{}
	_, settings := mesh.ResolveCall(cmp.Or(e.self, &mesh.Self{}), config, route, &cluster)
	for _, s := range settings {
		if s.Source == policy.FromXDS || s.Source == policy.FromRoute {
			set = append(set, s.Name+": "+s.Value)
		}
	}
	if route.AttemptTimeout > 0 {
		set = append(set, fmt.Sprintf("%v for each attempt", route.AttemptTimeout))
	}
	if route.Backoff != nil {
		set = append(set, fmt.Sprintf("at least %v before a retry", route.Backoff.Base))
	}
	return set
}

// routePolicies gives what another xDS server sets on each of its routes.
func (e *explanation) routePolicies(config *mesh.Destination) {
	for _, host := range config.Hosts {
		for i := range host.Routes {
			if set := e.setByRoute(config, &host.Routes[i]); len(set) > 0 {
				e.step("For host %s and %s, the control plane's route sets %s. That overrides the settings below.",
					strings.Join(host.Domains, ", "), describeMatch(host.Routes[i].Match), strings.Join(set, "; "))
			}
		}
	}
}

// targetFates names a route's targets, and says of each what keeps it from serving.
func (e *explanation) targetFates(targets []api.Target) string {
	var fates []string
	for _, target := range targets {
		var notes []string
		if len(targets) > 1 {
			notes = append(notes, fmt.Sprintf("%.3g%%", 100*target.Share))
		}
		fallback, fallsBack := fallbackInUse(e.Destination, target)
		switch {
		case target.Invalid != "":
			notes = append(notes, "fails with invalid-backend: "+target.Invalid)
		case fallsBack:
			notes = append(notes, "has no usable backend, so its fallback "+clusterName(fallback)+" takes the call")
		case hasNoEndpoints(clusterNamed(e.Destination, target.Cluster)):
			notes = append(notes, "fails with no-endpoints")
		}
		fate := targetName(target)
		if len(notes) > 0 {
			fate += " (" + strings.Join(notes, "; ") + ")"
		}
		fates = append(fates, fate)
	}
	return strings.Join(fates, " or ")
}

// fallbackInUse returns a target's fallback, if that takes its calls now.
func fallbackInUse(d api.Destination, target api.Target) (fallback api.Cluster, inUse bool) {
	hasUsable := func(c api.Cluster) bool { return slices.ContainsFunc(c.Backends, isUsable) }
	fallback = clusterNamed(d, target.Fallback)
	return fallback, hasUsable(fallback) && !hasUsable(clusterNamed(d, target.Cluster))
}

// clusterNamed returns the zero value if there is none.
func clusterNamed(d api.Destination, name string) api.Cluster {
	for _, c := range d.Clusters {
		if c.Name == name {
			return c
		}
	}
	return api.Cluster{}
}

func clusterName(c api.Cluster) string { return cmp.Or(c.Service, c.Name) }
