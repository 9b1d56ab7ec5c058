package loop

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// highWater is the amount of output, queued within one turn, that counts as congestion.
	highWater = 512 << 10
	// lingerTime bounds the wait for a peer to stop sending, after our last byte.
	lingerTime = 5 * time.Second
)

// ErrEvicted is the error of a socket that was closed to stay within the budget.
var ErrEvicted = errors.New("the peer had stalled and the budget for buffered bytes ran out")

// Handler receives a socket's events. No Socket method calls it: only the loop does.
type Handler interface {
	// OnBytes is offered input, and returns how much of it was consumed. The rest is offered again at
	// once or, if none was consumed, together with the next input. p is valid only during the call.
	OnBytes(p []byte) int
	// OnEOF follows the last input. The socket can still be written to.
	OnEOF()
	// OnError reports that the socket has failed and is closed.
	OnError(err error)
	// OnCongestion reports that the peer has stopped taking output, or has caught up.
	OnCongestion(congested bool)
}

// Socket is a stream socket. Writing never blocks or fails: output is queued until the turn's end.
type Socket struct {
	// OnClose, if set, is called when the descriptor is released.
	OnClose func()

	loop    *Loop
	fd      int
	handler Handler
	// handovers counts the changes of handler.
	handovers int
	// partner is the other end of a Pair.
	partner           *Socket
	tls               *tlsLayer
	onConnect         func(error)
	timer             Timer
	stall, inputStall Stall

	unconsumed []byte
	out        Queue
	sent       uint64
	writeErr   error
	kernel     kernelUse
	buffer     receiveBuffer

	dialed, scheduled, dirty bool
	// What epoll has said.
	readable, hungUp, broken, urgent bool
	// The reading side.
	paused, reoffer, eof, eofReported bool
	// ackDelayed is set on an accepted socket until its first input.
	ackDelayed bool
	// The writing side.
	blocked, congestionReported, shutWanted, shut bool
	closing, lingering, closed                    bool
}

func (l *Loop) adopt(fd int, dialed bool) (*Socket, error) {
	s := &Socket{loop: l, fd: fd, dialed: dialed}
	if err := l.register(fd, s, unix.EPOLLIN|unix.EPOLLPRI|unix.EPOLLOUT|unix.EPOLLRDHUP); err != nil {
		closeNow(fd)
		return nil, err
	}
	l.sockets++
	return s, nil
}

// Loop returns the socket's loop.
func (s *Socket) Loop() *Loop { return s.loop }

// Descriptor returns the file descriptor, for reading options.
func (s *Socket) Descriptor() int { return s.fd }

// SetHandler hands the socket over. The new handler is offered the input that is not yet consumed.
func (s *Socket) SetHandler(h Handler) {
	s.handler = h
	s.handovers++
	s.paused, s.eofReported = false, false
	s.resume()
}

// Pause stops or resumes input.
func (s *Socket) Pause(paused bool) {
	if s.paused != paused {
		if s.paused = paused; !paused {
			s.resume()
		}
	}
}

func (s *Socket) resume() {
	s.reoffer = len(s.unconsumed) > 0
	if s.reoffer || s.readable || s.eof || s.broken {
		s.schedule()
	}
}

func (s *Socket) schedule() {
	if !s.scheduled {
		s.scheduled = true
		s.loop.ready = append(s.loop.ready, s)
	}
}

func (s *Socket) markDirty() {
	if !s.dirty {
		s.dirty = true
		s.loop.dirty = append(s.loop.dirty, s)
	}
}

func (s *Socket) notice(events uint32) {
	if events&unix.EPOLLOUT != 0 && s.blocked {
		s.blocked = false
		s.markDirty()
	}
	const ending = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR
	s.hungUp = s.hungUp || events&ending != 0
	s.broken = s.broken || events&unix.EPOLLERR != 0
	s.urgent = s.urgent || events&unix.EPOLLPRI != 0
	if events&(unix.EPOLLIN|ending) != 0 {
		s.readable = true
		s.schedule()
	} else if s.onConnect != nil {
		s.schedule()
	}
}

// Write queues a copy of p.
func (s *Socket) Write(p []byte) {
	switch {
	case s.closed || s.shutWanted || s.writeErr != nil:
		return
	case s.tls != nil:
		s.tls.plain.appendLarge(&s.loop.Buffers, p)
	default:
		s.out.Append(&s.loop.Buffers, p)
	}
	s.markDirty()
}

// Queued returns the number of bytes that the kernel has not yet taken.
func (s *Socket) Queued() int {
	if s.tls != nil {
		return s.out.Len() + s.tls.plain.Len()
	}
	return s.out.Len()
}

// Congested reports whether writers should wait. If so, OnCongestion(false) will follow.
func (s *Socket) Congested() bool {
	if s.Queued() >= highWater {
		s.congestionReported = true
	}
	return s.congestionReported
}

