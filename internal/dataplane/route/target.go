package route

import (
	"iter"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// Target is one way that a route sends a request: to a cluster, with the policy that holds on that route.
type Target struct {
	Route *mesh.Route
	// Cluster is nil if the route answers by itself, or if the backend is invalid.
	Cluster *Cluster
	Call    policy.Call
	// Fallback, unless it is nil, takes the requests for which Cluster has no usable backend. It has none itself.
	Fallback *Target
	Mirrors  []Mirror
	// Routing is nil unless the target is a rule's or a fallback.
	Routing *report.Routing
	config  *mesh.Target
}

// Invalid says why the target's backend could not be resolved, if it could not.
func (t *Target) Invalid() string { return t.config.Cluster.Invalid }

// HedgesAnyMethod reports whether a request that is not idempotent may be hedged. A rule's retry is for every
// method, but says nothing of sending a request to two backends at once.
func (t *Target) HedgesAnyMethod() bool {
	if t.Route.Rule != nil {
		return t.Cluster.Call.RetryOn.NonIdempotent
	}
	return t.Call.RetryOn.NonIdempotent
}

// Route returns the target for a request, or nil if no route takes it. LastOwned must be set.
func (d *Destination) Route(head *message.Head) *Target {
	route := d.LastOwned.Select(head)
	switch {
	case route == nil:
		return nil
	case route.Action != mesh.Forward && head.Version == message.Opaque:
		return nil
	case route.Action != mesh.Forward:
		return d.answers[route]
	}
	chosen := &route.Targets[0]
	if len(route.Targets) > 1 {
		// Each target replaces the choice with its share of the weight so far, which gives it its share of the whole.
		var total uint64
		for i := range route.Targets {
			weight := uint64(route.Targets[i].Weight)
			total += weight
			if weight > 0 && d.table.Random.Uint64N(total) < weight {
				chosen = &route.Targets[i]
			}
		}
	}
	return d.targets[chosen]
}

func allRoutes(config *mesh.Destination) iter.Seq[*mesh.Route] {
	return func(yield func(*mesh.Route) bool) {
		for _, host := range config.Hosts {
			for i := range host.Routes {
				if !yield(&host.Routes[i]) {
					return
				}
			}
		}
	}
}

func allTargets(config *mesh.Destination) iter.Seq2[*mesh.Route, *mesh.Target] {
	return func(yield func(*mesh.Route, *mesh.Target) bool) {
		for route := range allRoutes(config) {
			for i := range route.Targets {
				if !yield(route, &route.Targets[i]) {
					return
				}
			}
		}
	}
}
