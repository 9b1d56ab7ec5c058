package route

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/hedge"
	"github.com/outrigger-mesh/outrigger/lb"
)

// Cluster is the state of one set of interchangeable endpoints. It outlives updates, and all the
// destinations and routes that lead to it share it.
type Cluster struct {
	Config *mesh.Cluster
	// Owner is the destination that last brought an update. It gives the Service's name and annotations if Config does not.
	Owner    *mesh.Destination
	Call     policy.Call
	Balancer *lb.Balancer
	// Endpoints are those that this pod may use, in the order that the balancer has them.
	Endpoints []*mesh.Endpoint
	// InFlight counts the requests that max-in-flight applies to.
	InFlight    int
	Tail        hedge.Tail
	HedgeBudget hedge.Budget

	table        *Table
	destinations int
	settings     []policy.Setting
	// failures is by endpoint ID.
	failures map[string]*failureLog
	affinity affinity
}

func newCluster(t *Table, name string) *Cluster {
	c := &Cluster{table: t}
	c.Balancer = lb.New(name, rand.New(rand.NewPCG(t.Random.Uint64(), t.Random.Uint64())))
	c.Balancer.OnChange(c.announce)
	return c
}

// describe names a backend for people.
func (c *Cluster) describe(b lb.Backend) string {
	for _, e := range c.Endpoints {
		if e.ID == b.ID && e.Pod != "" {
			return fmt.Sprintf("%s (%s)", e.Pod, b.Address)
		}
	}
	return b.Address.String()
}

// Full reports whether max-in-flight is reached.
func (c *Cluster) Full() bool { return c.Call.MaxInFlight > 0 && c.InFlight >= c.Call.MaxInFlight }

// resolve works out the call policy on a route to the cluster. route may be nil.
func (c *Cluster) resolve(route *mesh.Route) (policy.Call, []policy.Setting) {
	return mesh.ResolveCall(c.table.Pod.Self, c.Owner, route, c.Config)
}

func (c *Cluster) update(config *mesh.Cluster, owner *mesh.Destination) {
	// A destination may have many backends, and is sent anew whenever one of them changes.
	unchanged := config == c.Config && config.Service != ""
	c.Config, c.Owner = config, owner
	if !unchanged {
		c.rebuild()
	}
}

// rebuild brings the policy, the endpoints and the balancer in line with the configuration.
func (c *Cluster) rebuild() {
	c.Call, c.settings = c.resolve(nil)
	c.Call.Balancing.MinRingSize = c.Config.MinRingSize
	c.Call.Balancing.EjectFor = time.Duration(c.Config.EjectSeconds * float64(time.Second))
	c.Endpoints = c.usableEndpoints()
	backends := make([]lb.Backend, len(c.Endpoints))
	failures := map[string]*failureLog{}
	for i, e := range c.Endpoints {
		backends[i] = e.Backend
		if past, ok := c.failures[e.ID]; ok {
			failures[e.ID] = past
		}
	}
	c.failures = failures
	c.Balancer.Update(c.table.Now(), c.Call.Balancing, c.table.Pod.Self.Caller, backends)
	c.table.listener.OnCluster(c)
}

// usableEndpoints narrows the endpoints as kube-proxy would on this pod's node.
func (c *Cluster) usableEndpoints() []*mesh.Endpoint {
	config, self := c.Config, c.table.Pod.Self
	all := make([]*mesh.Endpoint, len(config.Endpoints))
	for i := range all {
		all[i] = &config.Endpoints[i]
	}
	only := func(keep func(*mesh.Endpoint) bool) (kept []*mesh.Endpoint, anyReady bool) {
		for _, e := range all {
			if keep(e) {
				kept, anyReady = append(kept, e), anyReady || e.Health == lb.Healthy
			}
		}
		return kept, anyReady
	}
	if config.NodeLocal || config.PreferNode && self.Node != "" {
		if kept, anyReady := only(func(e *mesh.Endpoint) bool { return e.Node == self.Node }); anyReady || config.NodeLocal {
			return kept
		}
	}
	overridden := slices.ContainsFunc(c.settings, func(s policy.Setting) bool {
		return s.Name == "zone" && (s.Source == policy.FromService || s.Source == policy.FromPod)
	})
	if config.PreferZone && !overridden && self.Caller.Zone != "" {
		if kept, anyReady := only(func(e *mesh.Endpoint) bool { return e.Zone == self.Caller.Zone }); anyReady {
			return kept
		}
	}
	return all
}
