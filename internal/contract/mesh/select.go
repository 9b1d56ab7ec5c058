package mesh

import (
	"math"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// Select returns the first route that matches a request, or nil. A TCP connection has nothing to
// match, so it takes the first unconditional route.
func (d *Destination) Select(head *message.Head) *Route {
	host := d.virtualHost(head)
	if host == nil {
		return nil
	}
	if host.index != nil && head.Version != message.Opaque {
		return host.index.first(host.Routes, head)
	}
	for i := range host.Routes {
		route := &host.Routes[i]
		if route.Match.Unconditional() || head.Version != message.Opaque && route.Match.holds(head) {
			return route
		}
	}
	return nil
}

// HasRules reports whether any of the destination's routes was made from a rule of the Gateway API.
func (d *Destination) HasRules() bool {
	for _, host := range d.Hosts {
		for i := range host.Routes {
			if host.Routes[i].Rule != nil {
				return true
			}
		}
	}
	return false
}

// HasOwnHost reports whether a virtual host applies to the destination whatever authority a request gives.
func (d *Destination) HasOwnHost() bool { return d.virtualHost(&message.Head{}) != nil }

// virtualHost prefers a host that names the authority, then one that names the destination, then "*".
func (d *Destination) virtualHost(head *message.Head) *VirtualHost {
	if len(d.Hosts) == 1 && d.Hosts[0].takesAll() {
		return &d.Hosts[0]
	}
	if host := d.hostNaming(head.Host()); host != nil {
		return host
	}
	for _, alias := range d.Aliases {
		if host := d.hostNaming(alias); host != nil {
			return host
		}
	}
	for i := range d.Hosts {
		if d.Hosts[i].takesAll() {
			return &d.Hosts[i]
		}
	}
	return nil
}

func (h *VirtualHost) takesAll() bool {
	for _, domain := range h.Domains {
		if domain == "*" {
			return true
		}
	}
	return len(h.Domains) == 0
}

// hostNaming returns the host with the closest domain other than "*". A domain need not state the port.
func (d *Destination) hostNaming(authority string) *VirtualHost {
	bare, _ := SplitAuthority(authority)
	var best *VirtualHost
	bestRank := 0
	for i := range d.Hosts {
		for _, domain := range d.Hosts[i].Domains {
			// The low bit breaks ties in favour of a domain that states the port.
			rank := 2 * domainRank(domain, bare)
			if full := domainRank(domain, authority); full > 0 {
				rank = max(rank, 2*full+1)
			}
			if rank > bestRank {
				best, bestRank = &d.Hosts[i], rank
			}
		}
	}
	return best
}

// Envoy's order: an exact domain, then "*.suffix", then "prefix.*", and the longest of each kind.
const (
	prefixRank = 0
	suffixRank = math.MaxInt32 / 8
	exactRank  = math.MaxInt32 / 4
)

// domainRank returns how closely a domain names an authority, or zero.
func domainRank(domain, authority string) int {
	fixed := len(domain) - 1
	switch {
	case domain == "" || domain == "*":
	case domain[0] == '*':
		if len(authority) > fixed && strings.EqualFold(authority[len(authority)-fixed:], domain[1:]) {
			return suffixRank + fixed
		}
	case domain[fixed] == '*':
		if len(authority) > fixed && strings.EqualFold(authority[:fixed], domain[:fixed]) {
			return prefixRank + fixed
		}
	case strings.EqualFold(authority, domain):
		return exactRank
	}
	return 0
}
