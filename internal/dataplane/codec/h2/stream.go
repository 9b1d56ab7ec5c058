package h2

import (
	"errors"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

var (
	errLength        = errors.New("the body's length differs from Content-Length")
	errSelfDependent = errors.New("a stream depends on itself")
)

// Stream is one stream of a Conn.
type Stream struct {
	streamFields
	// headBuffer holds the head that the peer sends.
	headBuffer message.HeadBuffer
}

// streamFields is the part of a Stream that is zeroed whole for reuse.
type streamFields struct {
	conn *Conn
	id   uint32
	// handler is nil once the stream has failed or been closed.
	handler   message.Handler
	onRequest message.RequestHandler
	onReply   message.ReplyHandler
	request   *message.Head
	opened    time.Time

	ownership ownership
	receiving receiveState
	sending   sendState

	// remaining is what is left of the length that the peer declared.
	remaining int64
	// credit is how much more the peer may send.
	credit     int
	flow       loop.Flow
	lastCredit time.Time
	// paused is the owner's wish. creditDeferred is set while RunDeferred is in the loop's list.
	paused, creditDeferred bool

	sendWindow, sentBytes int64
	// pending is data that waits for credit. It is followed, in order, by the end or the trailers,
	// a half-close, and the reset of a stream that is draining.
	pending  loop.Queue
	stall    loop.Stall
	trailers []message.Field
	// halfClosing is set once the owner has asked for a half-close.
	halfClosing bool
	// waiting is set while the stream is in one of its connection's queues.
	waiting bool
	// congested is what the handler was last told.
	congested bool
	// accepted is set once the peer has given credit or a reply.
	accepted bool

	// held is a failure that the handler is yet to hear of.
	held *heldFailure
}

// recycleTask returns a stream to the free list.
type recycleTask Stream

func (s *recycleTask) Recycle() {
	freeList := s.conn.freeList
	s.streamFields = streamFields{}
	s.headBuffer.Clear()
	freeList.Put((*Stream)(s))
}

// dropHeadTask frees the head of a closed stream that cannot be recycled yet. Such a stream may wait
// for credit for ever, and its head no longer counts against any limit.
type dropHeadTask Stream

func (s *dropHeadTask) Recycle() { s.headBuffer.Clear() }

// recycle offers a released stream for reuse, unless a list of its connection or of the loop still holds it.
func (s *Stream) recycle() {
	switch {
	case s.ownership == recycled:
	case s.waiting || s.creditDeferred:
		s.conn.loop.Recycle((*dropHeadTask)(s))
	default:
		s.ownership = recycled
		s.conn.loop.Recycle((*recycleTask)(s))
	}
}

func (c *Conn) add(s *Stream, id uint32) *Stream {
	c.followShare()
	now := c.loop.Now()
	s.conn, s.id, s.opened, s.lastCredit, s.credit, s.sendWindow = c, id, now, now, c.initialWindow, c.peerWindow
	c.streams.add(s)
	return s
}

// recoverPanic keeps a panic in one request from ending the connection that others share.
func (s *Stream) recoverPanic() {
	if cause := recover(); cause != nil {
		s.conn.loop.ReportPanic(cause)
		s.reset(failure.Failure{Reason: failure.Internal, Progress: s.progress()})
	}
}

func (s *Stream) serve(head *message.Head, end bool) {
	defer s.recoverPanic()
	s.request, s.remaining, s.receiving = head, head.Length, afterHead(end)
	if end && head.Version == message.HTTP2 {
		head.Length = 0
	}
	handler := s.conn.server.Serve(s, head, end)
	if !s.closedByOwner() {
		s.handler, s.onRequest = handler, handler
	}
}

func (s *Stream) receiveReply(head *message.Head, err error, end bool) {
	defer s.recoverPanic()
	switch {
	case err != nil:
		s.streamError(codeProtocol, err)
		return
	case head.Interim() && end:
		s.streamError(codeProtocol, errors.New("an interim reply ends the stream"))
		return
	case head.Interim():
	case end && head.Length > 0:
		s.streamError(codeProtocol, errLength)
		return
	default:
		s.remaining, s.receiving = head.Length, afterHead(end)
		s.makeRoomFor(head.Length)
	}
	s.accepted = true // any reply shows that the request was accepted
	if s.handler != nil {
		s.onReply.OnHead(head, end)
	}
}

func (s *Stream) receiveData(data []byte, frameBytes int, end bool) {
	defer s.recoverPanic()
	s.useCredit(frameBytes)
	switch {
	case s.receiving == awaitingHead:
		s.streamError(codeProtocol, errors.New("DATA before a head"))
	case s.receiving == endReceived:
		s.streamError(codeStreamClosed, errors.New("DATA after the end"))
	case s.credit < -s.conn.overdraft:
		s.streamError(codeFlowControl, errors.New("DATA beyond the window"))
	case !s.fitsLength(len(data), end):
		s.streamError(codeProtocol, errLength)
	default:
		if s.remaining != message.UnknownLength {
			s.remaining -= int64(len(data))
		}
		if end {
			s.receiving = endReceived
			s.updateSurplus()
		}
		s.considerCredit()
		if s.handler != nil && (end || len(data) > 0) {
			s.handler.OnData(data, end)
		}
	}
}

// fitsLength reports whether n more bytes, which are the last if end is set, agree with the declared length.
func (s *Stream) fitsLength(n int, end bool) bool {
	return s.remaining == message.UnknownLength || s.remaining == int64(n) || s.remaining > int64(n) && !end
}

func (s *Stream) receiveTrailers(fields []message.Field, err error, end bool) {
	defer s.recoverPanic()
	switch {
	case s.receiving == endReceived:
		s.streamError(codeStreamClosed, errors.New("HEADERS after the end"))
	case err != nil:
		s.streamError(codeProtocol, err)
	case !end:
		s.streamError(codeProtocol, errors.New("trailers do not end the stream"))
	case !s.fitsLength(0, true):
		s.streamError(codeProtocol, errLength)
	default:
		s.receiving = endReceived
		s.updateSurplus()
		if s.handler != nil {
			s.handler.OnTrailers(fields)
		}
	}
}

// Pause implements message.Stream.
func (s *Stream) Pause(paused bool) {
	s.paused = paused
	if s.held != nil && !paused {
		s.reportHeldFailureAfter(0)
	}
	s.considerCredit()
}

func (s *Stream) progress() failure.Progress {
	if s.receiving != awaitingHead && s.conn.server == nil {
		return failure.ReplyBegun
	}
	return failure.Sent
}

// streamError ends a stream on which the peer broke the protocol.
func (s *Stream) streamError(code uint32, err error) {
	why := failure.Failure{Reason: s.conn.peerFault(), Progress: s.progress(), Detail: err.Error(), Oversize: errors.Is(err, message.ErrHeadTooLarge)}
	s.conn.writeResetFrame(s.id, code)
	s.fail(why)
}

// reset ends a stream for a reason of our own, and tells both the peer and the handler.
func (s *Stream) reset(why failure.Failure) {
	if !s.removed() {
		s.writeReset(why)
	}
	s.fail(why)
}

// Evict implements loop.Evictable.
func (s *Stream) Evict() {
	s.reset(failure.Failure{Reason: failure.Overloaded, Progress: s.progress(), Detail: loop.ErrEvicted.Error()})
}

// fail removes the stream and tells the handler why. It sends nothing.
func (s *Stream) fail(why failure.Failure) {
	handler := s.handler
	s.remove()
	if handler != nil {
		defer s.recoverPanic()
		handler.OnFailure(why)
	}
}

// remove takes the stream out of its connection, and frees what it holds there.
func (s *Stream) remove() {
	if s.removed() {
		return
	}
	c := s.conn
	if s.ownership == draining {
		s.ownership = released
	} else {
		s.ownership = failed
	}
	s.handler, s.request = nil, nil
	s.dropHeldFailure()
	s.pending.Clear(&c.loop.Buffers)
	c.loop.Unstalled(&s.stall)
	c.loop.EndFlow(&s.flow)
	c.streams.remove(s)
	c.closeIfFinished()
}
