package loop

import (
	"errors"

	"golang.org/x/sys/unix"
)

const (
	// One read is what a stalled connection makes us hold, so reads are large only while less than a
	// roomyShare of the budget is in use. A link's always are: its streams have flow control of their own.
	smallRead  = 64 << 10
	largeRead  = 256 << 10
	roomyShare = 8
	// maxUnconsumed is more than any handler needs to see at once.
	maxUnconsumed = 128 << 10
	// worthEvicting is the unconsumed input, such as most of a large head, that puts a socket in line for eviction.
	worthEvicting = 4 << 10
)

var errUnconsumed = errors.New("too much input without a complete message")

func (s *Socket) service() {
	s.scheduled = false
	if s.onConnect != nil {
		s.connected()
	}
	if s.closed || s.handler == nil {
		return
	}
	if s.paused {
		s.weigh()
		// A server's last words are worth waiting to read; those of a client that has gone are not.
		if s.broken && !s.dialed {
			s.Fail(s.pendingError())
		}
		return
	}
	if s.reoffer {
		s.reoffer = false
		s.offer(s.unconsumed)
	} else if s.readable && !s.eof {
		s.read()
	}
	switch s.weigh(); {
	case s.closed || s.paused:
	case s.reoffer || s.readable && !s.eof:
		s.schedule()
	case s.eof && !s.eofReported:
		s.eofReported = true
		s.handler.OnEOF()
		if s.broken {
			s.schedule()
		}
	case s.eof && s.broken:
		s.Fail(s.pendingError())
	}
}

func (s *Socket) read() {
	if len(s.unconsumed) > maxUnconsumed {
		s.Fail(errUnconsumed)
		return
	}
	buffer := s.loop.input
	kept := copy(buffer, s.unconsumed)
	var n int
	var err error
	if s.tls != nil {
		n, err = s.decrypt(buffer[kept:])
	} else {
		n, err = s.receive(buffer[kept : kept+s.loop.readSize()])
	}
	if n > 0 {
		s.offer(buffer[:kept+n])
		s.stopDelayingAcks()
	}
	if err != nil {
		s.Fail(err)
	}
}

// WillReply says that the input being offered is a whole request, whose acknowledgement can wait for the reply.
func (s *Socket) WillReply() { s.ackDelayed = false }

// stopDelayingAcks restores what a new connection usually does: a client with Nagle's algorithm
// may be holding the rest of its message until the first part is acknowledged.
func (s *Socket) stopDelayingAcks() {
	if s.ackDelayed && !s.closed {
		s.ackDelayed = false
		_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) // else it comes 40 ms later
	}
}

func (l *Loop) readSize() int {
	if l.budgetUsed() < l.Buffers.budget/roomyShare {
		return largeRead
	}
	return smallRead
}

func (s *Socket) receive(p []byte) (int, error) {
	n, errno := receiveNow(s.fd, p)
	switch {
	case errno == unix.EAGAIN:
		s.readable = false
		return 0, nil
	case errno == unix.EINTR:
		return 0, nil
	case errno != 0:
		return 0, errno
	case n > 0:
		// A short read emptied the kernel's buffer; only an end that is already there raises no new event.
		// After an urgent byte that no longer holds, since a read stops short there.
		s.readable = n == len(p) || s.hungUp || s.urgent
		s.noteRead(n)
		return n, nil
	case s.writeErr != nil && !errors.Is(s.writeErr, unix.EPIPE):
		// A write took the error that this read would have had. Only EPIPE means that a FIN came first.
		return 0, s.writeErr
	default:
		s.eof = true
		return 0, nil
	}
}

func (s *Socket) offer(p []byte) {
	for len(p) > 0 && !s.paused && !s.closed {
		handovers := s.handovers
		n := s.handler.OnBytes(p)
		if p = p[n:]; n == 0 && handovers == s.handovers {
			break
		}
	}
	if !s.closed {
		s.reoffer = false
		s.keep(p)
	}
}

func (s *Socket) keep(p []byte) {
	before := cap(s.unconsumed)
	if len(p) == 0 {
		s.unconsumed = nil
	} else {
		s.unconsumed = append(s.unconsumed[:0], p...)
	}
	s.loop.Buffers.Charge(cap(s.unconsumed) - before)
	if len(p) > worthEvicting {
		s.loop.Stalled(&s.inputStall, s)
	} else {
		s.loop.Unstalled(&s.inputStall)
	}
}

func (s *Socket) pendingError() error {
	if s.writeErr != nil {
		return s.writeErr
	}
	if code, err := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_ERROR); err == nil && code != 0 {
		return unix.Errno(code)
	}
	return unix.ECONNRESET
}
