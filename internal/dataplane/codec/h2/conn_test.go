package h2

import (
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

func TestAConnectionThatIsOutOfStreamIDsTakesNoMoreAndCloses(t *testing.T) {
	l := looptest.Start(t)
	var peer *looptest.Peer
	looptest.Do(t, l, func() {
		far, socket := looptest.NewPeer(l)
		conn := Connect(socket, Standard(), Owner{})
		peer, conn.lastStream = far, maxStreamID-2
		if !conn.CanOpen() {
			t.Error("the last ID is not used")
		}
		stream := conn.Open(nil)
		stream.SendHead(&message.Head{Version: message.HTTP2, Method: "GET", Scheme: "http", Target: "/"}, true)
		if conn.CanOpen() {
			t.Error("a stream could be opened beyond the last ID")
		}
		stream.Close(failure.Failure{})
	})
	peer.Received(t)
}
