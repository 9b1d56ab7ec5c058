package intercept

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Config says what to leave alone. All other TCP is redirected.
type Config struct {
	// ProxyUIDs and ProxyMark tell the sidecar's own connections from the
	// application's. At least one is needed. A mark of 0 means none.
	ProxyUIDs []uint32
	ProxyMark uint32

	SkipInboundPorts  []PortRange
	SkipOutboundPorts []PortRange
	SkipOutboundCIDRs []netip.Prefix
}

// PortRange is an inclusive range of ports.
type PortRange struct{ First, Last uint16 }

func (c Config) validate() error {
	if len(c.ProxyUIDs) == 0 && c.ProxyMark == 0 {
		return errors.New("neither a UID nor a mark exempts the proxy, so it would capture its own connections")
	}
	for _, ranges := range [][]PortRange{c.SkipInboundPorts, c.SkipOutboundPorts} {
		for _, r := range ranges {
			if r.First == 0 || r.First > r.Last {
				return fmt.Errorf("%d-%d is not a range of ports", r.First, r.Last)
			}
		}
	}
	for _, cidr := range c.SkipOutboundCIDRs {
		if !cidr.IsValid() || cidr.Addr().Is4In6() {
			return fmt.Errorf("%s is not a plain IPv4 or IPv6 range", cidr)
		}
	}
	return nil
}

// A rule is the arguments of iptables that follow the chain's name.
type rule []string

// A hook is a built-in chain, with the name of our chain that it jumps to.
type hook struct{ builtin, chain string }

var (
	inbound  = hook{"PREROUTING", "OUTRIGGER_INBOUND"}
	outbound = hook{"OUTPUT", "OUTRIGGER_OUTBOUND"}

	// Inbound comes first, so that an install that fails midway fails closed.
	hooks = []hook{inbound, outbound}
)

// owns reports whether chain is the hook's own, or a replacement being built.
func (h hook) owns(chain string) bool { return strings.HasPrefix(chain, h.chain) }

func (c Config) rules(h hook, family Family) []rule {
	if h == inbound {
		return c.inboundRules()
	}
	return c.outboundRules(family)
}

func (c Config) inboundRules() []rule {
	rules := []rule{skipPorts(PortRange{HealthPort, HealthPort})}
	for _, ports := range c.SkipInboundPorts {
		rules = append(rules, skipPorts(ports))
	}
	// What the pod only forwards, as a VPN gateway does, is not a call to it.
	return append(rules, redirect(InboundPort, "-m", "addrtype", "--dst-type", "LOCAL"))
}

func (c Config) outboundRules(family Family) []rule {
	rules := []rule{
		redirect(OutboundPort, "-d", family.loopback().String(), "--dport", strconv.Itoa(CanaryPort)),
		// Connections to localhost and to the pod's own addresses all leave by lo.
		skip("-o", "lo"),
	}
	for _, uid := range c.ProxyUIDs {
		rules = append(rules, skip("-m", "owner", "--uid-owner", fmt.Sprint(uid)))
	}
	if c.ProxyMark != 0 {
		rules = append(rules, skip("-m", "mark", "--mark", fmt.Sprintf("%#x", c.ProxyMark)))
	}
	for _, e := range c.exemptions(family) {
		rules = append(rules, e.rule())
	}
	return append(rules, redirect(OutboundPort))
}

func skip(match ...string) rule { return append(match, "-j", "RETURN") }

func skipPorts(r PortRange) rule {
	ports := fmt.Sprint(r.First)
	if r.Last != r.First {
		ports = fmt.Sprintf("%d:%d", r.First, r.Last)
	}
	return skip("-p", "tcp", "--dport", ports)
}

func redirect(port int, match ...string) rule {
	return append(append(rule{"-p", "tcp"}, match...), "-j", "REDIRECT", "--to-ports", strconv.Itoa(port))
}

func jump(chain string) rule { return rule{"-p", "tcp", "-j", chain} }
