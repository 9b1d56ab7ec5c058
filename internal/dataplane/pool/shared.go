package pool

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/h2"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

// sharedConn is a connection that can carry many streams at once: HTTP/2 to an application, or a link.
type sharedConn struct {
	*h2.Conn
	lane     lane
	lastUsed time.Time
	liveness

	// Only a link has these.
	chain  []*x509.Certificate
	expiry loop.Timer
}

// usable reports whether the connection may be given another stream.
func (c *sharedConn) usable() bool { return !c.silent && c.CanOpen() }

func (p *Pool) hasUsable() bool { return slices.ContainsFunc(p.shared, (*sharedConn).usable) }

func (p *Pool) acquireShared(l *Lease) {
	l.lane = p.laneFor(l.need)
	if l.lane == streamLane {
		p.streams++
	}
	if c := p.choose(l, len(p.waiting[l.lane])); c != nil {
		p.openStream(c, l)
		return
	}
	p.waiting[l.lane] = append(p.waiting[l.lane], l)
}

func (p *Pool) openStream(c *sharedConn, l *Lease) {
	c.lastUsed, l.conn = p.set.loop.Now(), c
	l.grant(c.Open(l.waiter), c.Socket())
}

func (p *Pool) hasWaiting() bool { return len(p.waiting[requestLane])+len(p.waiting[streamLane]) > 0 }

// serveWaiting gives streams to the waiting leases that can have one now, and starts the dials that the others need.
func (p *Pool) serveWaiting() {
	for lane := range p.waiting {
		// Serving one lease can end or add others, so the list is read anew each time.
		for ahead := 0; ahead < len(p.waiting[lane]); {
			queue := p.waiting[lane]
			l := queue[ahead]
			c := p.choose(l, ahead)
			if c == nil && !p.hasUsable() {
				return
			}
			if c == nil {
				ahead++
				continue
			}
			// Few leases are ahead, and thousands may be behind.
			copy(queue[1:], queue[:ahead])
			queue[0], p.waiting[lane] = nil, queue[1:]
			p.openStream(c, l)
		}
	}
}

// serveTask calls serveWaiting once the calls under way have returned.
type serveTask Pool

// RunDeferred implements loop.Task.
func (t *serveTask) RunDeferred() {
	t.servePending = false
	(*Pool)(t).serveWaiting()
}

func (p *Pool) serveWaitingSoon() {
	if p.hasWaiting() && !p.servePending {
		p.servePending = true
		p.set.loop.Defer((*serveTask)(p))
	}
}

func (p *Pool) refuseWaiting(why failure.Failure) {
	leases := slices.Concat(p.waiting[:]...)
	clear(p.waiting[:])
	for _, l := range leases {
		// Telling one waiter can end others, such as those that share its client.
		if l.pool == p && l.state == waiting {
			l.refuse(why)
		}
	}
}

func (p *Pool) stopWaiting(l *Lease) {
	if i := slices.Index(p.waiting[l.lane], l); i >= 0 {
		p.waiting[l.lane] = slices.Delete(p.waiting[l.lane], i, i+1)
	}
}

func (p *Pool) removeShared(c *sharedConn) {
	c.expiry.Stop()
	if i := slices.Index(p.shared, c); i >= 0 {
		p.shared = slices.Delete(p.shared, i, i+1)
		p.countLinks(-1)
		p.serveWaitingSoon()
	}
}

// retireShared lets the chosen connections finish their streams and close.
func (p *Pool) retireShared(chosen func(*sharedConn) bool) {
	for _, c := range slices.Clone(p.shared) {
		if chosen(c) {
			c.Shutdown()
		}
	}
}
