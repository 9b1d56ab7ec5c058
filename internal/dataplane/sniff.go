package dataplane

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/detect"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/h2"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/rawtcp"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

const (
	// After this much silence a backend is dialled, in case its protocol starts with a greeting.
	// Inbound waits longer, since a sidecar's ClientHello has a network to cross.
	outboundSilence = 5 * time.Millisecond
	inboundSilence  = 20 * time.Millisecond
	// unclearWait is how long bytes that could go either way wait for more, and how long a silent
	// client whose backend failed still has to show that it can be told why.
	unclearWait = 200 * time.Millisecond
	// maxHeldGreeting is more than an HTTP/2 server sends before it has heard from its client.
	maxHeldGreeting = 4 << 10
)

// expectation is what is known of a connection's protocol before its first byte.
type expectation uint8

const (
	// expectAnything lets whoever speaks first decide.
	expectAnything expectation = iota
	// expectClient does not dial until the client has spoken.
	expectClient
	// expectHTTP also parses as HTTP whatever is not TLS.
	expectHTTP
)

// sniffer is a connection's handler until its protocol is known.
type sniffer struct {
	client   *client
	expects  expectation
	timer    loop.Timer
	deadline bool
	verdict  detect.Verdict
	heard    bool
	early    *earlyStream
}

func (c *client) sniff(expects expectation) {
	s := &sniffer{client: c, expects: expects}
	c.socket.SetHandler(s)
	switch {
	case expects == expectClient:
		s.setDeadline()
	case expects == expectHTTP:
	case c.direction == report.Inbound:
		c.proxy.loop.After(&s.timer, inboundSilence, s.dialEarly)
	default:
		c.proxy.loop.After(&s.timer, outboundSilence, s.dialEarly)
	}
}

func (s *sniffer) setDeadline() {
	if s.deadline {
		return
	}
	s.deadline = true
	s.client.proxy.loop.After(&s.timer, message.HeadTimeout, func() {
		c := s.client
		if s.stop(); s.heard {
			c.Rejected(message.Opaque, failure.Failure{Reason: failure.RequestTimeout})
		} else if why := c.denial(); why.Reason != failure.None {
			c.Rejected(message.Opaque, why)
		}
		c.socket.Reset()
	})
}

// OnBytes implements loop.Handler. It consumes nothing: the next handler starts from the first byte.
func (s *sniffer) OnBytes(p []byte) int {
	s.heard, s.verdict = true, detect.Classify(p)
	switch {
	case s.verdict.Final():
		s.decide(s.verdict)
	case s.verdict != detect.Unclear || s.expects != expectAnything:
		s.setDeadline()
	case !s.deadline:
		s.client.proxy.loop.After(&s.timer, unclearWait, func() { s.decide(detect.Other) })
	}
	return 0
}

// OnEOF implements loop.Handler.
func (s *sniffer) OnEOF() {
	if !s.heard && s.expects != expectAnything {
		s.stop()
		s.client.socket.Close()
		return
	}
	s.decide(detect.Other)
}

// OnError implements loop.Handler.
func (s *sniffer) OnError(error) { s.stop() }

// OnCongestion implements loop.Handler.
func (s *sniffer) OnCongestion(bool) {}

// stop ends the timer and the early connection.
func (s *sniffer) stop() {
	s.timer.Stop()
	if early := s.early; early != nil {
		s.early = nil
		early.exchange.discard()
	}
}

func (s *sniffer) decide(verdict detect.Verdict) {
	c := s.client
	inbound := c.direction == report.Inbound
	declaredTCP := inbound && c.port.isTCP()
	switch {
	case verdict == detect.Link && inbound && c.identity == "":
		s.stop()
		c.acceptLink()
	case verdict == detect.HTTP2 && !declaredTCP:
		s.stop()
		c.serveHTTP2(h2.Standard())
	case verdict == detect.HTTP1 && !declaredTCP,
		s.expects == expectHTTP && (inbound || verdict == detect.Other):
		s.stop()
		c.serveHTTP1()
	case s.early != nil:
		s.early.commit()
	default:
		s.stop()
		c.serveTCP()
	}
}

func (s *sniffer) dialEarly() {
	c := s.client
	s.early = &earlyStream{Stream: rawtcp.New(c.socket, failure.ClientGone), sniffer: s}
	x := c.newExchange(s.early, opaqueHead(), false)
	s.early.exchange, x.tentative = x, true
	x.begin()
}

// earlyStream is the client's side of a TCP connection that was made on a guess. It becomes the
// real thing when the server greets or the client speaks something other than HTTP.
type earlyStream struct {
	*rawtcp.Stream
	sniffer  *sniffer
	exchange *exchange
	// held is an HTTP/2 server's SETTINGS, which decide nothing: its client is still to speak.
	held []byte
}

func (e *earlyStream) commit() {
	e.sniffer.early = nil
	e.sniffer.stop()
	e.exchange.tentative = false
	e.Start((*requestSide)(e.exchange))
	e.Stream.SendData(e.held, false)
	e.held = nil
}

func (e *earlyStream) SendData(p []byte, end bool) {
	if e.exchange.tentative {
		if !end && len(e.held)+len(p) <= maxHeldGreeting && (e.held != nil || h2.BeginsWithSettings(p)) {
			e.held = append(e.held, p...)
			return
		}
		e.commit()
	}
	e.Stream.SendData(p, end)
}

// Pause leaves the socket to the sniffer while the guess stands. One read is all that can follow.
func (e *earlyStream) Pause(paused bool) {
	if !e.exchange.tentative {
		e.Stream.Pause(paused)
	}
}

func (e *earlyStream) Close(why failure.Failure) {
	s := e.sniffer
	switch {
	case !e.exchange.tentative:
		e.Stream.Close(why)
	case s.early != nil:
		if s.early = nil; !s.heard {
			s.client.proxy.loop.After(&s.timer, unclearWait, func() {
				s.client.Rejected(message.Opaque, why)
				s.client.socket.Reset()
			})
		}
	}
}
