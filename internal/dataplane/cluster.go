package dataplane

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/lb"
)

// cluster is the state of one of a destination's clusters. It outlives updates.
type cluster struct {
	destination *destination
	config      *mesh.Cluster
	call        policy.Call
	settings    []policy.Setting
	balancer    *lb.Balancer
	// endpoints are those that this pod may use, in the order that the balancer has them.
	endpoints    []*mesh.Endpoint
	lastFailures map[string]pastFailure
	// recent caches the backends of a window, by the last byte of their address.
	recent [32]*backend

	// affine is the backend of a Service with session affinity, last used at affineUsed.
	affine     string
	affineUsed time.Time

	inFlight int
	queue    []*exchange
	checker  *checker
}

type pastFailure struct {
	why  failure.Failure
	when time.Time
}

// target is where a route leads, with the policy that holds on that route.
type target struct {
	cluster *cluster
	route   *mesh.Route
	config  *mesh.Target
	call    policy.Call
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

func (d *destination) resolve(cluster, route policy.Overrides) (policy.Call, []policy.Setting) {
	self := d.proxy.self
	return policy.ResolveCall(
		policy.Layer{Source: policy.FromNamespace, Annotations: self.NamespaceAnnotations},
		policy.Layer{Source: policy.FromXDS, Overrides: cluster},
		policy.Layer{Source: policy.FromXDS, Overrides: route},
		policy.Layer{Source: policy.FromService, Annotations: d.routes.Annotations},
		policy.Layer{Source: policy.FromPod, Annotations: self.PodAnnotations},
	)
}

// compile works out, once for each update, everything that a request would otherwise have to.
func (d *destination) compile() {
	if d.routes == nil || d.proxy.self == nil {
		return
	}
	previous := d.clusters
	d.clusters, d.targets = map[string]*cluster{}, map[*mesh.Target]*target{}
	for route, config := range allTargets(d.routes) {
		name := config.Cluster.Name
		c := d.clusters[name]
		if c == nil {
			if c = previous[name]; c == nil {
				c = d.newCluster(name)
			}
			delete(previous, name)
			d.clusters[name] = c
			c.update(config.Cluster)
		}
		t := &target{cluster: c, route: route, config: config, call: c.call}
		if route.Policy != (policy.Overrides{}) {
			t.call, _ = d.resolve(config.Cluster.Policy, route.Policy)
		}
		d.targets[config] = t
	}
	for _, c := range previous {
		c.close()
	}
}

func (d *destination) newCluster(name string) *cluster {
	p := d.proxy
	c := &cluster{destination: d, lastFailures: map[string]pastFailure{}}
	c.balancer = lb.New(name, rand.New(rand.NewPCG(p.random.Uint64(), p.random.Uint64())))
	c.balancer.OnChange(func(b lb.Backend, state lb.State) {
		text := fmt.Sprintf("the state of %s is now %s", c.describe(b), state)
		switch state {
		case lb.StateEjected:
			p.event(report.EventEjection, d.name, text)
		case lb.StateProbation:
			p.event(report.EventRecovery, d.name, text)
		default:
			p.event(report.EventBackend, d.name, text)
		}
	})
	return c
}

// describe names a backend for people.
func (c *cluster) describe(b lb.Backend) string {
	for _, e := range c.endpoints {
		if e.ID == b.ID && e.Pod != "" {
			return fmt.Sprintf("%s (%s)", e.Pod, b.Address)
		}
	}
	return b.Address.String()
}

func (c *cluster) update(config *mesh.Cluster) {
	p := c.destination.proxy
	c.config = config
	c.call, c.settings = c.destination.resolve(config.Policy, policy.Overrides{})
	c.call.Balancing.MinRingSize = config.MinRingSize
	c.call.Balancing.EjectFor = time.Duration(config.EjectSeconds * float64(time.Second))
	c.endpoints = c.usableEndpoints()
	backends := make([]lb.Backend, len(c.endpoints))
	failures := map[string]pastFailure{}
	for i, e := range c.endpoints {
		backends[i] = e.Backend
		if past, ok := c.lastFailures[e.ID]; ok {
			failures[e.ID] = past
		}
	}
	c.lastFailures = failures
	c.balancer.Update(p.loop.Now(), c.call.Balancing, p.self.Caller, backends)
	c.updateChecker()
	c.admitQueued()
}

// usableEndpoints narrows the endpoints as kube-proxy would on this pod's node.
func (c *cluster) usableEndpoints() []*mesh.Endpoint {
	config, self := c.config, c.destination.proxy.self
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

func (c *cluster) close() {
	if c.checker != nil {
		c.checker.stop()
	}
}

func (c *cluster) backendKey(e *mesh.Endpoint) backendKey {
	if e.Identity != "" {
		return backendKey{address: e.Address, uid: e.UID, identity: e.Identity}
	}
	return backendKey{address: e.Address, uid: e.UID, tls: c.config.TLSKey}
}

func (c *cluster) backend(e *mesh.Endpoint) *backend {
	ip := e.Address.Addr().As16()
	b := c.destination.proxy.cachedBackend(&c.recent[int(ip[len(ip)-1])%len(c.recent)], c.backendKey(e))
	if e.Identity == "" {
		b.upstreamTLS = c.config.TLS
	}
	return b
}
