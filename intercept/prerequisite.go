package intercept

import (
	"fmt"
	"net"
	"net/netip"
	"time"
)

// maxSetEntries bounds the kernel's memory for one set. The sidecar lists far fewer.
const maxSetEntries = 4096

// An addressSet is an ipset of addresses with ports, each of which expires unless it is added again.
type addressSet struct {
	name     string
	family   Family
	lifetime time.Duration
}

const addressSetType = "hash:ip,port"

func (s addressSet) commands() (add, remove string) {
	family := "inet"
	if s.family == IPv6 {
		family = "inet6"
	}
	add = fmt.Sprintf("ipset create %s %s family %s maxelem %d timeout %.0f", s.name, addressSetType, family, maxSetEntries, s.lifetime.Seconds())
	return add, "ipset destroy " + s.name
}

// A localRoute keeps the packets to an IPv6 range inside the pod.
type localRoute struct{ to netip.Prefix }

// device is the interface that has the pod's link-local address, if any has. A socket that is connected to
// that address takes replies only from that interface. For all other addresses any interface will do.
func (localRoute) device() net.Interface {
	interfaces, _ := net.Interfaces() // if they cannot be listed, lo serves all but link-local callers
	for _, i := range interfaces {
		addresses, _ := i.Addrs()
		for _, address := range addresses {
			if prefix, _ := netip.ParsePrefix(address.String()); linkLocalIPv6.Contains(prefix.Addr()) {
				return i
			}
		}
	}
	return net.Interface{Index: 1, Name: "lo"}
}

func (r localRoute) commands() (add, remove string) {
	route := fmt.Sprintf("local %s dev %s", r.to, r.device().Name)
	return "ip -6 route add " + route, "ip -6 route del " + route
}

// A blackholeRoute drops the packets to one address.
type blackholeRoute struct{ to netip.Addr }

func (r blackholeRoute) commands() (add, remove string) {
	return "ip route add blackhole " + r.to.String(), "ip route del blackhole " + r.to.String()
}
