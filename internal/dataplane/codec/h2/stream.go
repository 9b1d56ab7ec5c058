package h2

import (
	"errors"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

const (
	// maxStreamWindow carries about 1 GB/s over a round trip of 1 ms.
	maxStreamWindow = 1 << 20
	// A window that is half used up within growWithin is what limits the stream, and grows by growFactor.
	growWithin = 100 * time.Millisecond
	growFactor = 4
)

var errLength = errors.New("the body's length differs from Content-Length")

// Stream is one stream of a Conn.
type Stream struct {
	conn *Conn
	id   uint32
	// handler is nil once the stream has failed or been closed.
	handler   message.Handler
	onRequest message.RequestHandler
	onReply   message.ReplyHandler
	request   *message.Head
	opened    time.Time

	// Receiving.
	remaining              int64
	window, owed           int
	lastCredit             time.Time
	gotHead, gotEnd        bool
	paused, creditDeferred bool

	// Sending. What follows pending is, in order: the end or the trailers, a half-close, the farewell.
	sendWindow, sentBytes int64
	pending               loop.Queue
	stall                 loop.Stall
	trailers              []message.Field
	ending, sentEnd       bool
	halfClosing, closing  bool
	waiting, congested    bool
	credited              bool

	forgotten, spent bool
	// headBuffer holds the head that the peer sends.
	headBuffer message.HeadBuffer
}

// spentStream is a stream that is reused once the calls that led to its end have returned.
type spentStream Stream

func (s *spentStream) RunDeferred() {
	freeList := s.conn.freeList
	*s = spentStream{}
	freeList.Put((*Stream)(s))
}

// lingeringStream is a closed stream that waits for credit, perhaps for ever. It lets go of its head,
// which no longer counts against any limit.
type lingeringStream Stream

func (s *lingeringStream) RunDeferred() { s.headBuffer = message.HeadBuffer{} }

// recycle offers a closed and forgotten stream for reuse, if its connection and the loop have let go of it.
func (s *Stream) recycle() {
	switch {
	case s.spent:
	case s.waiting || s.creditDeferred:
		s.conn.loop.Defer((*lingeringStream)(s))
	default:
		s.spent = true
		s.conn.loop.Defer((*spentStream)(s))
	}
}

func (c *Conn) add(s *Stream, id uint32) *Stream {
	now := c.loop.Now()
	s.conn, s.id, s.opened, s.lastCredit, s.window, s.sendWindow = c, id, now, now, firstWindow, c.peerWindow
	c.streams[id] = s
	return s
}

// contain keeps a panic in one request from ending the connection that others share.
func (s *Stream) contain() {
	if cause := recover(); cause != nil {
		s.conn.loop.ReportPanic(cause)
		s.cut(failure.Failure{Reason: failure.Internal, Progress: s.progress()})
	}
}

func (s *Stream) serve(head *message.Head, end bool) {
	defer s.contain()
	s.request, s.remaining, s.gotHead, s.gotEnd = head, head.Length, true, end
	if end && head.Version == message.HTTP2 {
		head.Length = 0
	}
	if handler := s.conn.server.Serve(s, head, end); !s.closing {
		s.handler, s.onRequest = handler, handler
	}
}

func (s *Stream) receiveReply(head *message.Head, err error, end bool) {
	defer s.contain()
	switch {
	case err != nil:
		s.breach(codeProtocol, err)
		return
	case head.Interim() && end:
		s.breach(codeProtocol, errors.New("an interim reply ends the stream"))
		return
	case head.Interim():
	case end && head.Length > 0:
		s.breach(codeProtocol, errLength)
		return
	default:
		s.remaining, s.gotHead, s.gotEnd = head.Length, true, end
		s.makeRoomFor(head.Length)
	}
	s.credited = true // any reply shows that the request was accepted
	if s.handler != nil {
		s.onReply.OnHead(head, end)
	}
}

func (s *Stream) receiveData(data []byte, frameBytes int, end bool) {
	defer s.contain()
	switch s.owed += frameBytes; {
	case !s.gotHead:
		s.breach(codeProtocol, errors.New("DATA before a head"))
	case s.gotEnd:
		s.breach(codeStreamClosed, errors.New("DATA after the end"))
	case s.owed > s.window:
		s.breach(codeFlowControl, errors.New("DATA beyond the window"))
	case !s.count(len(data), end):
		s.breach(codeProtocol, errLength)
	default:
		s.gotEnd = end
		s.considerCredit()
		if s.handler != nil && (end || len(data) > 0) {
			s.handler.OnData(data, end)
		}
	}
}

// count reports whether n more bytes fit the length that was declared.
func (s *Stream) count(n int, end bool) bool {
	if s.remaining == message.UnknownLength {
		return true
	}
	s.remaining -= int64(n)
	return s.remaining == 0 || s.remaining > 0 && !end
}

func (s *Stream) receiveTrailers(fields []message.Field, err error, end bool) {
	defer s.contain()
	switch {
	case s.gotEnd:
		s.breach(codeStreamClosed, errors.New("HEADERS after the end"))
	case err != nil:
		s.breach(codeProtocol, err)
	case !end:
		s.breach(codeProtocol, errors.New("trailers do not end the stream"))
	case !s.count(0, true):
		s.breach(codeProtocol, errLength)
	default:
		if s.gotEnd = true; s.handler != nil {
			s.handler.OnTrailers(fields)
		}
	}
}

// Pause implements message.Stream.
func (s *Stream) Pause(paused bool) {
	s.paused = paused
	s.considerCredit()
}

func (s *Stream) wantsCredit() bool {
	return s.owed >= s.window/2 && !s.paused && !s.gotEnd && !s.closing && !s.forgotten
}

func (s *Stream) considerCredit() {
	if s.wantsCredit() && !s.creditDeferred {
		s.creditDeferred = true
		s.conn.loop.Defer(s)
	}
}

// RunDeferred gives credit, now that it is known whether the bytes could be passed on.
func (s *Stream) RunDeferred() {
	if s.creditDeferred = false; !s.wantsCredit() {
		return
	}
	l := s.conn.loop
	growth := min(s.window*growFactor, maxStreamWindow) - s.window
	if l.Now().Sub(s.lastCredit) > growWithin || !l.Buffers.Reserve(growth) {
		growth = 0
	}
	s.conn.writeNumber(frameWindowUpdate, s.id, uint32(s.owed+growth))
	s.window, s.owed, s.lastCredit = s.window+growth, 0, l.Now()
}

// makeRoomFor widens the window for a long reply at once, which saves the round trips of growing to it.
func (s *Stream) makeRoomFor(length int64) {
	if growth := int(min(length, maxStreamWindow)) - s.window; growth > 0 && !s.paused && s.conn.loop.Buffers.Reserve(growth) {
		s.window += growth
		s.conn.writeNumber(frameWindowUpdate, s.id, uint32(growth))
	}
}

func (s *Stream) progress() failure.Progress {
	if s.gotHead && s.conn.server == nil {
		return failure.ReplyBegun
	}
	return failure.Sent
}

// breach ends a stream on which the peer broke the protocol.
func (s *Stream) breach(code uint32, err error) {
	why := failure.Failure{Reason: s.conn.peerFault(), Progress: s.progress(), Detail: err.Error(), Oversize: errors.Is(err, message.ErrHeadTooLarge)}
	s.conn.writeNumber(frameReset, s.id, code)
	s.fail(why)
}

// cut ends a stream for a reason of our own, and tells both the peer and the handler.
func (s *Stream) cut(why failure.Failure) {
	if !s.forgotten {
		s.writeFarewell(why)
	}
	s.fail(why)
}

// Evict implements loop.Evictable.
func (s *Stream) Evict() {
	s.cut(failure.Failure{Reason: failure.Overloaded, Progress: s.progress(), Detail: loop.ErrEvicted.Error()})
}

func (s *Stream) fail(why failure.Failure) {
	handler := s.handler
	s.forget()
	if handler != nil {
		defer s.contain()
		handler.OnFailure(why)
	}
}

func (s *Stream) forget() {
	if s.forgotten {
		return
	}
	c := s.conn
	s.forgotten, s.handler, s.request = true, nil, nil
	s.pending.Clear(&c.loop.Buffers)
	c.loop.Unstalled(&s.stall)
	c.loop.Buffers.Release(s.window - firstWindow)
	delete(c.streams, s.id)
	c.closeIfFinished()
}
