package pool

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
)

// The watchdog finds backends whose packets vanish. Such a backend gets no new requests after about
// 1.5 s, and its open ones fail after about 25 s.
const (
	watchdogRound = 200 * time.Millisecond
	// A link is pinged when a request has gone unanswered for pingAfterRequest, or its open streams
	// have been silent for pingAfterSilence. Applications are never pinged.
	pingAfterRequest = 400 * time.Millisecond
	pingAfterSilence = 5 * time.Second
	stalledAfter     = 700 * time.Millisecond
	deadAfter        = 20 * time.Second
	// slowDial is when a request stops waiting for a connection if it can go elsewhere: a lost SYN is sent again after 1 s.
	slowDial = 1100 * time.Millisecond
	// stalledFor is how long an unmeshed backend is avoided after the last sign of trouble.
	stalledFor = time.Second
	// A stream that has gone well for settledAfter is looked at only once in settledRounds.
	settledAfter  = 2 * time.Second
	settledRounds = 20
)

var errSilent = errors.New("the backend has stopped answering")

// startWatchdog makes sure that it runs. It stops by itself, so that an idle sidecar sleeps.
func (s *Set) startWatchdog() {
	if !s.watchdog.Pending() {
		s.loop.After(&s.watchdog, watchdogRound, s.watch)
	}
}

func (s *Set) watch() {
	now := s.loop.Now()
	s.rounds++
	again := s.watchLinks(now)
	var suspects []*Lease
	for _, p := range s.pools {
		again = again || p.leases.length > 0
		for l := p.leases.first; l != nil; l = l.next {
			if l.worthWatching(now) {
				suspects = append(suspects, l)
			}
		}
	}
	for _, l := range suspects {
		// Watching one lease can release others.
		if l.worthWatching(now) {
			l.watch(now)
		}
	}
	if again {
		s.startWatchdog()
	}
}

// watchLinks reports whether a ping is outstanding. When one link to a pod is in doubt, its quiet ones
// to other ports are pinged too: each would otherwise have to lose a request of its own to find out.
func (s *Set) watchLinks(now time.Time) bool {
	doubted := map[netip.Addr]bool{}
	for _, p := range s.pools {
		for _, c := range p.links() {
			if c.watch(now) {
				doubted[p.key.Address.Addr()] = true
			}
		}
	}
	for _, p := range s.pools {
		if doubted[p.key.Address.Addr()] {
			for _, c := range p.links() {
				if !c.awaitsPong() && now.Sub(c.LastHeard()) > pingAfterRequest {
					c.ping(now)
				}
			}
		}
	}
	return len(doubted) > 0
}

// links returns a copy, since watching one may close it.
func (p *Pool) links() []*sharedConn {
	if !p.key.Kind.UsesLinks() {
		return nil
	}
	return slices.Clone(p.shared)
}

func (c *sharedConn) ping(now time.Time) {
	c.pinged = now
	c.Ping()
}

// watch reports whether a ping is outstanding.
func (c *sharedConn) watch(now time.Time) bool {
	silence := now.Sub(c.LastHeard())
	switch {
	case c.awaitsPong():
		if now.Sub(c.pinged) > deadAfter {
			c.Socket().Fail(errSilent)
			return false
		}
	case c.Streams() > 0 && (silence > pingAfterSilence || silence > pingAfterRequest && !c.lastUsed.Before(c.LastHeard())):
		c.ping(now)
	}
	return c.awaitsPong()
}

func (c *sharedConn) awaitsPong() bool { return c.pinged.After(c.LastHeard()) }

// stalled reports whether the backend seems to be cut off.
func (p *Pool) stalled() bool {
	now := p.set.loop.Now()
	for _, c := range p.shared {
		if c.awaitsPong() && now.Sub(c.pinged) > stalledAfter {
			return true
		}
	}
	return now.Before(p.stalledUntil)
}

func (p *Pool) notAnswering() failure.Failure {
	return failure.Failure{Reason: failure.ConnectFailed, Stalled: true, Detail: p.key.Address.String() + " is not answering"}
}

func (l *Lease) worthWatching(now time.Time) bool {
	age := now.Sub(l.acquired)
	switch l.state {
	case waiting:
		return age > slowDial && l.need.CanFailOver
	case streaming:
		return l.pool.key.Kind == Unmeshed && age > pingAfterRequest &&
			(age < settledAfter || l.unacknowledgedRounds > 0 || l.pool.set.rounds%settledRounds == 0)
	default:
		return false
	}
}

// watch gives up a slow dial, or asks the kernel about an unmeshed backend, which cannot be pinged.
func (l *Lease) watch(now time.Time) {
	switch p := l.pool; {
	case l.state == waiting:
		p.stalledUntil = now.Add(stalledFor)
		l.refuse(p.notAnswering())
	case !l.socket.Retransmitting():
		l.unacknowledgedRounds = 0
	default:
		l.unacknowledgedRounds++
		if silence := time.Duration(l.unacknowledgedRounds) * watchdogRound; silence > deadAfter {
			l.socket.Fail(errSilent)
		} else if silence > stalledAfter {
			p.stalledUntil = now.Add(stalledFor)
			p.closeIdleSince(now)
		}
	}
}
