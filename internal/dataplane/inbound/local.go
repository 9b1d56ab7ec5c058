package inbound

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pool"
)

// local is the upstream that leads to the pod's own application. It keeps nothing for a single
// request, so the connection itself serves as the upstream of all its requests.
type local conn

// Begin implements exchange.Upstream.
func (l *local) Begin(x *exchange.Exchange) {
	c := (*conn)(l)
	l.noteCaller()
	if why := c.turnAway(x.Head()); why.Reason != failure.None {
		x.Finish(why)
	} else if c.mayBeGuess(x.Head()) {
		l.forward(x, func() { c.finishIfOverLimit(x) })
	} else if why := c.applyLimits(x.Head()); why.Reason != failure.None {
		c.refuseOverLimit(x, why)
	} else {
		l.forward(x, nil)
	}
}

// noteCaller tells a drain that it has to wait for kube-proxy, since an unmeshed caller cannot be handed back.
func (l *local) noteCaller() {
	if l.Identity == "" {
		l.server.pod.LastUnmeshedCall = l.server.loop.Now()
	}
}

func (l *local) forward(x *exchange.Exchange, onFirstByte func()) {
	head := x.Head()
	if head.Version != message.Opaque && l.Identity != "" {
		head.Fields = append(head.Fields, message.Field{Name: message.ClientIDField, Value: l.Identity})
	}
	if head.Tunnel && head.Method == "CONNECT" && (l.port.ParsesHTTP() || (*conn)(l).grant().NeedsHTTP()) {
		// An application that answers every method with 200 would read the tunnel as further requests.
		head.Fields = append(head.Fields, message.Field{Name: "Connection", Value: "close"})
	}
	x.Forward(exchange.Plan{Resend: exchange.ResendToSameBackend, OnFirstByte: onFirstByte})
}

// Next implements exchange.Upstream.
func (l *local) Next(x *exchange.Exchange) (exchange.Hop, failure.Failure) {
	l.server.noteCall()
	var hop exchange.Hop
	head := x.Head()
	switch {
	case l.private != nil:
		hop.Pool = l.private
	case (*conn)(l).willParse(head):
		socket, why := l.parseInProcess()
		if socket == nil {
			return hop, why
		}
		hop.Socket = socket
		if l.parsing == nil {
			l.parsing = map[*exchange.Exchange]struct{}{}
		}
		l.parsing[x] = struct{}{}
	default:
		hop.Pool = l.server.pools.GetCached(l.server.poolCacheFor((*conn)(l)), (*conn)(l).applicationKey())
	}
	hop.Feedback = (*conn)(l).countLoad(head)
	return hop, failure.Failure{}
}

// poolCacheFor spreads callers and ports over the server's caches, which outlast a connection. Two that share one only cost a lookup.
func (s *Server) poolCacheFor(c *conn) *pool.Cache {
	caller := c.Peer.Addr().As16()
	return &s.applications[(int(caller[15])+int(caller[14])*61+int(c.Dialed.Port())*127)%len(s.applications)]
}

// parseInProcess is for a TCP stream that is bound for an HTTP port. The receiver decides a port's
// protocol, so the stream's bytes go to an inbound connection of their own, which parses them.
func (l *local) parseInProcess() (*loop.Socket, failure.Failure) {
	s := l.server
	near, far, err := s.loop.Pair()
	if err != nil {
		return nil, pool.ConnectFailure(s.observer, err)
	}
	inner := s.newConn(far, l.Peer, l.Dialed)
	inner.Identity, inner.chain = l.Identity, l.chain
	inner.setMaxAge()
	inner.sniffForHTTP()
	return near, failure.Failure{}
}

// Done implements exchange.Upstream.
func (l *local) Done(x *exchange.Exchange) {
	if x.Head().Version == message.Opaque {
		delete(l.parsing, x)
	}
}

// speculative is local for a caller that has not spoken yet, and may turn out to be a sidecar.
type speculative struct{ *local }

// Begin counts nothing, since there may be no call.
func (s speculative) Begin(x *exchange.Exchange) {
	if why := (*conn)(s.local).violation(x.Head(), false); why.Reason != failure.None {
		x.Finish(why)
		return
	}
	s.forward(x, nil)
}

func (s speculative) Confirm(x *exchange.Exchange) {
	s.noteCaller()
	if s.Identity == "" {
		s.server.peers.notePlain(s.Peer.Addr())
	}
	(*conn)(s.local).finishIfOverLimit(x)
}
