package h2

import (
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// SendHead implements message.Stream.
func (s *Stream) SendHead(head *message.Head, end bool) {
	if s.removed() {
		return
	}
	c := s.conn
	if c.server == nil {
		s.request = head
	} else if head.Tunnel && s.request.Tunnel {
		s.remaining = message.UnknownLength
	}
	if end {
		s.sending = endSent
	}
	c.writeBlock(s.id, c.dialect.AppendHead(c.loop.Scratch(), head), end)
}

// SendData implements message.Stream.
func (s *Stream) SendData(p []byte, end bool) {
	if s.removed() {
		return
	}
	if end && s.sending == sendingBody {
		s.sending = endQueued
	}
	if s.pending.Len() == 0 {
		written := s.writeData(p, end, s.isLight(len(p)))
		p = p[written:]
		if len(p) == 0 {
			return
		}
		s.conn.loop.Stalled(&s.stall, s)
	}
	s.pending.Append(&s.conn.loop.Buffers, p)
	s.waitForConnection()
	s.setCongested(true)
}

// writeData writes as much of p as the windows allow; last means that p ends the stream.
func (s *Stream) writeData(p []byte, last, light bool) (written int) {
	c := s.conn
	for {
		n := int(max(0, min(int64(len(p)), maxFrameSize, s.sendWindow, c.usableWindow(light))))
		if n > 0 && c.socket.Congested() {
			n = 0
		}
		var flags uint8
		if last && n == len(p) {
			flags, s.sending = flagEndStream, endSent
		} else if n == 0 {
			return written
		}
		c.writeFrame(frameData, flags, s.id, p[:n])
		s.sendWindow -= int64(n)
		c.changeSendWindow(-int64(n))
		s.sentBytes += int64(n)
		written, p = written+n, p[n:]
		if len(p) == 0 {
			return written
		}
	}
}

func (s *Stream) setCongested(congested bool) {
	if s.congested != congested && s.handler != nil {
		s.congested = congested
		s.handler.OnCongestion(congested)
	}
}

// sendPending writes about limit bytes at most. When all have gone, it sends what was to follow them.
func (s *Stream) sendPending(limit int) {
	if s.pending.Len() == 0 {
		return
	}
	l := s.conn.loop
	for s.pending.Len() > 0 {
		var n int
		if p := s.pending.Front(); limit > 0 {
			last := s.sending == endQueued && s.trailers == nil && len(p) == s.pending.Len()
			n = s.writeData(p, last, s.isLight(s.pending.Len()))
		}
		if n == 0 {
			s.waitForConnection()
			return
		}
		limit -= n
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
	if s.closedByOwner() {
		s.Close(failure.Failure{})
	}
	s.setCongested(false)
}

// SendTrailers implements message.Stream.
func (s *Stream) SendTrailers(fields []message.Field) {
	switch c := s.conn; {
	case s.removed():
	case len(fields) == 0:
		s.SendData(nil, true)
	case s.pending.Len() > 0:
		s.sending, s.trailers = endQueued, slices.Clone(fields)
	default:
		s.sending = endSent
		c.writeBlock(s.id, c.dialect.AppendTrailers(c.loop.Scratch(), fields), true)
	}
}

// SendHalfClose implements message.BackendStream.
func (s *Stream) SendHalfClose() {
	s.halfClosing = true
	if s.conn.link != nil && !s.removed() && s.pending.Len() == 0 {
		s.conn.writeFrame(frameHalfClose, 0, s.id, nil)
	}
}

// Committed implements message.BackendStream. On a link, credit means that the request was accepted.
// An application may refuse a stream at any time, so there it is a matter of how much we will keep.
func (s *Stream) Committed() bool {
	if s.conn.link != nil {
		return s.accepted
	}
	return s.sentBytes > message.ReplayBytes
}

// Close implements message.Stream.
func (s *Stream) Close(why failure.Failure) {
	s.handler, s.onRequest, s.onReply = nil, nil, nil
	switch s.ownership {
	case inUse:
		s.ownership = draining
	case failed:
		s.ownership = released
	case draining, released, recycled:
	}
	server := s.conn.server != nil
	switch {
	case s.removed():
	case s.sending == endQueued && (server || s.receiving == endReceived || s.request.Version == message.Opaque):
		if s.receiving != awaitingHead {
			s.request = nil
		} else {
			s.request = s.request.Clone()
		}
		s.conn.loop.Recycle((*dropHeadTask)(s))
		return // sendPending calls Close again when the data has gone
	case s.state() == stateClosed:
		s.conn.countServedStream()
	case s.state() == stateHalfClosedLocal && server:
		s.writeReset(failure.Failure{HasCode: true, Code: codeNone}) // RFC 9113 §8.1
	default:
		s.writeReset(why)
	}
	s.remove()
	s.recycle()
}

// writeReset tells the peer that the stream has ended early. On a link the frame carries the reason.
func (s *Stream) writeReset(why failure.Failure) {
	c := s.conn
	switch {
	case c.link != nil:
		c.writeFrame(frameFailure, 0, s.id, c.link.AppendFailure(c.loop.Scratch(), why))
	case why.HasCode:
		c.writeResetFrame(s.id, why.Code)
	case c.server == nil:
		c.writeResetFrame(s.id, codeCancel)
	default:
		c.writeResetFrame(s.id, codeInternal)
	}
}
