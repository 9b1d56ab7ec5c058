package store

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/resource"
)

// destination is one watched address.
type destination struct {
	address netip.AddrPort
	// name is the address as a listener's name.
	name string
	// serving is what was last published, and is kept up to date until something else is ready to replace it.
	serving   chain
	published *mesh.Destination
	hold      hold
	// stored is what the latest Snapshot took for this address.
	stored []Stored
}

// chain is a listener with what it refers to. Its listener is nil if no choice has been made yet.
type chain struct {
	listener *resource.Listener
	// routes is nil if the listener has none that can be used.
	routes *resource.Routes
	// clusters follows routes.Clusters. One that only mirrors use is nil until it has arrived.
	clusters []*mesh.Cluster
	// fallbacks is by the name of the cluster that each stands in for.
	fallbacks map[string]*mesh.Cluster
	state     state
}

var (
	noListener = &resource.Listener{}
	// refusedListener stands in for a listener that was never valid. It has no routes, so its requests fail:
	// passing them through could bypass an access rule or TLS.
	refusedListener = func() *resource.Listener {
		listener := &resource.Listener{}
		listener.Kind = mesh.Service
		return listener
	}()
)

func (s *Store) resolve(now time.Time, d *destination) {
	next := s.latest(now, d)
	replaces := d.serving.listener != nil && (next.listener != d.serving.listener || next.routes != d.serving.routes)
	if replaces && (next.state >= rejected || next.vanished()) {
		next = s.choose(now, d, next)
	} else {
		d.hold = hold{}
	}
	// Wait until new routes have all their clusters. Routes that are already in use keep the last version of a
	// cluster that is pending again, so their other clusters can still be updated.
	if next.state == pending && (next.routes == nil || next.routes != d.serving.routes) {
		return
	}
	same := next.listener == d.serving.listener && next.routes == d.serving.routes &&
		slices.Equal(next.clusters, d.serving.clusters) && maps.Equal(next.fallbacks, d.serving.fallbacks)
	d.serving = next
	if !same || d.published == nil {
		d.published = d.build()
		s.sink.SetDestination(d.published)
	}
}

// vanished reports whether a destination has no routes, and the server has not said that it means it.
func (c chain) vanished() bool {
	return (c.routes == nil || len(c.routes.Hosts) == 0) && !c.listener.ConfirmedRemoval
}

// choose decides between the serving chain and a next one that is unfinished, refused or gone.
func (s *Store) choose(now time.Time, d *destination, next chain) chain {
	old := s.follow(now, d.serving.listener, d.serving.routes)
	switch {
	case s.mustFail(next.state):
	case next.state == pending,
		next.state == rejected && old.routes != nil && old.state == complete,
		next.vanished() && slices.ContainsFunc(old.clusters, hasMeshed) && s.holds(now, &d.hold, "destination", d.name):
		return old
	}
	// Following the old chain marked its resources as needed. Another pass unmarks them.
	d.hold, s.dirty = hold{}, true
	return next
}

// latest returns the chain that the server's latest resources give for an address.
func (s *Store) latest(now time.Time, d *destination) chain {
	var e *entry
	switch {
	case !s.Wildcard(resource.ListenerType):
		e = s.need(now, resource.ListenerType, d.name)
	case s.byAddress == nil:
		return chain{listener: noListener, state: pending}
	default:
		e = cmp.Or(s.byAddress[netip.AddrPortFrom(d.address.Addr().Unmap().WithZone(""), d.address.Port())], &entry{absent: true})
	}
	switch e.state() {
	case complete:
		return s.follow(now, e.value.(*resource.Listener), nil)
	case rejected:
		return chain{listener: refusedListener, state: rejected}
	default:
		return chain{listener: noListener, state: e.state()}
	}
}

