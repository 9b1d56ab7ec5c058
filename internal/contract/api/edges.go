package api

import (
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/lb"
)

// WithState adds to edges what only the destinations' state shows: open calls, backends that are set aside, and
// destinations that are down. Released sidecars have no /overview, so the command uses it too.
func WithState(edges []Edge, destinations []Destination) []Edge {
	// A route may lead to another Service, under whose name the calls are counted. So a backend is found by its address.
	keyOf := func(e Edge) string {
		if e.Address.IsValid() {
			return e.Address.String()
		}
		return e.Destination
	}
	indexes := map[string]int{}
	for i, e := range edges {
		indexes[keyOf(e)] = i
	}
	find := func(blank Edge) *Edge {
		k := keyOf(blank)
		if _, found := indexes[k]; !found {
			indexes[k] = len(edges)
			edges = append(edges, blank)
		}
		return &edges[indexes[k]]
	}
	// The addresses of one Service share its balancer, whose requests must be counted once.
	counted := map[string]bool{}
	for _, d := range destinations {
		if down := whyDown(d); down != nil {
			find(Edge{Destination: d.Name}).Down = down
		}
		for _, c := range d.Clusters {
			if counted[c.Name] {
				continue
			}
			counted[c.Name] = true
			for _, b := range c.Backends {
				setAside := !c.Panicking && slices.Contains([]lb.State{lb.StateEjected, lb.StateBackoff, lb.StateFailedCheck}, lb.State(b.State))
				if !setAside && b.InFlight == 0 {
					continue
				}
				e := find(Edge{Destination: d.Name, Address: b.Address, Pod: b.Pod, MTLS: b.Identity != ""})
				e.Open += b.InFlight
				if setAside {
					e.SetAside = b.State
				}
				if f := b.LastFailure; setAside && f != nil && e.LastFailure == nil {
					e.LastFailure = &CauseDetail{Cause: Cause(f.Reason), Detail: f.Detail}
				}
			}
		}
	}
	return edges
}

func whyDown(d Destination) *CauseDetail {
	switch {
	case d.Kind == "service" && len(d.Clusters) > 0 && d.BackendCount == 0:
		return &CauseDetail{Cause: Cause(failure.NoEndpoints.String())}
	case d.Refusal != "":
		return &CauseDetail{Cause: Cause(failure.ConnectFailed.String()), Detail: d.Refusal}
	}
	return nil
}
