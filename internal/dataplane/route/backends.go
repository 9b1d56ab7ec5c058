package route

import (
	"net/netip"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// EmptyServices returns the addresses to which connections are refused from the start. There are none if the pod or
// its namespace names a fallback, which holds for every Service.
func (t *Table) EmptyServices() []netip.AddrPort {
	self := t.Pod.Self
	fallback, _ := policy.ResolveFallback(policy.Layer{Annotations: self.NamespaceAnnotations}, policy.Layer{Annotations: self.PodAnnotations})
	if fallback.Name != "" {
		return nil
	}
	return self.EmptyServices
}

// Backends returns the addresses that a connection to the destination may lead to.
func (d *Destination) Backends() (addresses []netip.AddrPort) {
	if !d.Owned() || d.Config.Kind == mesh.Pod {
		return []netip.AddrPort{d.Address}
	}
	for _, c := range d.clusters {
		for _, e := range c.Endpoints {
			addresses = append(addresses, e.Address)
		}
	}
	return addresses
}

// AnswersWithoutBackends reports whether some request gets an answer that does not depend on Backends being up,
// or the destination has rules or a fallback. Connections to such a destination are never refused.
func (d *Destination) AnswersWithoutBackends() bool {
	if !d.Owned() {
		return false
	}
	for route := range allRoutes(d.Config) {
		if route.Action != mesh.Forward || route.Rule != nil {
			return true
		}
	}
	for _, target := range allTargets(d.Config) {
		if target.Fallback != nil {
			return true
		}
	}
	return len(d.clusters) == 0 // every request is told that it has no route
}
