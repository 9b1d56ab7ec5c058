package route

import (
	"iter"
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// Target is one cluster that a route forwards to, with the policy that holds on that route.
type Target struct {
	Route   *mesh.Route
	Cluster *Cluster
	Call    policy.Call
	config  *mesh.Target
}

// Route returns the target for a request, or nil if no route forwards it. LastOwned must be set.
func (d *Destination) Route(head *message.Head) *Target {
	route := d.LastOwned.Select(head)
	if route == nil || route.Action != mesh.Forward {
		return nil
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

// FilterRequest applies the route's filters to an HTTP request, once, before its first attempt.
func (t *Target) FilterRequest(head *message.Head) {
	head.Fields = changeFields(head.Fields, t.config.Request)
}

// FilterReply applies the route's filters to the head of an HTTP reply.
func (t *Target) FilterReply(head *message.Head) {
	head.Fields = changeFields(head.Fields, t.config.Reply)
}

func changeFields(fields []message.Field, changes []mesh.HeaderChange) []message.Field {
	for _, change := range changes {
		_, present := message.Lookup(fields, change.Name)
		if change.Action == mesh.AddHeaderIfAbsent && present || change.Action == mesh.ReplaceHeaderIfPresent && !present {
			continue
		}
		if change.Action != mesh.AppendHeader {
			fields = slices.DeleteFunc(fields, func(f message.Field) bool { return f.Is(change.Name) })
		}
		if change.Action != mesh.RemoveHeader {
			fields = append(fields, message.Field{Name: change.Name, Value: change.Value})
		}
	}
	return fields
}

func allTargets(config *mesh.Destination) iter.Seq2[*mesh.Route, *mesh.Target] {
	return func(yield func(*mesh.Route, *mesh.Target) bool) {
		for _, host := range config.Hosts {
			for i := range host.Routes {
				route := &host.Routes[i]
				for j := range route.Targets {
					if !yield(route, &route.Targets[j]) {
						return
					}
				}
			}
		}
	}
}

// compile works out, once for each update, everything that a request would otherwise have to.
func (d *Destination) compile() {
	if d.LastOwned == nil || d.table.Pod.Self == nil {
		return
	}
	previous := d.clusters
	d.clusters = map[string]*Cluster{}
	for _, target := range allTargets(d.LastOwned) {
		if name := target.Cluster.Name; d.clusters[name] == nil {
			d.clusters[name] = d.table.useCluster(name)
			d.clusters[name].update(target.Cluster, d.LastOwned)
		}
	}
	for _, c := range previous {
		d.table.releaseCluster(c)
	}
	d.compileTargets()
}

func (d *Destination) compileTargets() {
	d.targets = map[*mesh.Target]*Target{}
	for route, config := range allTargets(d.LastOwned) {
		c := d.clusters[config.Cluster.Name]
		target := &Target{Route: route, Cluster: c, Call: c.Call, config: config}
		if route.Policy != (policy.Overrides{}) {
			target.Call, _ = c.resolve(route.Policy)
		}
		d.targets[config] = target
	}
}
