package loop

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
)

// TCP delivers the bytes that arrived before a reset, and then the reset. A relayed byte stream does the same:
// at each step the reset waits behind the bytes, for at most ResetWait.

// ResetWait bounds how long a reset waits for the bytes before it to be passed on.
const ResetWait = 5 * time.Second

// Reset sends what the kernel takes at once, and then a reset. The handler hears nothing more.
// A dial in progress is simply closed, since it has sent nothing.
func (s *Socket) Reset() {
	if s.phase != closed && s.onConnect == nil {
		s.encrypt()
		s.send(0)
		s.ResetIfKilled()
		if s.partner != nil {
			s.partner.breakWith(unix.ECONNRESET) // Unix sockets have no reset of their own
		}
	}
	s.release()
}

// Abort resets one end of a byte stream that has failed. If the cause is that the stream's other end
// was lost, what that end sent is delivered first. The handler hears nothing more.
func (s *Socket) Abort(why failure.Failure) {
	otherEndLost := why.Reason == failure.ClientGone || why.Reason == failure.BackendReset
	if !otherEndLost || s.phase != open || s.onConnect != nil {
		s.Reset()
		return
	}
	s.phase = resetting
	s.SetHandler(discarder{s})
	s.resetWhenSent(s.loop.now)
}

// resetWhenSent polls, because no event says that the kernel has sent all that it holds. A reset would discard the rest.
func (s *Socket) resetWhenSent(since time.Time) {
	s.encrypt()
	s.send(0)
	waited := s.loop.now.Sub(since)
	if waited >= ResetWait || s.out.err != nil || s.Queued() == 0 && s.unsentInKernel() == 0 {
		s.Reset()
		return
	}
	pause := min(waited/2+time.Millisecond, ResetWait-waited)
	s.loop.After(&s.timer, pause, func() { s.resetWhenSent(since) })
}

// unsentInKernel returns zero if the kernel does not say.
func (s *Socket) unsentInKernel() int {
	n, _ := unix.IoctlGetInt(s.fd, unix.SIOCOUTQNSD)
	return n
}

// Detector is a Handler that leaves input unconsumed until it knows which handler is to have it.
type Detector interface {
	Handler
	// OnLastInput says that a reset follows the unconsumed input. If the socket is handed over now,
	// the next handler gets that input and then the error.
	OnLastInput()
}

// failAfterInput is Fail for the error of a read.
func (s *Socket) failAfterInput(err error) {
	if detector, ok := s.handler.(Detector); ok && len(s.in.unconsumed) > 0 && s.tls == nil {
		handovers := s.handovers
		s.breakWith(err) // the kernel reports an error only once
		detector.OnLastInput()
		if s.handovers != handovers {
			return
		}
	}
	s.Fail(err)
}

// DropInputOnReset has a reset reported at once even while the socket is paused, and the unread input lost.
// It holds until the next SetHandler, and only for an accepted socket.
func (s *Socket) DropInputOnReset() { s.in.dropOnReset = true }

// noteResetWhilePaused handles a reset that has arrived behind input that the handler cannot take yet.
func (s *Socket) noteResetWhilePaused() {
	switch {
	case s.origin == dialed: // a server's reply is kept for as long as its client takes to read it
	case s.in.dropOnReset:
		s.Fail(s.pendingError())
	case !s.timer.Pending():
		s.loop.After(&s.timer, ResetWait, func() {
			if s.in.paused {
				s.Fail(s.pendingError())
			}
		})
	}
}

// ResetIfKilled makes the kernel send a reset, and not FIN, if this process dies before it has ended the output.
// Use it where only FIN marks the end of the data, so that the peer cannot take a part for the whole.
func (s *Socket) ResetIfKilled() { s.setResetOnClose(true) }

func (s *Socket) setResetOnClose(reset bool) {
	if s.out.resetOnClose == reset || s.phase == closed {
		return
	}
	s.out.resetOnClose = reset
	var linger unix.Linger
	if reset {
		linger.Onoff = 1
	}
	_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &linger) // cannot fail on an open socket
}
