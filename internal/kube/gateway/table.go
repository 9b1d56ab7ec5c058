package gateway

import (
	"cmp"
	"slices"
)

// Entry is one match of one rule.
type Entry struct {
	Route *Route
	Rule  *Rule
	Match *Match
}

// Governing returns the routes that decide where the calls from one namespace to a Service's port go. Consumer
// routes, which lie in the callers' namespace, replace the producer routes that lie beside the Service.
func Governing(cluster Cluster, callers string, service Name, port uint16) []*Route {
	routes := attached(cluster, callers, service, port)
	if len(routes) == 0 && callers != service.Namespace {
		return attached(cluster, service.Namespace, service, port)
	}
	return routes
}

// Governs reports whether the route decides where any of the calls from a namespace go.
func (r *Route) Governs(cluster Cluster, callers string) bool {
	for _, parent := range r.Parents {
		ports, _ := parent.ports(cluster)
		for _, port := range ports {
			if slices.Contains(Governing(cluster, callers, parent.Service, port), r) {
				return true
			}
		}
	}
	return false
}

// attached returns the routes of one namespace that hold a port.
func attached(cluster Cluster, namespace string, service Name, port uint16) []*Route {
	routes, _ := withinBudget(candidates(cluster, namespace, service, port))
	return routes
}

// candidates returns the routes of one namespace that ask for a port. If any is a GRPCRoute, no HTTPRoute counts.
func candidates(cluster Cluster, namespace string, service Name, port uint16) []*Route {
	byKind := map[Kind][]*Route{}
	for _, route := range cluster.Routes(namespace, service) {
		selectsPort := func(parent Parent) bool {
			if parent.Service != service {
				return false
			}
			ports, _ := parent.ports(cluster)
			return slices.Contains(ports, port)
		}
		if !route.allDropped() && slices.ContainsFunc(route.Parents, selectsPort) {
			byKind[route.Kind] = append(byKind[route.Kind], route)
		}
	}
	if len(byKind[GRPCRoute]) > 0 {
		return byKind[GRPCRoute]
	}
	return byKind[HTTPRoute]
}

func (r *Route) allDropped() bool {
	return len(r.Rules) == 0 && slices.ContainsFunc(r.Problems, func(p Problem) bool { return p.Effect == RuleDropped })
}

// Table puts the matches of some routes in their order of precedence, so that a request takes the first that holds.
func Table(routes []*Route) []Entry {
	var table []Entry
	for _, route := range routes {
		for i := range route.Rules {
			rule := &route.Rules[i]
			for j := range rule.Matches {
				table = append(table, Entry{route, rule, &rule.Matches[j]})
			}
		}
	}
	// The sort is stable, so within a route the first rule wins a tie.
	slices.SortStableFunc(table, func(a, b Entry) int {
		return cmp.Or(slices.Compare(b.Match.specificity[:], a.Match.specificity[:]), bySeniority(a.Route, b.Route))
	})
	return table
}
