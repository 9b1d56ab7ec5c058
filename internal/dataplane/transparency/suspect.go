package transparency

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

const (
	// maxSuspects bounds the destinations that are probed. Connections to any further one are accepted and then reset.
	maxSuspects = 128
	// maxProbed is the most endpoints that a Service may have and still be probed. Every caller probes each of them.
	maxProbed = 16
	// probesPerRound is shared by the suspects, and leaves each at least one. Four rounds' probes can be open at once.
	probesPerRound = maxSuspects
	// maxOpenProbes stops all probes but the rounds', which a destination needs in order to recover.
	maxOpenProbes = 512
	// probeTimeout lets the kernel send a lost SYN twice more.
	probeTimeout = 3500 * time.Millisecond
	// verdictWait is the longest that the report of a failure waits for the probe.
	verdictWait = 250 * time.Millisecond
)

type suspectState uint8

const (
	// checking waits for the first probes.
	checking suspectState = iota
	// down is refused, and probed in each round.
	down
	// up was found to work. It is remembered for one round, so that a stream of reports costs few probes.
	up
)

// A suspect is a destination that may be down.
type suspect struct {
	address netip.AddrPort
	name    string
	state   suspectState
	// source is what its probes leave from.
	source loop.Source
	// turn is the index of the backend with which the next round begins.
	turn int
	// since is when the state began, and cause why it is down.
	since time.Time
	cause string
	// silent is set if the latest probes all timed out. That may be a partition, which a client can outlast if it is not refused.
	silent bool
	// waiting is called when the verdict is in, or timer fires.
	waiting []func()
	timer   loop.Timer
}

// Doubt reports that a connection to an address closed without having tried it, as a port check does.
func (g *Gate) Doubt(address netip.AddrPort) {
	if g.suspects[address] == nil {
		g.Failed(address, func() {})
	}
}

// Failed reports that a call to an address found no backend to connect to. One failure proves little, so the
// gate probes. It calls tellClient, before it returns or later, once the client's next attempt would meet the verdict.
func (g *Gate) Failed(address netip.AddrPort, tellClient func()) {
	s := g.suspects[address]
	switch {
	case !g.families.Has(address.Addr()), s == nil && len(g.suspects) >= maxSuspects:
		tellClient()
	case s == nil || s.state == up:
		s = &suspect{address: address, since: g.loop.Now(), waiting: []func(){tellClient}}
		g.suspects[address] = s
		g.loop.After(&s.timer, verdictWait, s.release)
		g.schedule()
		g.check(s)
	case s.timer.Pending():
		s.waiting = append(s.waiting, tellClient)
	default:
		tellClient()
	}
}

func (s *suspect) release() {
	s.timer.Stop()
	waiting := s.waiting
	s.waiting = nil
	for _, tellClient := range waiting {
		tellClient()
	}
}

// backendsToProbe returns false if the destination is not to be refused, whatever the state of its backends.
func (g *Gate) backendsToProbe(s *suspect) ([]netip.AddrPort, bool) {
	target, known := g.destinations.Target(s.address)
	s.name = target.Name
	// An unanswered probe stays in conntrack for two minutes. If the application got its port, conntrack would take
	// the application's SYN for a repeat, and skip the redirect. That matters little for what is passed through
	// anyway, and a firewall on the way there may drop the spare ports, which would keep it refused.
	s.source = loop.Source{SparePort: !target.Outside}
	return target.Backends, known && !target.Exempt && len(target.Backends) <= maxProbed && (!target.Service || !g.stale())
}

// check gives the first verdict. It probes one backend before the others, since that one usually settles it.
func (g *Gate) check(s *suspect) {
	backends, refusable := g.backendsToProbe(s)
	switch {
	case !refusable, len(backends) > g.roomForProbes():
		g.markUp(s)
	case len(backends) == 0:
		g.markDown(s, noEndpoints)
	default:
		g.probeAll(s, backends[:1], func(firstSilent bool) {
			if len(backends[1:]) > g.roomForProbes() {
				g.markUp(s)
				return
			}
			g.probeAll(s, backends[1:], func(restSilent bool) {
				s.silent = firstSilent && restSilent
				g.markDown(s, s.cause)
			})
		})
	}
}

