package dataplane

import (
	"errors"
	"net/netip"
	"slices"
	"time"
)

// A backend whose packets vanish gets no new requests after about 1.5 s, and its open ones fail after about 25 s.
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
	// An attempt that has gone well for settledAfter is looked at only once in settledRounds.
	settledAfter  = 2 * time.Second
	settledRounds = 20

	janitorRound = 30 * time.Second
	// idleShared is how long a link or an HTTP/2 connection stays open with no request.
	idleShared = 2 * time.Minute
)

var errSilent = errors.New("the backend has stopped answering")

// startWatchdog makes sure that it runs. It stops by itself, so that an idle sidecar sleeps.
func (p *Proxy) startWatchdog() {
	if !p.watchdog.Pending() {
		p.loop.After(&p.watchdog, watchdogRound, p.watch)
	}
}

func (p *Proxy) watch() {
	now := p.loop.Now()
	p.rounds++
	again := p.watchLinks(now) || p.exchanges.first != nil
	var suspects []*exchange
	for x := p.exchanges.first; x != nil; x = x.next {
		if x.worthWatching(now) {
			suspects = append(suspects, x)
		}
	}
	for _, x := range suspects {
		if x.worthWatching(now) {
			x.watch(now)
		}
	}
	if again {
		p.startWatchdog()
	}
}

// watchLinks reports whether a ping is outstanding. When one link to a pod is in doubt, its quiet ones
// to other ports are pinged too: each would otherwise have to lose a request of its own to find out.
func (p *Proxy) watchLinks(now time.Time) bool {
	doubted := map[netip.Addr]bool{}
	for _, b := range p.backends {
		for _, s := range b.links() {
			if s.watch(now) {
				doubted[b.key.address.Addr()] = true
			}
		}
	}
	for _, b := range p.backends {
		if doubted[b.key.address.Addr()] {
			for _, s := range b.links() {
				if !s.awaitsPong() && now.Sub(s.LastHeard()) > pingAfterRequest {
					s.ping(now)
				}
			}
		}
	}
	return len(doubted) > 0
}

// links returns a copy, since watching one may close it.
func (b *backend) links() []*sharedConn {
	if !b.meshed() {
		return nil
	}
	return slices.Clone(b.shared)
}

func (s *sharedConn) ping(now time.Time) {
	s.pinged = now
	s.Ping()
}

// watch reports whether a ping is outstanding.
func (s *sharedConn) watch(now time.Time) bool {
	silence := now.Sub(s.LastHeard())
	switch {
	case s.awaitsPong():
		if now.Sub(s.pinged) > deadAfter {
			s.Socket().Fail(errSilent)
			return false
		}
	case s.Streams() > 0 && (silence > pingAfterSilence || silence > pingAfterRequest && !s.lastUsed.Before(s.LastHeard())):
		s.ping(now)
	}
	return s.awaitsPong()
}

func (s *sharedConn) awaitsPong() bool { return s.pinged.After(s.LastHeard()) }

// stalled reports whether the backend seems to be cut off.
func (b *backend) stalled() bool {
	now := b.proxy.loop.Now()
	for _, s := range b.shared {
		if s.awaitsPong() && now.Sub(s.pinged) > stalledAfter {
			return true
		}
	}
	return now.Before(b.stalledUntil)
}

func (x *exchange) worthWatching(now time.Time) bool {
	a := &x.attempt
	if a.endpoint == nil || a.backend == nil {
		return false
	}
	age := now.Sub(a.start)
	if a.stream == nil {
		return age > slowDial && a.picked && !a.insist
	}
	return !a.backend.meshed() && age > pingAfterRequest &&
		(age < settledAfter || a.unanswered > 0 || x.client.proxy.rounds%settledRounds == 0)
}

// watch asks the kernel about an unmeshed backend, which cannot be pinged.
func (x *exchange) watch(now time.Time) {
	a := &x.attempt
	switch {
	case a.stream == nil:
		a.backend.stalledUntil = now.Add(stalledFor)
		x.moveOn()
	case !a.socket.Retransmitting():
		a.unanswered = 0
	default:
		a.unanswered++
		if silence := time.Duration(a.unanswered) * watchdogRound; silence > deadAfter {
			a.socket.Fail(errSilent)
		} else if silence > stalledAfter {
			a.backend.stalledUntil = now.Add(stalledFor)
			a.backend.closeIdleSince(now)
		}
	}
}

func (p *Proxy) startJanitor() {
	if !p.janitor.Pending() {
		p.loop.After(&p.janitor, janitorRound, p.tidy)
	}
}

// tidy lets go of what has not been used for a while, so that memory follows what the pod calls.
func (p *Proxy) tidy() {
	for _, b := range p.backends {
		b.closeUnusedSince(p.loop.Now().Add(-idleShared))
		b.dropIfUnused()
	}
	for _, d := range p.destinations {
		if d.owned() {
			d.forgetIfIdleFor(forgetOwnedAfter)
		} else {
			d.forgetIfIdleFor(forgetUnownedAfter)
		}
	}
	if len(p.backends) > 0 || len(p.destinations) > 0 {
		p.startJanitor()
	}
}
