package h2

import (
	"runtime"
	"testing"
	"weak"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

func TestCancelledStreamsDoNotPileUpOnAConnectionThatHasNoCredit(t *testing.T) {
	l := looptest.Start(t)
	looptest.Do(t, l, func() {
		_, socket := looptest.NewPeer(l)
		conn := Connect(socket, Standard(), Owner{})
		conn.sendWindow = 0
		for range 1000 {
			stream := conn.Open(nil)
			stream.SendHead(&message.Head{Version: message.HTTP2, Method: "POST", Scheme: "http", Target: "/"}, false)
			stream.SendData([]byte("body"), false)
			stream.Close(failure.Failure{Reason: failure.ClientGone})
		}
		if waiting := len(conn.waitingLight) + len(conn.waitingHeavy); waiting > 100 {
			t.Errorf("%d streams wait, and %d are open", waiting, conn.Streams())
		}
	})
}

// refuser answers every request at once.
type refuser struct{}

func (refuser) Rejected(message.Version, failure.Failure) {}

func (refuser) Serve(stream message.Stream, head *message.Head, _ bool) message.RequestHandler {
	why := failure.Failure{Reason: failure.NoRoute}
	message.Refuse(stream, head, why)
	stream.Close(why)
	return nil
}

// A head counts against the limit on open requests only until its stream is closed.
func TestAReplyThatWaitsForCreditDoesNotHoldItsRequestsHead(t *testing.T) {
	l := looptest.Start(t)
	var conn *Conn
	var field weak.Pointer[message.Field]
	looptest.Do(t, l, func() {
		_, socket := looptest.NewPeer(l)
		conn = Serve(socket, Standard(), refuser{}, Owner{})
		conn.peerWindow = 0
		stream := conn.add(new(Stream), 1)
		head := stream.headBuffer.NewHead(message.MaxFields)
		head.Version, head.Fields = message.HTTP2, append(head.Fields, message.Field{Name: "x"})
		field = weak.Make(&head.Fields[0])
		stream.serve(head, true)
	})
	looptest.Do(t, l, func() {}) // a later turn
	runtime.GC()
	looptest.Do(t, l, func() {
		if conn.Streams() != 1 || field.Value() != nil {
			t.Errorf("%d streams are open, and the head still has %v", conn.Streams(), field.Value())
		}
	})
}
