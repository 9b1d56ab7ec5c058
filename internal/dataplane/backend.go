package dataplane

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/http1"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

const (
	dialTimeout = 10 * time.Second
	// idleHTTP1 is below the 5 s after which Node closes an idle connection, so that we close first.
	idleHTTP1 = 4 * time.Second
	// maxIdleHTTP1 bounds the idle connections to one backend.
	maxIdleHTTP1 = 1024
)

// backendKey tells apart the peers whose connections must not be mixed up.
type backendKey struct {
	address netip.AddrPort
	// identity is set for a meshed backend, and tls for one that xDS asks TLS for.
	uid, identity, tls string
	// local marks the pod's own application, and untouched a passthrough.
	local, untouched bool
}

// backend holds the connections to one peer, for all the destinations that lead to it.
// It exists for as long as it has a connection or an attempt.
type backend struct {
	proxy       *Proxy
	key         backendKey
	upstreamTLS func() (*tls.Config, error)
	// private marks a backend that belongs to one client, and keeps its connection however long it idles.
	private bool
	// dropped is set once the proxy has forgotten the backend, which a cache may still hold.
	dropped        bool
	users, sockets int
	stalledUntil   time.Time

	// idle is in the order in which the connections became so.
	idle      []*http1.ClientConn
	idleTimer loop.Timer

	shared  []*sharedConn
	dialing bool
	redial  loop.Timer
	waiting []*exchange
}

func (p *Proxy) backend(key backendKey) *backend {
	b := p.backends[key]
	if b == nil {
		b = &backend{proxy: p, key: key}
		p.backends[key] = b
		p.startJanitor()
	}
	return b
}

// cachedBackend is backend for the request path, where hashing the key would show.
func (p *Proxy) cachedBackend(cache **backend, key backendKey) *backend {
	if b := *cache; b == nil || b.dropped || b.key != key {
		*cache = p.backend(key)
	}
	return *cache
}

func (b *backend) meshed() bool { return b.key.identity != "" }

func (b *backend) dropIfUnused() {
	if b.users == 0 && b.sockets == 0 && !b.dialing && b.proxy.backends[b.key] == b {
		b.idleTimer.Stop()
		b.dropped = true
		delete(b.proxy.backends, b.key)
	}
}

// acquire finds the exchange a connection, and then attaches it or fails its attempt.
func (b *backend) acquire(x *exchange) {
	switch version := x.head.Version; {
	case b.meshed() || version == message.HTTP2:
		b.acquireShared(x)
	case version != message.Opaque && len(b.idle) > 0 && !x.wantsNewConnection():
		last := len(b.idle) - 1
		conn := b.idle[last]
		b.idle[last], b.idle = nil, b.idle[:last]
		x.attach(conn.Begin((*replySide)(x)), conn.Socket())
	default:
		b.dialFor(x)
	}
}

func (b *backend) release(x *exchange) {
	if a := &x.attempt; a.stream == nil {
		b.waiting = slices.DeleteFunc(b.waiting, func(waiting *exchange) bool { return waiting == x })
		if socket := a.socket; socket != nil {
			a.socket = nil
			socket.Fail(errNotNeeded)
		}
	}
	b.users--
	b.dropIfUnused()
}

var errNotNeeded = errors.New("the request has ended")

func (b *backend) dialFor(x *exchange) {
	protocol := "http/1.1"
	if x.head.Version == message.Opaque {
		protocol = ""
	}
	var socket *loop.Socket
	socket, why := b.dial(protocol, func(_ tls.ConnectionState, why failure.Failure) {
		switch {
		case x.attempt.socket != socket:
		case why.Reason != failure.None:
			x.attempt.socket = nil
			x.attemptFailed(why)
		case x.head.Version == message.Opaque:
			x.attachTCP(socket)
		default:
			x.attach(http1.NewClientConn(socket, b).Begin((*replySide)(x)), socket)
		}
	})
	if x.attempt.socket = socket; socket == nil {
		x.attemptFailed(why)
	}
}

// dial connects to an unmeshed backend, with TLS if xDS asks for it. It either returns a failure, or calls done later.
func (b *backend) dial(alpn string, done func(tls.ConnectionState, failure.Failure)) (*loop.Socket, failure.Failure) {
	var config *tls.Config
	if b.upstreamTLS != nil {
		base, err := b.upstreamTLS()
		if err != nil {
			return nil, failure.Failure{Reason: failure.NoCertificate, Detail: err.Error()}
		}
		if config = base.Clone(); len(config.NextProtos) == 0 && alpn != "" {
			config.NextProtos = []string{alpn}
		}
	}
	return b.dialTLS(config, func(state tls.ConnectionState, dialErr, handshakeErr error) {
		switch {
		case dialErr != nil:
			done(state, b.dialFailure(dialErr))
		case handshakeErr != nil:
			done(state, b.handshakeFailure(handshakeErr))
		default:
			done(state, failure.Failure{})
		}
	})
}