// HungUp reports whether the peer has closed or reset the connection, which the handler may be yet to hear.
func (s *Socket) HungUp() bool { return s.hungUp }

// Blocked reports whether the kernel's buffer is full.
func (s *Socket) Blocked() bool { return s.blocked }

// CloseWrite sends FIN after the queued output.
func (s *Socket) CloseWrite() {
	s.shutWanted = true
	s.markDirty()
}

// Close releases the socket once the queued output is written. The handler hears nothing more.
func (s *Socket) Close() {
	if s.onConnect != nil {
		s.release()
		return
	}
	s.closing = true
	s.SetHandler(discarder{s})
	s.CloseWrite()
}

// Linger is Close for a peer that may still be sending. It reads on for a while, because closing
// with input unread sends a reset that can overtake our last output (RFC 9112 §9.6).
func (s *Socket) Linger() {
	s.lingering = true
	s.Close()
}

// Reset sends what the kernel takes at once, and then a reset. The handler hears nothing more.
// A dial is only closed: it has sent nothing that could be taken for complete.
func (s *Socket) Reset() {
	if !s.closed && s.onConnect == nil {
		s.encrypt()
		s.send(0)
		_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // else a FIN
		if s.partner != nil {
			s.partner.breakWith(unix.ECONNRESET) // Unix sockets have no reset of their own
		}
	}
	s.release()
}

// DropOutput forgets what is queued. Only Reset may follow.
func (s *Socket) DropOutput() {
	s.out.Clear(&s.loop.Buffers)
	if s.tls != nil {
		s.tls.plain.Clear(&s.loop.Buffers)
	}
}

// breakWith ends the writing side. The peer may have replied before it hung up, so err waits behind the input.
func (s *Socket) breakWith(err error) {
	if s.writeErr == nil {
		s.writeErr = err
	}
	s.out.Clear(&s.loop.Buffers)
	s.readable, s.hungUp, s.broken = true, true, true
	s.schedule()
}

// Evict implements Evictable.
func (s *Socket) Evict() { s.Fail(ErrEvicted) }

// Fail resets the connection and reports err as if it were the kernel's. Unlike the other methods,
// it calls the handler.
func (s *Socket) Fail(err error) {
	if s.closed {
		return
	}
	onConnect := s.onConnect
	s.Reset()
	if onConnect != nil {
		onConnect(err)
	} else if s.handler != nil {
		s.handler.OnError(err)
	}
}

func (s *Socket) release() {
	if s.closed {
		return
	}
	l := s.loop
	s.closed, s.onConnect = true, nil
	s.timer.Stop()
	l.Unstalled(&s.stall)
	s.keep(nil)
	s.DropOutput()
	if s.stopStreaming(); s.buffer == wide {
		l.kernel.wideBuffers--
	}
	l.unregister(s.fd)
	l.sockets--
	if s.OnClose != nil {
		s.OnClose()
	}
}

func (s *Socket) flush() {
	s.dirty = false
	if s.closed || s.onConnect != nil {
		return
	}
	s.encrypt()
	var flags uintptr
	if s.shutWanted && s.writeErr == nil {
		flags = unix.MSG_MORE // so that the FIN shares the last segment
	}
	progressed := s.send(flags)
	if s.weigh(); s.out.Len() > 0 {
		if progressed || s.stall.place == nil {
			s.loop.Stalled(&s.stall, s)
		}
		s.congestionReported = true
		s.handler.OnCongestion(true)
		return
	}
	s.loop.Unstalled(&s.stall)
	if s.closing && (!s.lingering || s.eof || s.writeErr != nil) {
		s.release()
		return
	}
	if s.shutWanted && !s.shut {
		s.shut = true
		shutdownNow(s.fd)
	}
	if s.lingering && !s.timer.Pending() {
		s.loop.After(&s.timer, lingerTime, s.release)
	}
	if s.congestionReported {
		s.congestionReported = false
		s.handler.OnCongestion(false)
	}
}

// send writes until the queue is empty or the kernel is full.
func (s *Socket) send(flags uintptr) (progressed bool) {
	for s.out.Len() > 0 && !s.blocked {
		n, offered, errno := sendNow(s.fd, &s.out, flags)
		switch errno {
		case 0:
			s.out.Discard(&s.loop.Buffers, n)
			s.sent += uint64(n)
			s.blocked, progressed = n < offered, true
		case unix.EAGAIN:
			s.blocked = true
		case unix.EINTR:
		default:
			s.breakWith(errno)
		}
	}
	return progressed
}

// discarder is the handler of a closing socket.
type discarder struct{ socket *Socket }

func (discarder) OnBytes(p []byte) int { return len(p) }
func (d discarder) OnEOF()             { d.socket.markDirty() }
func (discarder) OnError(error)        {}
func (discarder) OnCongestion(bool)    {}
