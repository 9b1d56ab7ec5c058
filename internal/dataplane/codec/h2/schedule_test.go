package h2

import (
	"bytes"
	"testing"

	"golang.org/x/net/http2"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

// post sends a whole request with a body of the given size, and leaves the connection to deliver it.
func post(conn *Conn, size int) {
	stream := conn.Open(nil)
	stream.SendHead(&message.Head{Version: message.Opaque, Method: "POST", Scheme: "http", Target: "/"}, false)
	stream.SendData(make([]byte, size), true)
	stream.Close(failure.Failure{})
}

func TestASmallBodyOvertakesLargeOnesAndThoseTakeTurns(t *testing.T) {
	const large, small = 4 << 20, 10 << 10
	l := looptest.Start(t)
	var peer *looptest.Peer
	looptest.Do(t, l, func() {
		far, socket := looptest.NewPeer(l)
		conn := Connect(socket, Standard(), Owner{})
		peer, conn.peerWindow, conn.sendWindow = far, maxWindow, maxWindow
		post(conn, large)
		post(conn, large)
		post(conn, small)
		conn.Shutdown()
	})
	// sentBefore has, for each stream, the bytes of all streams up to its end.
	sentBefore, total := map[uint32]int{}, 0
	framer := http2.NewFramer(nil, bytes.NewReader(peer.Received(t)[len(Preface):]))
	for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
		if data, ok := frame.(*http2.DataFrame); ok {
			total += len(data.Data())
			sentBefore[data.StreamID] = total
		}
	}
	if total != 2*large+small || sentBefore[5] > 128<<10 || sentBefore[1] < 2*large-256<<10 {
		t.Errorf("of %d bytes, the streams ended after %v", total, sentBefore)
	}
}
