package intercept

import "net/netip"

// Exemption is why the application's connections to a destination are not redirected.
type Exemption int

// The exemptions.
const (
	// NotExempt means that they are redirected.
	NotExempt Exemption = iota
	ExemptLoopback
	// ExemptDNS lets a query that is retried over TCP go the way of the UDP one, whatever state the mesh is in.
	ExemptDNS
	// ExemptLinkLocal is for IPv6, where a redirect would lose the interface that the address belongs to.
	ExemptLinkLocal
	// ExemptPort and ExemptCIDR come from Config.SkipOutboundPorts and Config.SkipOutboundCIDRs.
	ExemptPort
	ExemptCIDR
)

const dnsPort = 53

var linkLocalIPv6 = netip.MustParsePrefix("fe80::/10")

// Exemption says how the rules treat a destination. They also exempt the pod's own addresses, which it does not know.
func (c Config) Exemption(destination netip.AddrPort) Exemption {
	addr := destination.Addr().Unmap().WithZone("")
	if addr.IsLoopback() || addr.IsUnspecified() {
		return ExemptLoopback
	}
	for _, e := range c.exemptions(familyOf(addr)) {
		if e.covers(addr, destination.Port()) {
			return e.why
		}
	}
	return NotExempt
}

// exempt is a range of addresses or, if that is not set, of ports.
type exempt struct {
	why       Exemption
	addresses netip.Prefix
	ports     PortRange
}

func (c Config) exemptions(family Family) []exempt {
	list := []exempt{{why: ExemptDNS, ports: PortRange{dnsPort, dnsPort}}}
	for _, ports := range c.SkipOutboundPorts {
		list = append(list, exempt{why: ExemptPort, ports: ports})
	}
	if family == IPv6 {
		list = append(list, exempt{why: ExemptLinkLocal, addresses: linkLocalIPv6})
	}
	for _, cidr := range c.SkipOutboundCIDRs {
		if familyOf(cidr.Addr()) == family {
			list = append(list, exempt{why: ExemptCIDR, addresses: cidr.Masked()})
		}
	}
	return list
}

func (e exempt) covers(addr netip.Addr, port uint16) bool {
	if e.addresses.IsValid() {
		return e.addresses.Contains(addr)
	}
	return e.ports.First <= port && port <= e.ports.Last
}

func (e exempt) rule() rule {
	if e.addresses.IsValid() {
		return skip("-d", e.addresses.String())
	}
	return skipPorts(e.ports)
}