// dialTLS connects, and then shakes hands unless config is nil.
func (b *backend) dialTLS(config *tls.Config, done func(state tls.ConnectionState, dialErr, handshakeErr error)) (*loop.Socket, failure.Failure) {
	timeout := dialTimeout
	if b.key.untouched {
		timeout = 0
	}
	dial := (*loop.Loop).Dial
	if b.key.local {
		dial = (*loop.Loop).DialOwn
	}
	var socket *loop.Socket
	socket, err := dial(b.proxy.loop, b.key.address, timeout, func(err error) {
		if err != nil || config == nil {
			done(tls.ConnectionState{}, err, nil)
			return
		}
		socket.StartTLS(tls.Client, config, message.HeadTimeout, func(state tls.ConnectionState, err error) { done(state, nil, err) })
	})
	if err != nil {
		return nil, b.dialFailure(err)
	}
	b.own(socket)
	return socket, failure.Failure{}
}

// own counts a socket as the backend's until it closes.
func (b *backend) own(socket *loop.Socket) {
	direction, kind := report.Outbound, report.BackendConnection
	if b.key.local {
		direction = report.Inbound
	} else if b.meshed() {
		kind = report.LinkConnection
	}
	b.sockets++
	b.proxy.Observer.Connection(direction, kind, +1)
	socket.OnClose = func() {
		b.sockets--
		b.proxy.Observer.Connection(direction, kind, -1)
		b.dropIfUnused()
	}
}

func (b *backend) dialFailure(err error) failure.Failure {
	why := b.proxy.dialFailure(err, b.key.local)
	why.Detail = fmt.Sprintf("connect to %s: %v", b.key.address, err)
	return why
}

func (p *Proxy) dialFailure(err error, local bool) failure.Failure {
	why := failure.Failure{Reason: failure.ConnectFailed, Detail: err.Error()}
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		p.Observer.Limit(report.LimitDescriptors)
		why.Reason = failure.Overloaded
	} else if local {
		why.Reason = failure.NotListening
	}
	return why
}

func (b *backend) handshakeFailure(err error) failure.Failure {
	return failure.Failure{Reason: failure.HandshakeFailed, Detail: fmt.Sprintf("TLS with %s: %v", b.key.address, err)}
}

// Put implements http1.Pool.
func (b *backend) Put(conn *http1.ClientConn) {
	if len(b.idle) >= maxIdleHTTP1 {
		conn.Socket().Close()
		return
	}
	if b.idle = append(b.idle, conn); !b.idleTimer.Pending() && !b.private {
		b.proxy.loop.After(&b.idleTimer, idleHTTP1, b.expireIdle)
	}
}

// Remove implements http1.Pool.
func (b *backend) Remove(conn *http1.ClientConn) {
	if i := slices.Index(b.idle, conn); i >= 0 {
		b.idle = slices.Delete(b.idle, i, i+1)
	}
}

func (b *backend) expireIdle() {
	// A little early, so that connections that went idle together are closed in one go.
	const slack = 100 * time.Millisecond
	l := b.proxy.loop
	if b.closeIdleSince(l.Now().Add(slack - idleHTTP1)); len(b.idle) > 0 {
		l.After(&b.idleTimer, b.idle[0].IdleSince().Add(idleHTTP1).Sub(l.Now()), b.expireIdle)
	}
}

func (b *backend) closeIdleSince(limit time.Time) {
	n := 0
	for ; n < len(b.idle) && !b.idle[n].IdleSince().After(limit); n++ {
		b.idle[n].Socket().Close()
	}
	b.idle = slices.Delete(b.idle, 0, n)
}

// closeUnusedSince closes the connections that have had no request since the given time.
func (b *backend) closeUnusedSince(limit time.Time) {
	b.closeIdleSince(limit)
	b.retireShared(func(s *sharedConn) bool { return s.Streams() == 0 && s.lastUsed.Before(limit) })
}

// abandon closes the connection of a private backend whose client has gone.
func (b *backend) abandon() {
	b.private = false
	b.closeIdleSince(b.proxy.loop.Now())
}
