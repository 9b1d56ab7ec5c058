package transparency

import (
	"net/netip"
	"time"

	"github.com/outrigger-mesh/outrigger/intercept"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

const (
	// gateRound is how often refusals are renewed, well within intercept.RefusalLifetime, and their destinations probed.
	gateRound = time.Second
	// demandRounds is the number of rounds between questions about whether the application still tries a destination.
	demandRounds = 5
	// staleAfter is how long the control plane's endpoints are believed once it is lost. That covers a move to
	// another replica. After it a Service may have gained endpoints unseen, so none is refused.
	staleAfter = 1500 * time.Millisecond
	// catchUpTime is how long they stay in doubt after it returns, which gives it time to send what has changed.
	catchUpTime = 2 * time.Second
)

// Destinations is what a Gate needs to know of the addresses that the application dials.
type Destinations interface {
	// Target returns false for an address that the sidecar does not follow.
	Target(address netip.AddrPort) (Target, bool)
	// Keep has the sidecar follow an address, as a connection to it would.
	Keep(address netip.AddrPort)
}

// Target is where connections to an address lead.
type Target struct {
	// Described is set once the control plane has said what the address is.
	Described bool
	Name      string
	Service   bool
	// Backends is a Service's endpoints, or else the address itself.
	Backends []netip.AddrPort
	// Exempt is set if the sidecar may have an answer to a request even when no backend does.
	Exempt bool
	// Outside is set if the address is known to be no part of the mesh, so that its connections are passed through.
	Outside bool
}

// Gate has the kernel refuse the application's connections to destinations that are down. Otherwise the redirect
// would make every connect succeed. It only ever refuses: no connection is let past the sidecar.
//
// It learns of them in two ways. The control plane names the empty Services of the pod's namespace ahead of time.
// Any other destination is reported by the request path when a call fails, and is refused if a probe fails too.
//
// Its methods must be called on the loop.
type Gate struct {
	loop         *loop.Loop
	observer     report.Observer
	destinations Destinations
	families     report.Families

	// empty holds the Services that the control plane has named.
	empty map[netip.AddrPort]struct{}
	// lostAt is when the control plane was lost. It is zero while it is connected, and long ago before it first is.
	lostAt time.Time
	// caughtUpAt is when the endpoints can be believed again after an outage.
	caughtUpAt time.Time
	// suspects holds the destinations that the request path has reported.
	suspects map[netip.AddrPort]*suspect
	// openProbes counts the probes of suspects that have not ended.
	openProbes int
	// refused holds the destinations that the kernel has been told to refuse.
	refused map[netip.AddrPort]struct{}

	timer, catchUp loop.Timer
	rounds         int
}

// NewGate returns a gate that does nothing until Enable.
func NewGate(l *loop.Loop, observer report.Observer, destinations Destinations) *Gate {
	return &Gate{
		loop: l, observer: observer, destinations: destinations, lostAt: time.Unix(0, 0),
		suspects: map[netip.AddrPort]*suspect{}, refused: map[netip.AddrPort]struct{}{},
	}
}

// Enable names the families whose rules obey signals. In any other, a signal would leave the pod.
func (g *Gate) Enable(families report.Families) {
	g.families = families
	g.reviewEmpty()
}

// SetEmpty replaces the addresses of the Services that the control plane says have no endpoints.
func (g *Gate) SetEmpty(addresses []netip.AddrPort) {
	previous := g.empty
	g.empty = make(map[netip.AddrPort]struct{}, len(addresses))
	for _, address := range addresses {
		g.empty[address] = struct{}{}
	}
	for address := range previous {
		g.review(address)
	}
	g.reviewEmpty()
}

// SetConnected says whether the control plane can be asked.
func (g *Gate) SetConnected(connected bool) {
	switch {
	case connected:
		if g.stale() && g.empty != nil {
			g.caughtUpAt = g.loop.Now().Add(catchUpTime)
			g.loop.After(&g.catchUp, catchUpTime, g.reviewEmpty)
		}
		g.lostAt = time.Time{}
		g.reviewEmpty()
	case g.lostAt.IsZero():
		g.lostAt = g.loop.Now()
	}
}

// Changed says that the control plane has sent news of an address.
func (g *Gate) Changed(address netip.AddrPort) {
	if s := g.suspects[address]; s != nil && s.state == down {
		g.probeForRecovery(s, g.roomForProbes())
	}
	g.review(address)
}

// Refusal says why connections to an address are refused, or nothing if they are not.
func (g *Gate) Refusal(address netip.AddrPort) string {
	if s := g.suspects[address]; s != nil && s.state == down {
		if s.silent {
			return s.cause + ", and so the application's connect times out too"
		}
		return s.cause
	}
	if _, named := g.empty[address]; !named || !g.families.Has(address.Addr()) || g.stale() {
		return ""
	}
	// What the sidecar has for the Service itself comes first: it may be holding on to endpoints that vanished.
	if target, _ := g.destinations.Target(address); target.Described && (target.Exempt || len(target.Backends) > 0) {
		return ""
	}
	return noEndpoints
}

const noEndpoints = "it has no endpoints"

func (g *Gate) stale() bool {
	now := g.loop.Now()
	return now.Before(g.caughtUpAt) || !g.lostAt.IsZero() && now.Sub(g.lostAt) >= staleAfter
}

func (g *Gate) reviewEmpty() {
	for address := range g.empty {
		g.review(address)
	}
}

// review tells the kernel if the verdict on an address has changed.
func (g *Gate) review(address netip.AddrPort) {
	_, was := g.refused[address]
	switch is := g.Refusal(address) != ""; {
	case is && !was:
		g.refused[address] = struct{}{}
		g.signalDown(address)
		g.schedule()
	case was && !is:
		delete(g.refused, address)
		g.signal(intercept.SignalAdmit, address)
	}
}

func (g *Gate) signalDown(address netip.AddrPort) {
	if s := g.suspects[address]; s != nil && s.state == down && s.silent {
		g.signal(intercept.SignalIgnore, address)
	} else {
		g.signal(intercept.SignalRefuse, address)
	}
}

func (g *Gate) signal(signal intercept.Signal, address netip.AddrPort) {
	// A lost signal does little harm: a refusal is sent again in the next round, and ends by itself.
	_ = g.loop.SendSYN(loop.Source{HopLimit: int(signal)}, address)
}

func (g *Gate) schedule() {
	if !g.timer.Pending() && len(g.refused)+len(g.suspects) > 0 {
		g.loop.After(&g.timer, gateRound, g.round)
	}
}

func (g *Gate) round() {
	g.rounds++
	for _, s := range g.suspects {
		g.revisit(s)
	}
	for address := range g.refused {
		if g.Refusal(address) == "" {
			g.review(address)
			continue
		}
		g.signalDown(address)
		if g.rounds%demandRounds == 0 {
			g.askDemand(address)
		}
	}
	g.schedule()
}

// askDemand finds out whether the application still tries a destination. The sidecar does not see those attempts.
func (g *Gate) askDemand(address netip.AddrPort) {
	// If the question cannot be asked now, it is in a later round.
	_ = g.loop.Probe(loop.Source{HopLimit: int(intercept.SignalAskDemand)}, address, probeTimeout, func(err error) {
		s := g.suspects[address]
		switch {
		case err == nil:
			g.destinations.Keep(address) // so that status lists it, and says what is wrong
		case s != nil && s.state == down && g.loop.Now().Sub(s.since) > intercept.DemandMemory:
			g.forget(s)
		}
	})
}
