package h2

import (
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// SendHead implements message.Stream.
func (s *Stream) SendHead(head *message.Head, end bool) {
	if s.forgotten {
		return
	}
	c := s.conn
	if c.server == nil {
		s.request = head
	} else if head.Tunnel && s.request.Tunnel {
		s.remaining = message.UnknownLength
	}
	s.ending, s.sentEnd = end, end
	c.writeBlock(s.id, c.dialect.AppendHead(c.loop.Scratch(), head), end)
}

// SendData implements message.Stream.
func (s *Stream) SendData(p []byte, end bool) {
	if s.forgotten {
		return
	}
	s.ending = end
	if s.pending.Len() == 0 {
		if p = p[s.writeData(p, end):]; len(p) == 0 {
			return
		}
		s.conn.loop.Stalled(&s.stall, s)
	}
	s.pending.Append(&s.conn.loop.Buffers, p)
	s.waitForConnection()
	s.setCongested(true)
}

// writeData writes as much of p as the windows allow; last means that p ends the stream.
func (s *Stream) writeData(p []byte, last bool) (written int) {
	c := s.conn
	for {
		n := int(max(0, min(int64(len(p)), maxFrameSize, s.sendWindow, c.sendWindow)))
		if n > 0 && c.socket.Congested() {
			n = 0
		}
		var flags uint8
		if last && n == len(p) {
			flags, s.sentEnd = flagEndStream, true
		} else if n == 0 {
			return written
		}
		c.writeFrame(frameData, flags, s.id, p[:n])
		s.sendWindow -= int64(n)
		c.sendWindow -= int64(n)
		s.sentBytes += int64(n)
		if written, p = written+n, p[n:]; len(p) == 0 {
			return written
		}
	}
}

func (s *Stream) waitForConnection() {
	if s.pending.Len() > 0 && s.sendWindow > 0 && !s.waiting {
		c := s.conn
		if len(c.waiting) > 2*len(c.streams) {
			// Streams that end while they wait stay in line, which a peer that gives no credit never moves.
			c.waiting = slices.DeleteFunc(c.waiting, func(other *Stream) bool { return other.forgotten })
		}
		s.waiting, c.waiting = true, append(c.waiting, s)
	}
}

func (s *Stream) setCongested(congested bool) {
	if s.congested != congested && s.handler != nil {
		s.congested = congested
		s.handler.OnCongestion(congested)
	}
}

func (s *Stream) sendPending() {
	if s.pending.Len() == 0 {
		return
	}
	l := s.conn.loop
	for s.pending.Len() > 0 {
		p := s.pending.Front()
		n := s.writeData(p, s.ending && s.trailers == nil && len(p) == s.pending.Len())
		if n == 0 {
			s.waitForConnection()
			return
		}
		s.pending.Discard(&l.Buffers, n)
		l.Stalled(&s.stall, s)
	}
	l.Unstalled(&s.stall)
	if s.trailers != nil {
		s.SendTrailers(s.trailers)
	}
	if s.halfClosing {
		s.SendHalfClose()
	}
	if s.closing {
		s.Close(failure.Failure{})
	}
	s.setCongested(false)
}

// SendTrailers implements message.Stream.
func (s *Stream) SendTrailers(fields []message.Field) {
	switch c := s.conn; {
	case s.forgotten:
	case len(fields) == 0:
		s.SendData(nil, true)
	case s.pending.Len() > 0:
		s.ending, s.trailers = true, slices.Clone(fields)
	default:
		s.ending, s.sentEnd = true, true
		c.writeBlock(s.id, c.dialect.AppendTrailers(c.loop.Scratch(), fields), true)
	}
}

// SendHalfClose implements message.BackendStream.
func (s *Stream) SendHalfClose() {
	if s.halfClosing = true; s.conn.link != nil && !s.forgotten && s.pending.Len() == 0 {
		s.conn.writeFrame(frameHalfClose, 0, s.id, nil)
	}
}

// Committed implements message.BackendStream. On a link, credit means that the request was accepted.
// An application may refuse a stream at any time, so there it is a matter of how much we will keep.
func (s *Stream) Committed() bool {
	if s.conn.link != nil {
		return s.credited
	}
	return s.sentBytes > message.ReplayBytes
}

// Close implements message.Stream.
func (s *Stream) Close(why failure.Failure) {
	s.handler, s.onRequest, s.onReply, s.closing = nil, nil, nil, true
	server := s.conn.server != nil
	switch {
	case s.forgotten:
	case s.ending && !s.sentEnd && (server || s.gotEnd || s.request.Version == message.Opaque):
		if s.gotHead {
			s.request = nil
		} else {
			s.request = s.request.Clone()
		}
		s.conn.loop.Defer((*lingeringStream)(s))
		return // sendPending comes back here
	case s.sentEnd && s.gotEnd:
		s.conn.servedStream()
	case s.sentEnd && server:
		s.writeFarewell(failure.Failure{HasCode: true, Code: codeNone}) // RFC 9113 §8.1
	default:
		s.writeFarewell(why)
	}
	s.forget()
	s.recycle()
}

func (s *Stream) writeFarewell(why failure.Failure) {
	c := s.conn
	switch {
	case c.link != nil:
		c.writeFrame(frameFailure, 0, s.id, c.link.AppendFailure(c.loop.Scratch(), why))
	case why.HasCode:
		c.writeNumber(frameReset, s.id, why.Code)
	case c.server == nil:
		c.writeNumber(frameReset, s.id, codeCancel)
	default:
		c.writeNumber(frameReset, s.id, codeInternal)
	}
}
