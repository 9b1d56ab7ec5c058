package limits_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

const (
	idleConnections, stalledStreams = 5000, 1000
	// leastKept is far fewer than fit. The others may be ended for the budget.
	leastKept = 100
	// streamLength is more than all the buffers on a stream's way could hold.
	streamLength = 64 << 20
	// ownBuffer keeps the test's own sockets from using up the machine's memory for TCP.
	ownBuffer = 64 << 10
)

// progress counts the streams that a test has begun to send, and their bytes.
type progress struct{ streams, bytes atomic.Int64 }

func (p *progress) send(w io.Writer) {
	p.streams.Add(1)
	piece := make([]byte, 16<<10)
	for range streamLength / len(piece) {
		if _, err := w.Write(piece); err != nil {
			return
		}
		p.bytes.Add(int64(len(piece)))
	}
}

func TestFiveThousandIdleConnectionsAndAThousandStalledStreamsFitTheMemoryLimit(t *testing.T) {
	t.Parallel()
	for name, stall := range map[string]func(*testing.T, pair, *progress){
		"HTTP/2 replies": stallHTTP2Replies, "HTTP/1 replies": stallHTTP1Replies, "HTTP/1 uploads": stallHTTP1Uploads,
	} {
		t.Run(name, func(t *testing.T) {
			p := newLimitedPair(t)
			for range idleConnections {
				conn := p.caller.Dial(p.ordinary.Addr())
				io.WriteString(conn, "GET / HTTP/1.1\r\nHost: web\r\n\r\n")
				_, err := http.ReadResponse(bufio.NewReaderSize(conn, 512), nil)
				harness.Must(t, err)
			}
			var sent progress
			stall(t, p, &sent)
			var before int64
			harness.Eventually(t, func() error {
				p.checkOrdinaryCalls(t)
				if now := sent.bytes.Load(); now != before || sent.streams.Load() < stalledStreams {
					before = now
					return errors.New("the streams are still filling")
				}
				return nil
			})
			p.checkOrdinaryCalls(t)
			open := p.caller.Metrics().Sum("outrigger_requests_in_flight")
			t.Logf("%d MiB were sent, and %v streams are still open", before>>20, open)
			if open < leastKept || before < leastKept*ownBuffer {
				t.Errorf("want at least %d open and full", leastKept)
			}
		})
	}
}

func stallHTTP2Replies(_ *testing.T, p pair, sent *progress) {
	p.backend.ServeHandler(scriptedPort, func(w http.ResponseWriter, _ *http.Request) { sent.send(w) })
	requests := newFrames(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	for i := range uint32(stalledStreams) {
		requests.get(2*i+1, getBlock(), true)
	}
	p.caller.Dial(p.scripted.Addr()).Write(requests.Bytes())
}

func stallHTTP1Replies(_ *testing.T, p pair, sent *progress) {
	p.backend.ServeTCP(scriptedPort, func(conn *net.TCPConn) {
		conn.SetWriteBuffer(ownBuffer)
		if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n", streamLength)
			sent.send(conn)
		}
	})
	var conns []net.Conn
	for range stalledStreams {
		conns = append(conns, p.caller.Dial(p.scripted.Addr()))
	}
	for _, conn := range conns {
		io.WriteString(conn, "GET / HTTP/1.1\r\nHost: scripted\r\n\r\n")
	}
}

func stallHTTP1Uploads(t *testing.T, p pair, sent *progress) {
	p.backend.ServeTCP(scriptedPort, func(conn *net.TCPConn) {
		conn.SetReadBuffer(ownBuffer)
		<-t.Context().Done()
	})
	var senders sync.WaitGroup
	t.Cleanup(senders.Wait) // after the connections are closed
	var conns []*net.TCPConn
	for range stalledStreams {
		conns = append(conns, p.caller.Dial(p.scripted.Addr()))
	}
	for _, conn := range conns {
		conn.SetWriteBuffer(ownBuffer)
		senders.Go(func() {
			fmt.Fprintf(conn, "PUT / HTTP/1.1\r\nHost: scripted\r\nContent-Length: %d\r\n\r\n", streamLength)
			sent.send(conn)
		})
	}
}
