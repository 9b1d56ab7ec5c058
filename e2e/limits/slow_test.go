package limits_test

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

var slowFor = flag.Duration("slow-for", 12*time.Second, "how long the slow transfers last")

// slowReaders are transfers whose readers take 16 KB a second.
type slowReaders struct {
	begun, cut atomic.Int64
	over       chan struct{}
	firstCut   atomic.Pointer[error]
}

func (s *slowReaders) read(from io.Reader) {
	s.begun.Add(1)
	piece := make([]byte, 16_000)
	for {
		if _, err := io.ReadFull(from, piece); err != nil {
			s.cut.Add(1)
			s.firstCut.CompareAndSwap(nil, &err)
			return
		}
		select {
		case <-s.over:
			return
		case <-time.After(time.Second):
		}
	}
}

func TestTwoThousandSlowTransfersAreAllKeptAndTheirMemoryGoesBack(t *testing.T) {
	t.Parallel()
	const transfers = 2000
	for _, direction := range []string{"downloads", "uploads"} {
		t.Run(direction, func(t *testing.T) {
			p := newPairWithin(t, defaultMemoryLimit)
			p.checkOrdinaryCalls(t)
			sidecars := []*harness.Pod{p.caller, p.backend}
			before := []int64{privateMemory(t, p.caller), privateMemory(t, p.backend)}
			readers := &slowReaders{over: make(chan struct{})}
			var sent progress
			p.backend.ServeTCP(scriptedPort, func(conn *net.TCPConn) {
				conn.SetWriteBuffer(ownBuffer)
				request, err := http.ReadRequest(bufio.NewReader(conn))
				switch {
				case err != nil:
				case direction == "uploads":
					readers.read(request.Body)
				default:
					fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n", streamLength)
					sent.send(conn)
				}
			})
			var conns []*net.TCPConn
			for range transfers {
				conns = append(conns, p.caller.Dial(p.scripted.Addr()))
			}
			var clients sync.WaitGroup
			for _, conn := range conns {
				conn.SetDeadline(time.Now().Add(2*harness.Patience + *slowFor))
				conn.SetWriteBuffer(ownBuffer)
				clients.Go(func() {
					if direction == "uploads" {
						fmt.Fprintf(conn, "PUT / HTTP/1.1\r\nHost: scripted\r\nContent-Length: %d\r\n\r\n", streamLength)
						sent.send(conn)
					} else {
						io.WriteString(conn, "GET / HTTP/1.1\r\nHost: scripted\r\n\r\n")
						readers.read(conn)
					}
				})
			}
			harness.Eventually(t, func() error {
				if begun := sent.streams.Load(); begun < transfers || readers.begun.Load() < transfers {
					return fmt.Errorf("%d are being sent, and %d read", begun, readers.begun.Load())
				}
				return nil
			})
			time.Sleep(*slowFor)
			p.checkOrdinaryCalls(t)
			for _, pod := range sidecars {
				metrics := pod.Metrics()
				open, hits := metrics.Sum("outrigger_requests_in_flight"), metrics.Sum("outrigger_limit_hits_total")
				t.Logf("%s holds %.0f MiB for peers", pod.Name, metrics.Sum("outrigger_buffered_bytes")/(1<<20))
				if open < transfers || hits > 0 {
					t.Errorf("%s has %v transfers open, and hit a limit %v times", pod.Name, open, hits)
				}
			}
			if cut := readers.cut.Load(); cut > 0 {
				t.Errorf("%d were cut off, the first with: %v", cut, *readers.firstCut.Load())
			}

			close(readers.over)
			for _, conn := range conns {
				conn.SetLinger(0)
				conn.Close()
			}
			clients.Wait()
			for i, pod := range sidecars {
				harness.Eventually(t, func() error {
					if grown := privateMemory(t, pod) - before[i]; grown > 12<<20 {
						return fmt.Errorf("%s still has %d MiB more than at first", pod.Name, grown>>20)
					}
					return nil
				})
			}
		})
	}
}

func privateMemory(t *testing.T, pod *harness.Pod) int64 {
	usage, err := pod.Sidecar.Usage()
	harness.Must(t, err)
	return usage.Private
}
