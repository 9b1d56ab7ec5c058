package inbound

import (
	"crypto/x509"
	"net/netip"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/access"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/detect"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/downstream"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pod"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pool"
)

// ageJitter spreads the reconnects that max-connection-age causes.
const ageJitter = 0.1

// conn is a connection from a caller. It implements downstream.Owner.
type conn struct {
	downstream.Conn
	server *Server
	port   *pod.Port
	// chain proved the connection's Identity.
	chain     []*x509.Certificate
	maxAge    loop.Timer
	lastGrant access.Grant
	// parsing holds the TCP streams whose bytes go to another connection, to be parsed there.
	parsing map[*exchange.Exchange]struct{}

	// private holds the connections to the application that a login or a PROXY header has bound to this one.
	private *pool.Pool
	// screened is set if sniffing lets through as TCP only what cannot be HTTP.
	screened bool
}

func (s *Server) newConn(socket *loop.Socket, peer, dialed netip.AddrPort) *conn {
	c := &conn{server: s, port: s.pod.Port(dialed.Port())}
	c.Open(s.exchanges, c, report.Inbound, socket, peer, dialed)
	s.conns[c] = struct{}{}
	if s.pod.Draining {
		c.Retire()
	}
	c.setMaxAge()
	return c
}

// setMaxAge retires the connection at max-connection-age, or when its peer's certificate expires.
func (c *conn) setMaxAge() {
	s := c.server
	var end time.Time
	if age := s.pod.Receiving.MaxConnectionAge; age > 0 {
		jitter := ageJitter * (2*s.exchanges.Random.Float64() - 1)
		end = c.Accepted.Add(time.Duration(float64(age) * (1 + jitter)))
	}
	if len(c.chain) > 0 && (end.IsZero() || c.chain[0].NotAfter.Before(end)) {
		end = c.chain[0].NotAfter
	}
	c.maxAge.Stop()
	if !end.IsZero() {
		s.loop.After(&c.maxAge, end.Sub(s.loop.Now()), c.Retire)
	}
}

// OnDetected lets the port's declared protocol beat what the bytes look like. A link is accepted on any port.
func (c *conn) OnDetected(verdict detect.Verdict, expects downstream.Expectation) {
	declaredTCP := c.port.Protocol == mesh.TCP
	switch {
	case verdict == detect.Link && c.Identity == "" && c.private == nil: // no sidecar sends a PROXY header first
		c.StopSniffing()
		c.acceptLink()
	case verdict == detect.TLS && expects == downstream.ExpectHTTP:
		c.RefuseAsHTTP1(tlsOnHTTPPort(c.Dialed.Port()))
	case verdict == detect.HTTP2 && !declaredTCP:
		c.ServeHTTP2()
	case verdict == detect.Other && expects == downstream.ExpectHTTP && slices.Contains(c.server.pod.Self.HTTP2Ports, c.Dialed.Port()):
		c.ServeHTTP2() // which refuses the preface with GOAWAY
	case verdict == detect.HTTP1 && !declaredTCP, expects == downstream.ExpectHTTP:
		// Other bytes on an HTTP port are refused by the parser. Passed on, they could forge the caller's identity.
		c.ServeHTTP1()
	default:
		c.ServeTCP()
	}
}

// OnBoundLogin keeps parsing the requests, and gives them a connection to the application that nobody else uses.
func (c *conn) OnBoundLogin(*message.Head) {
	if c.private == nil {
		c.private = c.server.pools.NewPrivate(c.applicationKey())
	}
}

// applicationKey gives each caller connections of its own, where the application can see its address.
func (c *conn) applicationKey() pool.Key {
	key := pool.Key{Kind: pool.Application, Address: c.Dialed}
	if state := c.server.pod; !state.Receiving.SourceIsPod && state.Transparency.ShowsCaller(c.Peer.Addr(), c.Dialed.Addr()) {
		key.Caller = c.Peer.Addr()
	}
	return key
}

func (c *conn) OnClose() {
	c.maxAge.Stop()
	delete(c.server.conns, c)
	if c.Linked() {
		c.server.links--
	}
	if c.Linked() && c.chain != nil { // not the pod's link to itself
		c.server.peers.countLinks(c.Peer.Addr(), -1)
	}
	if c.private != nil {
		c.private.Abandon()
	}
}

func (c *conn) NewUpstream() exchange.Upstream { return c.guard((*local)(c)) }

func (c *conn) NewSpeculative() downstream.Speculative { return speculative{(*local)(c)} }

func (c *conn) DestinationName() string { return c.port.Name }

func (c *conn) ToOnePod() bool { return true }