// follow resolves a listener's references. With routes it takes those, and not the listener's latest.
func (s *Store) follow(now time.Time, listener *resource.Listener, routes *resource.Routes) chain {
	c := chain{listener: listener, routes: cmp.Or(routes, listener.Routes)}
	if listener.RoutesName != "" {
		e := s.need(now, resource.RoutesType, listener.RoutesName)
		if c.routes == nil {
			c.routes, _ = e.value.(*resource.Routes)
			c.state = e.state()
		}
	}
	if c.routes != nil {
		for _, name := range c.routes.Clusters {
			s.addCluster(now, &c, name)
		}
	}
	return c
}

// addCluster adds one of the clusters of a chain's routes, with its fallback. A fallback's own is not followed.
func (s *Store) addCluster(now time.Time, c *chain, name string) {
	resolved := s.resolveCluster(now, name)
	c.clusters = append(c.clusters, resolved.built)
	if !c.routes.Forwarded[name] {
		return
	}
	c.state = max(c.state, resolved.state)
	fallbackName := s.fallbackName(resolved.built)
	if fallbackName == "" {
		return
	}
	fallback := s.resolveCluster(now, fallbackName)
	c.state = max(c.state, fallback.state)
	if c.fallbacks == nil {
		c.fallbacks = map[string]*mesh.Cluster{}
	}
	c.fallbacks[name] = fallback.built
}

func (d *destination) build() *mesh.Destination {
	listener := d.serving.listener
	out := &mesh.Destination{Address: d.address, Kind: listener.Kind, Unmanaged: listener.Unmanaged}
	if listener.Kind == mesh.Unowned {
		return out
	}
	out.Name = cmp.Or(listener.Name, listener.ResourceName, d.name)
	out.Protocol, out.HTTP2, out.Annotations = listener.Protocol, listener.HTTP2, listener.Annotations
	out.Aliases = slices.Compact([]string{d.name, cmp.Or(listener.ResourceName, d.name)})
	if d.serving.routes == nil {
		return out
	}
	out.Hosts = slices.Clone(d.serving.routes.Hosts)
	if leftUnrouted(listener, out) {
		return &mesh.Destination{Address: d.address, Kind: mesh.Unowned}
	}
	for i := range out.Hosts {
		routes := slices.Clone(out.Hosts[i].Routes)
		for j := range routes {
			d.serving.link(&routes[j])
		}
		out.Hosts[i].Routes = routes
	}
	return out
}

// leftUnrouted reports whether a third-party server lists an address that it does not mean to route. istiod has a
// listener for every Service port, but a virtual host only for HTTP ports. Some of its releases also send the
// virtual hosts of other Services that have the same port number.
func leftUnrouted(listener *resource.Listener, d *mesh.Destination) bool {
	fromController := listener.Name != ""
	fromIstiod := strings.HasPrefix(listener.RoutesName, "outbound|")
	return !fromController && (len(d.Hosts) == 0 || fromIstiod && !d.HasOwnHost())
}

// link puts the real clusters and the listener's timeout into a copy of a route.
func (c chain) link(route *mesh.Route) {
	route.Targets = slices.Clone(route.Targets)
	for i := range route.Targets {
		target := &route.Targets[i]
		target.Cluster, target.Fallback = c.cluster(target.Cluster.Name), c.fallbacks[target.Cluster.Name]
	}
	route.Mirrors = slices.Clone(route.Mirrors)
	for i := range route.Mirrors {
		route.Mirrors[i].Cluster = c.cluster(route.Mirrors[i].Cluster.Name)
	}
	route.Mirrors = slices.DeleteFunc(route.Mirrors, func(m mesh.Mirror) bool { return m.Cluster == nil })
	if route.Action == mesh.Forward && route.Policy.Timeout == nil && c.listener.Timeout != 0 {
		route.Policy.Timeout = &c.listener.Timeout
	}
}

func (c chain) cluster(name string) *mesh.Cluster {
	index, _ := slices.BinarySearch(c.routes.Clusters, name)
	return c.clusters[index]
}

// clusterNames returns the names of all the clusters that the chain has, fallbacks too.
func (c chain) clusterNames() (names []string) {
	for _, cluster := range slices.AppendSeq(slices.Clone(c.clusters), maps.Values(c.fallbacks)) {
		if cluster != nil {
			names = append(names, cluster.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
