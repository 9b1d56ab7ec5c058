package route

import (
	"net/netip"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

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

// AnswersWithoutBackends reports whether some request gets an answer that does not depend on Backends being up.
// Connections to such a destination are never refused.
func (d *Destination) AnswersWithoutBackends() bool {
	if !d.Owned() {
		return false
	}
	for _, host := range d.Config.Hosts {
		for i := range host.Routes {
			if host.Routes[i].Action != mesh.Forward {
				return true
			}
		}
	}
	return len(d.clusters) == 0 // every request is told that it has no route
}
