package protocols

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func (w wire) reset() {
	w.SetLinger(0)
	w.Close()
}

// rest reads to the end of the connection, and says what came and how it ended.
func (w wire) rest() string {
	text, err := io.ReadAll(w)
	switch {
	case err == nil:
		return string(text) + "<clean end>"
	case errors.Is(err, syscall.ECONNRESET):
		return string(text) + "<reset>"
	default:
		return fmt.Sprintf("%s<%v>", text, err)
	}
}

func TestALineThatIsFollowedByAResetArrivesAndThenTheReset(t *testing.T) {
	onEveryPath(t, "tcp", func(t *testing.T, p path) {
		const lines = 200
		endings := make(chan string, 3*lines)
		p.serve(func(w wire) {
			// A sidecar may also connect in case of a greeting, and send nothing. That is none of the lines.
			if got := w.rest(); got != "<clean end>" {
				endings <- got
			}
		})
		// The second could be the start of an HTTP request.
		for _, line := range []string{"one line\n", "GET"} {
			for range lines {
				w := p.dial()
				io.WriteString(w, line)
				w.reset()
			}
			for i := range lines {
				if got := receive(t, fmt.Sprint("connection ", i), endings); got != line+"<reset>" {
					t.Fatalf("connection %d: got %q", i, got)
				}
			}
		}
	})
}

// fillAndReset writes until the path takes no more, and resets. It returns how many bytes were acknowledged.
func (w wire) fillAndReset() int {
	w.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
	written, _ := w.Write(make([]byte, 32<<20))
	raw, _ := w.SyscallConn()
	raw.Control(func(fd uintptr) {
		unacknowledged, _ := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
		written -= unacknowledged
	})
	w.reset()
	return written
}

func TestAllThatWasAcknowledgedBeforeAResetReachesALateReader(t *testing.T) {
	const offer = "GET / HTTP/1.1\nHost: x\nConnection: Upgrade\nUpgrade: bytes\n\n"
	for _, protocol := range []string{"tcp", "http"} {
		t.Run(protocol, func(t *testing.T) {
			onEveryPath(t, protocol, func(t *testing.T, p path) {
				accepted := make(chan wire, 1)
				p.serve(func(w wire) {
					if _, err := w.head(); err == nil {
						w.send("HTTP/1.1 101 Switching\nConnection: Upgrade\nUpgrade: bytes\n\n")
						accepted <- w
						<-t.Context().Done()
					}
				})
				for _, resetter := range []string{"client", "server"} {
					writer := p.dial()
					writer.send(offer)
					_, err := writer.head()
					harness.Must(t, err)
					reader := receive(t, "the upgrade", accepted)
					if resetter == "server" {
						writer, reader = reader, writer
					}
					acknowledged := writer.fillAndReset()
					reader.SetReadDeadline(time.Now().Add(harness.Patience))
					if n, err := io.Copy(io.Discard, reader); n < int64(acknowledged) || !errors.Is(err, syscall.ECONNRESET) {
						t.Errorf("the %s reset after %d bytes; its peer read %d and then %v", resetter, acknowledged, n, err)
					}
				}
			})
		})
	}
}

func TestAKilledSidecarLeavesAResetAndNeverACleanEnd(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	// Each conversation stops in the middle of bytes that only FIN would end.
	conversations := []struct{ protocol, request, reply string }{
		{"tcp", "part\n\n", "part\n\n"},
		{"http", "GET / HTTP/1.1\nHost: x\nConnection: Upgrade\nUpgrade: bytes\n\n", "HTTP/1.1 101 Switching\nConnection: Upgrade\nUpgrade: bytes\n\n"},
		{"http", "GET / HTTP/1.1\nHost: x\n\n", "HTTP/1.1 200 OK\n\n"},
	}
	for _, killed := range []string{"caller", "backend"} {
		pods := l.PodsOf(harness.PodSpec{Name: killed + "-killed-a"}, harness.PodSpec{Name: killed + "-killed-b"})
		ends := map[string]wire{}
		for i, c := range conversations {
			p := path{caller: pods[0], backend: pods[1], port: 8000 + uint16(i)}
			p.service = l.Service(harness.ServiceSpec{Name: fmt.Sprint(killed, i), Ports: harness.Ports(c.protocol, 80, p.port)}, p.backend)
			accepted := make(chan wire, 1)
			p.serve(func(w wire) {
				if _, err := w.head(); err == nil {
					w.send("%s", c.reply)
					accepted <- w
					<-t.Context().Done()
				}
			})
			client := p.dial()
			client.send("%s", c.request)
			_, err := client.head()
			harness.Must(t, err)
			ends["the client after "+c.reply] = client
			// A plain request was whole, so its server loses nothing by a clean end.
			if server := receive(t, "the connection", accepted); !strings.Contains(c.reply, "200") {
				ends["the server after "+c.reply] = server
			}
		}
		if killed == "caller" {
			pods[0].Sidecar.Kill()
		} else {
			pods[1].Sidecar.Kill()
		}
		for name, w := range ends {
			w.SetReadDeadline(time.Now().Add(harness.Patience))
			equal(t, fmt.Sprintf("with the %s's sidecar killed, %q", killed, name), w.rest(), "<reset>")
		}
	}
}
