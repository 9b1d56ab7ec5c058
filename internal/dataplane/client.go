package dataplane

import (
	"crypto/x509"
	"net/netip"
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/h2"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/http1"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/rawtcp"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

// client is a connection on which requests arrive: from the application, an unmeshed caller or a link.
type client struct {
	proxy        *Proxy
	socket       *loop.Socket
	direction    report.Direction
	peer, dialed netip.AddrPort
	accepted     time.Time
	http1        *http1.ServerConn
	http2        *h2.Conn
	// refusal, if set, is the answer to every request.
	refusal failure.Failure
	// timer bounds the wait for a destination, or ends an inbound connection's term.
	timer    loop.Timer
	retiring bool
	closed   bool

	// Outbound.
	destination *destination
	// untouched is the name under which a connection that is passed through is reported.
	untouched string
	// lot decides, against traffic-percent, whether the connection stays with the backend stuckTo.
	lot     float64
	stuckTo string

	// Inbound.
	port     *port
	identity string
	chain    []*x509.Certificate
	linked   bool
	// allowedUnder is the configuration under which identity last passed allow-from.
	allowedUnder *mesh.Self
	// private is the application, for a client whose connections to it nobody else may use.
	private *backend
}

func (p *Proxy) newClient(socket *loop.Socket, direction report.Direction, peer, dialed netip.AddrPort) *client {
	c := &client{proxy: p, socket: socket, direction: direction, peer: peer, dialed: dialed, accepted: p.loop.Now()}
	p.clients[c] = struct{}{}
	p.Observer.Connection(direction, report.ClientConnection, +1)
	socket.OnClose = c.onClose
	return c
}

func (c *client) onClose() {
	p := c.proxy
	c.closed = true
	c.timer.Stop()
	delete(p.clients, c)
	if c.linked {
		p.Observer.Connection(c.direction, report.LinkConnection, -1)
	} else {
		p.Observer.Connection(c.direction, report.ClientConnection, -1)
	}
	if c.destination != nil {
		c.destination.leave(c)
	}
	if c.private != nil {
		c.private.abandon()
	}
}

func (c *client) serveHTTP1() {
	if c.http1 = http1.Serve(c.socket, c); c.retiring {
		c.http1.Retire()
	}
}

func (c *client) serveHTTP2(dialect h2.Dialect) {
	c.http2 = h2.Serve(c.socket, dialect, c, h2.Owner{Limited: func(flood bool) {
		if flood {
			c.proxy.Observer.Limit(report.LimitFlood)
		} else {
			c.proxy.Observer.Limit(report.LimitStreams)
		}
	}})
}

func (c *client) serveTCP() {
	stream := rawtcp.New(c.socket, failure.ClientGone)
	x := c.newExchange(stream, opaqueHead(), false)
	stream.Start((*requestSide)(x))
	x.begin()
}

func opaqueHead() *message.Head {
	return &message.Head{Version: message.Opaque, Length: message.UnknownLength}
}

// Serve implements message.Server.
func (c *client) Serve(stream message.Stream, head *message.Head, end bool) message.RequestHandler {
	x := c.newExchange(stream, head, end)
	if c.retiring && c.http2 != nil {
		c.http2.Shutdown() // only now, so that a client with nowhere else to go still gets on
	}
	x.begin()
	return (*requestSide)(x)
}

// Hijack implements http1.Server. A login that is bound to its connection needs the same backend
// connection from then on: outbound that is what TCP gives, and inbound a pool of its own.
func (c *client) Hijack(head *message.Head) bool {
	switch {
	case !bindsConnection(head):
	case c.direction == report.Outbound:
		c.http1 = nil
		c.serveTCP()
		return true
	case c.private == nil:
		c.private = &backend{proxy: c.proxy, key: backendKey{address: c.dialed, local: true}, private: true}
	}
	return false
}

func bindsConnection(head *message.Head) bool {
	for i := range head.Fields {
		if f := &head.Fields[i]; f.Is("authorization") || f.Is("proxy-authorization") {
			scheme, _, _ := strings.Cut(f.Value, " ")
			if strings.EqualFold(scheme, "NTLM") || strings.EqualFold(scheme, "Negotiate") {
				return true
			}
		}
	}
	return false
}

// Rejected implements message.Server.
func (c *client) Rejected(version message.Version, why failure.Failure) {
	p := c.proxy
	switch why.Reason {
	case failure.HeadTooLarge:
		p.Observer.Limit(report.LimitHeadSize)
	case failure.RequestTimeout:
		p.Observer.Limit(report.LimitHeadTime)
	default:
	}
	record := c.startRecord(&message.Head{Version: version}, p.loop.Now())
	if record.Failure = why; version == message.HTTP11 {
		record.Status = why.Reason.HTTPStatus()
	}
	p.Observer.Request(record)
}

func (p *Proxy) countOversize(why failure.Failure) {
	if why.Oversize {
		p.Observer.Limit(report.LimitHeadSize)
	}
}

func (c *client) startRecord(head *message.Head, start time.Time) *report.Request {
	record := &c.proxy.record
	*record = report.Request{
		Direction: c.direction, Destination: c.destinationName(), Client: c.peer, Dialed: c.dialed,
		ClientID: c.identity, Head: head, GRPCStatus: noGRPCStatus, Start: start, Attempts: record.Attempts[:0],
	}
	return record
}

func (c *client) destinationName() string {
	switch {
	case c.direction == report.Inbound:
		return c.port.name
	case c.untouched != "":
		return c.untouched
	case c.destination.name == "":
		return report.PassthroughUnknown
	default:
		return c.destination.name
	}
}

// retire asks the client to use another connection, and loses no request in doing so.
func (c *client) retire() {
	c.retiring = true
	if c.http1 != nil {
		c.http1.Retire()
	} else if c.http2 != nil {
		c.http2.Shutdown()
	}
}

// shutdown is retire that also closes an idle HTTP/1 connection.
func (c *client) shutdown() {
	if c.retire(); c.http1 != nil {
		c.http1.Shutdown()
	}
}

func (c *client) stopAccepting() {
	if c.http2 != nil {
		c.http2.StopAccepting()
	}
	c.shutdown()
}
