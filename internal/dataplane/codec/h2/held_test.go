package h2

import (
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

// failures is a handler that keeps what it is told of them.
type failures struct {
	message.Handler
	heard []failure.Reason
}

func (f *failures) OnFailure(why failure.Failure) { f.heard = append(f.heard, why.Reason) }

func TestAHeldFailureOutlastsItsLink(t *testing.T) {
	t.Parallel()
	l := looptest.Start(t)
	handler := &failures{}
	var s *Stream
	looptest.Do(t, l, func() {
		_, socket := looptest.NewPeer(l)
		c := Connect(socket, asLink{Standard()}, Owner{})
		s = c.Open(nil).(*Stream)
		s.handler, s.request = handler, &message.Head{Version: message.Opaque}
		s.receiving, s.remaining = receivingBody, message.UnknownLength
		s.Pause(true)
		s.failBehindData(failure.Failure{Reason: failure.ClientGone})
		c.OnEOF()
		if len(handler.heard) > 0 {
			t.Errorf("the stream failed with %v while it was paused", handler.heard)
		}
		s.SendData([]byte("late"), false)
		s.Pause(false)
	})
	await(t, l, "the stream has failed", func() bool { return len(handler.heard) > 0 })
	looptest.Do(t, l, func() {
		if len(handler.heard) != 1 || handler.heard[0] != failure.ClientGone {
			t.Errorf("the handler heard %v, want the held failure alone", handler.heard)
		}
		s.Close(failure.Failure{})
	})
	looptest.AwaitNothingHeld(t, l)
}
