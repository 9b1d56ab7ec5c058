package admin

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const dnsPort = 53

// bypass says why the redirects leave calls to an address alone, or nothing if they capture them.
// It follows the outbound rules of package intercept. self may be nil.
func bypass(address netip.AddrPort, self *mesh.Self) string {
	switch ip := address.Addr(); {
	case ip.IsLoopback() || ip.IsUnspecified():
		return "It stays inside the pod: loopback is never captured."
	case address.Port() == dnsPort:
		return "Port 53 is never captured, so that DNS works whatever state the mesh is in."
	case ip.Is6() && ip.IsLinkLocalUnicast():
		return "IPv6 link-local addresses are never captured."
	case self == nil:
		return ""
	}
	// Injection copies what the pod inherits to the pod, so a value on the namespace alone came too late.
	if name := skippedBy(self.PodAnnotations, address); name != "" {
		return fmt.Sprintf("The pod's %s covers %s.", name, address)
	}
	return ""
}

// skippedBy returns the name of the annotation that covers an address, if one does.
func skippedBy(annotations policy.Annotations, address netip.AddrPort) string {
	// An invalid value covers nothing, and is a finding of its own.
	if ports, _ := policy.ParsePorts(annotations[policy.Prefix+"skip-outbound-ports"]); ports.Contains(address.Port()) {
		return "skip-outbound-ports"
	}
	if ranges, _ := policy.ParseCIDRs(annotations[policy.Prefix+"skip-outbound-cidrs"]); within(ranges, address.Addr()) {
		return "skip-outbound-cidrs"
	}
	return ""
}

func within(ranges []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(address) })
}

// isOwnPod reports whether a destination is one of the pod's own addresses, which are reached over loopback.
func isOwnPod(d report.Destination, self *mesh.Self) bool {
	if self == nil || self.UID == "" || d.Config == nil || d.Config.Kind != mesh.Pod {
		return false
	}
	return slices.ContainsFunc(d.Clusters, func(c report.Cluster) bool {
		return len(c.Backends) == 1 && c.Backends[0].Endpoint.UID == self.UID
	})
}
