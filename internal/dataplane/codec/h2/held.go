package h2

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

// heldFailure is the reset of a byte stream on a link, waiting for the bytes before it to be passed on.
type heldFailure struct {
	why   failure.Failure
	timer loop.Timer
}

// failBehindData is fail for a failure that the other sidecar reports. The owner of a paused stream has
// bytes that it could not pass on yet, perhaps because it is still dialling, and a failure would make it drop them.
// So a paused byte stream fails when it is resumed, or after loop.ResetWait.
func (s *Stream) failBehindData(why failure.Failure) {
	if s.held != nil {
		return
	}
	if !s.paused || s.handler == nil || !s.carriesBytes() {
		s.fail(why)
		return
	}
	s.held = &heldFailure{why: why}
	s.reportHeldFailureAfter(loop.ResetWait)
}

// carriesBytes reports whether the peer's side of the stream is a TCP connection or an accepted upgrade.
func (s *Stream) carriesBytes() bool {
	if s.receiving == awaitingHead || s.remaining != message.UnknownLength {
		return false
	}
	return s.request.Version == message.Opaque || s.request.Tunnel
}

func (s *Stream) reportHeldFailureAfter(wait time.Duration) {
	why := s.held.why
	s.conn.loop.After(&s.held.timer, wait, func() { s.fail(why) })
}

func (s *Stream) dropHeldFailure() {
	if s.held != nil {
		s.held.timer.Stop()
		s.held = nil
	}
}
