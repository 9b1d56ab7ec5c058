package downstream

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/detect"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

// unclearWait is how long bytes that could be of either HTTP or another protocol wait for more.
const unclearWait = 200 * time.Millisecond

// Expectation is what is known of a connection's protocol before its first byte.
type Expectation uint8

// The expectations.
const (
	// ExpectAnything lets whoever speaks first decide, the client or the backend.
	ExpectAnything Expectation = iota
	// ExpectClient dials no backend until the client has spoken.
	ExpectClient
	// ExpectHTTP is ExpectClient on a port that is declared as HTTP.
	ExpectHTTP
	// ExpectMixed is ExpectAnything on a port where nothing that could be a request may pass unparsed.
	ExpectMixed
)

func (e Expectation) letsBackendSpeakFirst() bool { return e == ExpectAnything || e == ExpectMixed }

// sniffer is a connection's handler until its protocol is known.
type sniffer struct {
	conn    *Conn
	expects Expectation
	timer   loop.Timer
	// hasDeadline is set once the timer is the limit for a request's head, which nothing postpones.
	hasDeadline bool
	heard       bool
	speculation *speculation
}

// Sniff reads until it can tell the protocol, and then calls the owner's OnDetected. If the expectation allows,
// a backend is dialled once the client has been silent for the given time, in case it is the backend that speaks first.
func (c *Conn) Sniff(expects Expectation, silence time.Duration) {
	s := &sniffer{conn: c, expects: expects}
	c.sniffer = s
	c.Socket.SetHandler(s)
	switch expects {
	case ExpectAnything, ExpectMixed:
		c.factory.Loop.After(&s.timer, silence, s.speculate)
	case ExpectClient:
		s.setDeadline()
	case ExpectHTTP:
	}
}

// StopSniffing ends Sniff, if it is under way, and hangs up on a backend that it has dialled.
func (c *Conn) StopSniffing() {
	s := c.sniffer
	if s == nil {
		return
	}
	c.sniffer = nil
	s.timer.Stop()
	if guess := s.speculation; guess != nil {
		s.speculation = nil
		guess.exchange.Discard()
	}
}

func (s *sniffer) setDeadline() {
	if !s.hasDeadline {
		s.hasDeadline = true
		s.conn.factory.Loop.After(&s.timer, message.HeadTimeout, s.onDeadline)
	}
}

func (s *sniffer) onDeadline() {
	c := s.conn
	c.StopSniffing()
	why := failure.Failure{Reason: failure.RequestTimeout}
	if !s.heard {
		why = c.owner.OnSilent()
	}
	if why.Reason != failure.None {
		c.recordRejection(message.Opaque, why)
	}
	c.Socket.Reset()
}

// OnBytes implements loop.Handler. It consumes nothing but a PROXY header: the next handler starts from the first byte.
func (s *sniffer) OnBytes(p []byte) int {
	s.heard = true
	if (s.expects == ExpectHTTP || s.expects == ExpectMixed) && !s.conn.proxied {
		length, partial := detect.ProxyHeader(p)
		if partial {
			s.setDeadline()
			return 0
		}
		if length > 0 {
			s.conn.proxied = true
			return s.conn.owner.OnProxyHeader(p[:length])
		}
	}
	classify := detect.Classify
	if s.expects == ExpectMixed {
		classify = detect.ClassifyMixed
	}
	switch verdict := classify(p); {
	case verdict.Final():
		s.decide(verdict)
	case verdict != detect.Unclear || s.expects != ExpectAnything:
		s.setDeadline()
	case !s.hasDeadline:
		s.conn.factory.Loop.After(&s.timer, unclearWait, func() { s.decide(detect.Other) })
	}
	return 0
}

// OnEOF implements loop.Handler.
func (s *sniffer) OnEOF() {
	if !s.heard && !s.expects.letsBackendSpeakFirst() {
		s.conn.StopSniffing()
		s.conn.Socket.Close()
		return
	}
	s.decide(detect.Other)
}

// OnLastInput implements loop.Detector.
func (s *sniffer) OnLastInput() { s.decide(detect.Other) }

// OnError implements loop.Handler.
func (s *sniffer) OnError(error) { s.conn.StopSniffing() }

// OnCongestion implements loop.Handler.
func (s *sniffer) OnCongestion(bool) {}

func (s *sniffer) decide(verdict detect.Verdict) { s.conn.owner.OnDetected(verdict, s.expects) }
