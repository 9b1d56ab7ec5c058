package dataplane

import (
	"crypto/tls"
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
	// pinged is when the ping that is still unanswered was sent.
	pinged time.Time
}

func (b *backend) acquireShared(x *exchange) {
	if b.attachShared(x) {
		return
	}
	if b.waiting = append(b.waiting, x); !b.dialing {
		b.dialShared()
	}
}

func (b *backend) attachShared(x *exchange) bool {
	for _, s := range b.shared {
		if s.CanOpen() {
			s.lastUsed = b.proxy.loop.Now()
			x.attach(s.Open((*replySide)(x)), s.Socket())
			return true
		}
	}
	return false
}

func (b *backend) dialShared() {
	if b.dialing = true; b.meshed() {
		b.dialLink(0)
		return
	}
	var socket *loop.Socket
	socket, why := b.dial("h2", func(_ tls.ConnectionState, why failure.Failure) {
		if why.Reason != failure.None {
			b.dialFailed(why)
			return
		}
		// Requests do not wait for the server's SETTINGS: some servers look at a request first.
		s := &sharedConn{}
		s.Conn = h2.Connect(socket, h2.Standard(), h2.Owner{Closed: func(failure.Failure) { b.removeShared(s) }})
		if len(b.shared) > 0 {
			s.AssumeStreamLimit(b.shared[0].StreamLimit())
		}
		b.dialSucceeded(s)
	})
	if socket == nil {
		b.dialFailed(why)
	}
}

func (b *backend) dialSucceeded(s *sharedConn) {
	s.lastUsed = b.proxy.loop.Now()
	b.dialing, b.shared = false, append(b.shared, s)
	for len(b.waiting) > 0 && b.attachShared(b.waiting[0]) {
		b.waiting[0], b.waiting = nil, b.waiting[1:]
	}
	switch {
	case len(b.waiting) == 0:
	case s.Streams() == 0:
		s.Shutdown()
		b.dialFailed(failure.Failure{Reason: failure.Refused, Detail: "the backend allows no streams"})
	default:
		b.dialShared()
	}
}

func (b *backend) dialFailed(why failure.Failure) {
	waiting := b.waiting
	b.dialing, b.waiting = false, nil
	for _, x := range waiting {
		if !x.done {
			x.attemptFailed(why)
		}
	}
	b.dropIfUnused()
}

func (b *backend) removeShared(s *sharedConn) {
	s.expiry.Stop()
	if i := slices.Index(b.shared, s); i >= 0 {
		b.shared = slices.Delete(b.shared, i, i+1)
	}
}

// retireShared lets the chosen connections finish their streams and close.
func (b *backend) retireShared(chosen func(*sharedConn) bool) {
	for _, s := range slices.Clone(b.shared) {
		if chosen(s) {
			s.Shutdown()
		}
	}
}
