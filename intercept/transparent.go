package intercept

import (
	"net/netip"
	"slices"
	"strconv"
	"time"
)

// The rules of Config.Transparent let a proxy that has no capability do three things. It speaks to them
// through what any socket may choose: its source address and its hop limit (IPv4's TTL).

// The carriers are the ranges from which the proxy dials the application on a caller's behalf. Replies to them
// stay in the pod. The IPv6 one is reserved by the IETF, and Install adds a local route for it.
var (
	carrierIPv4 = netip.MustParsePrefix("127.0.0.0/8")
	carrierIPv6 = netip.MustParsePrefix("500::/8")
)

func (f Family) carrier() netip.Prefix {
	if f == IPv4 {
		return carrierIPv4
	}
	return carrierIPv6
}

// sink is an address that no host has, and to which Install adds a blackhole route. The nat table allows no DROP, but
// a packet that it sends there is dropped before conntrack remembers it. So a repeated SYN meets the rules anew.
func (f Family) sink() netip.Addr {
	if f == IPv4 {
		return netip.MustParseAddr("192.0.0.8") // RFC 7600's dummy address
	}
	return netip.MustParseAddr("100::1") // in RFC 6666's discard range
}

// CallerSource says how the proxy dials one of the pod's addresses so that the application sees caller:
// from source, and with this hop limit. The source holds all of the caller's address but the first byte,
// the hop limit holds that byte, and a rule puts them together again. ok is false if no rule is for caller.
//
// Test that the rules are there before relying on this. Without them an IPv4 caller appears as loopback.
func CallerSource(caller netip.Addr) (source netip.Addr, hopLimit int, ok bool) {
	caller = caller.Unmap()
	if !caller.IsGlobalUnicast() && !caller.IsLinkLocalUnicast() {
		return netip.Addr{}, 0, false
	}
	if caller.Is4() {
		bytes := caller.As4()
		first := bytes[0]
		bytes[0] = carrierIPv4.Addr().As4()[0]
		return netip.AddrFrom4(bytes), int(first), first != 0
	}
	bytes := caller.As16()
	first := bytes[0]
	bytes[0] = carrierIPv6.Addr().As16()[0]
	if first == 0 {
		first = hopLimitForZero
	}
	return netip.AddrFrom16(bytes), int(first), true
}

// hopLimitForZero stands for a first byte of zero, as in NAT64's 64:ff9b::/96. It is free, since ff00::/8 is multicast.
const hopLimitForZero = 0xff

// A Signal is a message from the proxy to the rules, about one destination. To send it, dial the destination with
// the signal as the hop limit. The dial never leaves the pod, and is refused unless the signal says otherwise.
//
// If the rules are there, a signal about CanaryPort on loopback is refused too.
type Signal int

// The signals.
const (
	// SignalRefuse has the application's connections to the destination refused for RefusalLifetime.
	SignalRefuse Signal = 1 + iota
	// SignalAdmit ends that at once.
	SignalAdmit
	// SignalAskDemand connects, to HealthPort, if the application was refused within DemandMemory.
	SignalAskDemand
	// SignalIgnore is SignalRefuse for a destination that does not answer. The application's SYNs are dropped, so
	// its connect times out, or succeeds late if the destination returns.
	SignalIgnore
)

const (
	// RefusalLifetime is short so that a proxy which is restarted finds no destination wrongly refused.
	RefusalLifetime = 3 * time.Second
	// DemandMemory is how long the rules remember that they refused a connection to a destination.
	DemandMemory = 10 * time.Minute
)

// The chains that the rules of Config.Transparent are in.
const (
	callersChain = chainPrefix + "CALLERS"
	closedChain  = chainPrefix + "CLOSED"
	signalsChain = chainPrefix + "SIGNALS"
	downChain    = chainPrefix + "DOWN"
)

// A part is some of those rules, which are installed or left out together. The hooks' chains jump to the
// parts that exist.
type part struct {
	// loss says what happens without the part.
	loss   string
	chains []chain
	// needs is what must be in the kernel before the rules.
	needs []prerequisite
}

type chain struct {
	name  string
	rules []rule
}

// A prerequisite is something other than a rule that a part needs. add and remove may be repeated.
type prerequisite interface {
	add() error
	remove() error
	commands() (add, remove string)
}

func parts(family Family) []part {
	return []part{callersPart(family), closedPortsPart(), downDestinationsPart(family)}
}

