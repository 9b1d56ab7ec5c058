package dataplane

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/mtls"
)

const (
	// maxHandshakes bounds the memory of inbound handshakes that have not finished.
	maxHandshakes = 1024
	// ageJitter spreads the reconnects that max-connection-age causes.
	ageJitter = 0.1
	// undeclaredPort is the name of every port that the pod does not declare, to bound the metrics.
	undeclaredPort = "other"
)

var errNoCredentials = errors.New("this sidecar has no source of certificates")

// port is one of the application's ports.
type port struct {
	name     string
	protocol mesh.Protocol
	// load is the number of requests in flight.
	load int32
	// application is the backend that was last used.
	application *backend
}

func (p *port) isTCP() bool { return p.protocol == mesh.TCP }

func (p *Proxy) describePort(number uint16, to *port) {
	protocol, declared := p.self.Ports[number]
	if to.protocol, to.name = protocol, undeclaredPort; declared {
		to.name = strconv.Itoa(int(number))
	}
}

func (p *Proxy) newInboundClient(socket *loop.Socket, peer, dialed netip.AddrPort) *client {
	c := p.newClient(socket, report.Inbound, peer, dialed)
	if c.port = p.ports[dialed.Port()]; c.port == nil {
		c.port = &port{}
		p.describePort(dialed.Port(), c.port)
		p.ports[dialed.Port()] = c.port
	}
	c.retiring = p.draining
	c.setTerm()
	return c
}

func (p *Proxy) acceptInbound(socket *loop.Socket, peer, dialed netip.AddrPort) {
	if p.self == nil {
		socket.Reset() // no policy, no entry
		return
	}
	c := p.newInboundClient(socket, peer, dialed)
	switch {
	case c.denial().Reason != failure.None:
		c.sniff(expectClient)
	case c.port.protocol == mesh.HTTP:
		c.sniff(expectHTTP)
	default:
		c.sniff(expectAnything)
	}
}

// setTerm retires the connection at max-connection-age, or when its peer's certificate expires.
func (c *client) setTerm() {
	p := c.proxy
	var end time.Time
	if age := p.receiving.MaxConnectionAge; age > 0 {
		end = c.accepted.Add(time.Duration(float64(age) * (1 + ageJitter*(2*p.random.Float64()-1))))
	}
	if len(c.chain) > 0 && (end.IsZero() || c.chain[0].NotAfter.Before(end)) {
		end = c.chain[0].NotAfter
	}
	if c.timer.Stop(); !end.IsZero() {
		p.loop.After(&c.timer, end.Sub(p.loop.Now()), c.retire)
	}
}

func (c *client) acceptLink() {
	p := c.proxy
	var config *tls.Config
	err := errNoCredentials
	if p.Credentials != nil {
		config, err = p.Credentials.ServerConfig()
	}
	switch {
	case err != nil:
		p.Observer.Handshake(report.Inbound, handshakeUncertified)
		c.socket.Reset()
		return
	case p.handshakes >= maxHandshakes:
		p.Observer.Limit(report.LimitHandshakes)
		c.socket.Reset()
		return
	}
	p.handshakes++
	c.socket.StartTLS(tls.Server, linkConfig(config), message.HeadTimeout, func(state tls.ConnectionState, err error) {
		if p.handshakes--; errors.Is(err, os.ErrDeadlineExceeded) {
			p.Observer.Limit(report.LimitHeadTime)
		}
		var identity string
		if err == nil {
			if identity, err = p.Credentials.Verify(state.PeerCertificates); err != nil {
				c.socket.Reset()
			}
		}
		if p.noteHandshake(report.Inbound, c.peer, err); err == nil {
			c.chain = state.PeerCertificates
			c.serveLink(identity)
		}
	})
}

func (c *client) serveLink(identity string) {
	c.identity, c.linked, c.retiring = identity, true, false
	c.proxy.Observer.Connection(report.Inbound, report.ClientConnection, -1)
	c.proxy.Observer.Connection(report.Inbound, report.LinkConnection, +1)
	c.setTerm()
	c.serveHTTP2(&link.Dialect{})
}

// denial applies the receiving policy as it is now.
func (c *client) denial() failure.Failure {
	policy := &c.proxy.receiving
	switch {
	case c.direction == report.Outbound || !policy.Strict || policy.PlaintextPorts.Contains(c.dialed.Port()):
		return failure.Failure{}
	case c.identity == "":
		return failure.Failure{Reason: failure.MTLSRequired}
	}
	if c.allowedUnder != c.proxy.self {
		// An identity of another form has no namespace, and so passes only if there is no allow-from.
		if namespace, account, _ := mtls.Account(c.identity); !policy.Allows(namespace, account) {
			return failure.Failure{Reason: failure.NotAllowed, Detail: fmt.Sprintf("allow-from of %s does not list %s", c.proxy.self.Pod, c.identity)}
		}
		c.allowedUnder = c.proxy.self
	}
	return failure.Failure{}
}

func (p *Proxy) applyReceiving(ageChanged bool) {
	for number, port := range p.ports {
		p.describePort(number, port)
	}
	for _, x := range p.exchanges.snapshot() {
		if why := x.client.denial(); why.Reason != failure.None {
			x.finish(why)
		}
	}
	if ageChanged {
		for c := range p.clients {
			if c.direction == report.Inbound {
				c.setTerm()
			}
		}
	}
}

// handBack is the fence: it decides, before the application has seen a byte, whether a request over
// a link should go elsewhere.
func (c *client) handBack(terms *message.Terms) failure.Reason {
	switch p := c.proxy; {
	case !c.linked:
		return failure.None
	case terms.PodUID != "" && p.self.UID != "" && terms.PodUID != p.self.UID:
		return failure.WrongPod
	case terms.Insist:
		return failure.None
	case p.draining:
		return failure.Draining
	case terms.Refusable && c.port.load > terms.Load:
		return failure.Busy
	default:
		return failure.None
	}
}

func (x *exchange) beginInbound() {
	c, head := x.client, x.head
	if c.identity == "" && !x.tentative {
		c.proxy.lastUnmeshed = x.start
	}
	why := failure.Failure{Reason: c.handBack(&head.Terms)}
	if why.Reason != failure.WrongPod {
		if denial := c.denial(); denial.Reason != failure.None {
			why = denial
		}
	}
	if why.Reason != failure.None {
		x.finish(why)
		return
	}
	c.port.load++
	x.counted = true
	if head.Version != message.Opaque && c.identity != "" {
		head.Fields = append(head.Fields, message.Field{Name: message.ClientIDField, Value: c.identity})
	}
	if head.Tunnel && head.Method == "CONNECT" && c.port.protocol == mesh.HTTP {
		// An application that answers every method with 200 would read the tunnel as further requests.
		head.Fields = append(head.Fields, message.Field{Name: "Connection", Value: "close"})
	}
	x.try()
}

// parseInProcess gives a TCP stream that is bound for an HTTP port to an inbound connection of its
// own, because the receiver decides a port's protocol.
func (x *exchange) parseInProcess() {
	c := x.client
	near, far, err := c.proxy.loop.Pair()
	if err != nil {
		x.attemptFailed(c.proxy.dialFailure(err, false))
		return
	}
	inner := c.proxy.newInboundClient(far, c.peer, c.dialed)
	inner.identity, inner.chain = c.identity, c.chain
	inner.setTerm()
	inner.sniff(expectHTTP)
	x.attachTCP(near)
}
