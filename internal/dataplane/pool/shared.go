package pool

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/h2"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

// sharedConn is a connection that carries many requests at once: HTTP/2 to an application, or a link.
type sharedConn struct {
	*h2.Conn
	lastUsed time.Time

	// Only a link has these.
	chain  []*x509.Certificate
	expiry loop.Timer
	// pinged is when the last ping was sent.
	pinged time.Time
}

func (p *Pool) acquireShared(l *Lease) {
	if c := p.sharedWithRoom(); c != nil {
		p.openStream(c, l)
		return
	}
	p.waiting = append(p.waiting, l)
	if !p.dialing {
		p.dialShared()
	}
}

func (p *Pool) sharedWithRoom() *sharedConn {
	for _, c := range p.shared {
		if c.CanOpen() {
			return c
		}
	}
	return nil
}

func (p *Pool) openStream(c *sharedConn, l *Lease) {
	c.lastUsed = p.set.loop.Now()
	l.grant(c.Open(l.waiter), c.Socket())
}

func (p *Pool) dialShared() {
	p.dialing = true
	switch p.key.Kind {
	case OwnSidecar:
		p.linkToOwnSidecar()
	case Meshed:
		p.dialLink(0)
	default:
		p.dialHTTP2()
	}
}

func (p *Pool) dialHTTP2() {
	socket, why := p.dialUnmeshed("h2", func(socket *loop.Socket, why failure.Failure) {
		if why.Reason != failure.None {
			p.dialFailed(why)
			return
		}
		// Requests do not wait for the server's SETTINGS: some servers look at a request first.
		c := &sharedConn{}
		c.Conn = h2.Connect(socket, h2.Standard(), h2.Owner{Closed: func(failure.Failure) { p.removeShared(c) }})
		if len(p.shared) > 0 {
			c.AssumeStreamLimit(p.shared[0].StreamLimit())
		}
		p.dialSucceeded(c)
	})
	if socket == nil {
		p.dialFailed(why)
	}
}

func (p *Pool) dialSucceeded(added *sharedConn) {
	added.lastUsed = p.set.loop.Now()
	p.dialing, p.shared = false, append(p.shared, added)
	for len(p.waiting) > 0 {
		c := p.sharedWithRoom()
		if c == nil {
			break
		}
		l := p.waiting[0]
		p.waiting[0], p.waiting = nil, p.waiting[1:]
		p.openStream(c, l)
	}
	switch {
	case len(p.waiting) == 0:
	case added.Streams() == 0:
		added.Shutdown()
		p.dialFailed(failure.Failure{Reason: failure.Refused, Detail: "the backend allows no streams"})
	default:
		p.dialShared()
	}
}

func (p *Pool) dialFailed(why failure.Failure) {
	leases := p.waiting
	p.dialing, p.waiting = false, nil
	for _, l := range leases {
		// Telling one waiter can end others, such as those that share its client.
		if l.pool == p && l.state == waiting {
			l.refuse(why)
		}
	}
	p.removeIfUnused()
}

func (p *Pool) removeShared(c *sharedConn) {
	c.expiry.Stop()
	if i := slices.Index(p.shared, c); i >= 0 {
		p.shared = slices.Delete(p.shared, i, i+1)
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