func (g *Gate) roomForProbes() int { return max(0, maxOpenProbes-g.openProbes) }

// revisit is a suspect's part of a round.
func (g *Gate) revisit(s *suspect) {
	switch s.state {
	case up:
		g.forget(s)
	case down:
		g.destinations.Keep(s.address)
		g.probeForRecovery(s, probesPerRound/len(g.suspects))
	case checking:
	}
}

// probeForRecovery probes at most limit backends. It does not wait for the last round's probes, which a silent
// backend keeps open for longer than a round.
func (g *Gate) probeForRecovery(s *suspect, limit int) {
	backends, refusable := g.backendsToProbe(s)
	switch {
	case !refusable:
		g.markUp(s)
	case len(backends) == 0:
		s.cause, s.silent = noEndpoints, false
	case limit > 0:
		g.probeAll(s, s.takeTurn(backends, limit), func(silent bool) { s.silent = silent })
	}
}

// takeTurn returns at most limit backends, beginning where its last call ended.
func (s *suspect) takeTurn(backends []netip.AddrPort, limit int) []netip.AddrPort {
	taken := make([]netip.AddrPort, min(limit, len(backends)))
	for i := range taken {
		taken[i] = backends[(s.turn+i)%len(backends)]
	}
	s.turn = (s.turn + len(taken)) % len(backends)
	return taken
}

// probeAll marks s as up as soon as one of backends answers. If none does, it calls allDown, and says whether all timed out.
func (g *Gate) probeAll(s *suspect, backends []netip.AddrPort, allDown func(silent bool)) {
	if len(backends) == 0 {
		allDown(true)
		return
	}
	pending, silent := len(backends), true
	for _, backend := range backends {
		g.openProbes++
		done := func(err error) {
			g.openProbes--
			if g.suspects[s.address] != s || s.state == up {
				return
			}
			if !showsDown(err) {
				g.markUp(s)
				return
			}
			s.cause = fmt.Sprintf("connect to %s: %v", backend, err)
			silent = silent && errors.Is(err, unix.ETIMEDOUT)
			pending--
			if pending == 0 {
				allDown(silent)
			}
		}
		if err := g.loop.Probe(s.source, backend, probeTimeout, done); err != nil {
			done(err)
		}
	}
}

// showsDown tells what the network answered from the sidecar's own trouble, such as a lack of descriptors.
func showsDown(err error) bool {
	return errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.EHOSTUNREACH) || errors.Is(err, unix.ENETUNREACH) ||
		errors.Is(err, unix.ETIMEDOUT) || errors.Is(err, unix.EACCES) // IPv6's "administratively prohibited"
}

func (g *Gate) markDown(s *suspect, cause string) {
	s.state, s.since, s.cause = down, g.loop.Now(), cause
	g.review(s.address)
	treatment := "are refused"
	if s.silent {
		treatment = "get no answer"
	}
	g.event(s, fmt.Sprintf("new connections to %s %s: %s", s.address, treatment, cause))
	s.release()
}

func (g *Gate) markUp(s *suspect) {
	if s.state == down {
		g.event(s, fmt.Sprintf("new connections to %s are accepted again", s.address))
	}
	s.state, s.since = up, g.loop.Now()
	g.review(s.address)
	s.release()
}

func (g *Gate) forget(s *suspect) {
	delete(g.suspects, s.address)
	g.review(s.address)
}

func (g *Gate) event(s *suspect, message string) {
	g.observer.Event(report.Event{Time: g.loop.Now(), Kind: report.EventBackend, Destination: s.name, Message: message})
}