// callersPart undoes CallerSource.
func callersPart(family Family) part {
	callers := chain{name: callersChain}
	for _, first := range firstBytes(family) {
		bytes := family.carrier().Addr().AsSlice()
		bytes[0] = first
		network, _ := netip.AddrFromSlice(bytes)
		bytes[1] = 1 // ::/8 and 0.0.0.0/8 begin with addresses that are no caller's
		caller, _ := netip.AddrFromSlice(bytes)
		if _, hopLimit, ok := CallerSource(caller); ok {
			to := netip.PrefixFrom(network, 8).String()
			callers.rules = append(callers.rules, append(family.matchHopLimit("eq", hopLimit), "-j", "NETMAP", "--to", to))
		}
	}
	p := part{loss: "the application will see the pod's address in place of its callers'", chains: []chain{callers}}
	if family == IPv6 {
		p.needs = []prerequisite{localRoute{carrierIPv6}}
	}
	return p
}

// firstBytes lists every byte, beginning with those of the ranges that clusters use. A connection's first
// packet passes the rules in this order, so it usually meets only a few.
func firstBytes(family Family) []byte {
	list := []byte{10, 172, 192, 100}
	if family == IPv6 {
		list = []byte{0xfd, 0x20, 0x26, 0x2a, 0x24}
	}
	common := list
	for b := range 256 {
		if !slices.Contains(common, byte(b)) {
			list = append(list, byte(b))
		}
	}
	return list
}

// closedPortsPart refuses an inbound connection unless the application has a socket that would take it.
func closedPortsPart() part {
	return part{
		loss: "a connection to a port that is not listening will be accepted and then reset",
		chains: []chain{{closedChain, []rule{
			skip("-m", "socket", "--nowildcard"),
			refuse("-m", "addrtype", "--dst-type", "LOCAL"),
		}}},
	}
}

// downDestinationsPart refuses outbound connections to the destinations that the proxy signals.
func downDestinationsPart(family Family) part {
	down := addressSet{"outrigger-down-" + strconv.Itoa(int(family)), family, RefusalLifetime}
	silent := addressSet{"outrigger-silent-" + strconv.Itoa(int(family)), family, RefusalLifetime}
	demand := addressSet{"outrigger-demand-" + strconv.Itoa(int(family)), family, DemandMemory}
	signalled := func(signal Signal, rest ...string) rule {
		return append(family.matchHopLimit("eq", int(signal)), rest...)
	}
	return part{
		loss:  "a connection to a destination that is down will be accepted and then reset",
		needs: []prerequisite{down, silent, demand, blackholeRoute{family.sink()}},
		chains: []chain{
			{signalsChain, []rule{
				skip(family.matchHopLimit("gt", int(SignalIgnore))...),
				signalled(SignalRefuse, "-j", "SET", "--add-set", down.name, "dst,dst", "--exist"),
				signalled(SignalRefuse, "-j", "SET", "--del-set", silent.name, "dst,dst"),
				signalled(SignalIgnore, "-j", "SET", "--add-set", silent.name, "dst,dst", "--exist"),
				signalled(SignalIgnore, "-j", "SET", "--add-set", down.name, "dst,dst", "--exist"),
				signalled(SignalAdmit, "-j", "SET", "--del-set", down.name, "dst,dst"),
				redirect(HealthPort, signalled(SignalAskDemand, "-m", "set", "--match-set", demand.name, "dst,dst")...),
				refuse(),
			}},
			{downChain, []rule{
				skip("-m", "set", "!", "--match-set", down.name, "dst,dst"),
				{"-j", "SET", "--add-set", demand.name, "dst,dst", "--exist"},
				{"-m", "set", "--match-set", silent.name, "dst,dst", "-j", "DNAT", "--to-destination", family.sink().String()},
				refuse(),
			}},
		},
	}
}

// matchHopLimit compares a packet's hop limit with a value. comparison is "eq" or "gt".
func (f Family) matchHopLimit(comparison string, value int) rule {
	match := "ttl"
	if f == IPv6 {
		match = "hl"
	}
	return rule{"-m", match, "--" + match + "-" + comparison, strconv.Itoa(value)}
}

// refuse redirects to port 0. No socket can listen there, so the kernel answers with a reset. The REJECT
// target would need the filter table, which sees every packet where the nat table sees only the first.
func refuse(match ...string) rule { return redirect(0, match...) }
