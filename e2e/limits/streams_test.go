package limits_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

// Each port of a pod has links of its own, as another pod would. Those of four pods would take over 3,000.
const firstPort, ports = 7000, 25

// echoVariable makes the test's program an echo server. One process may not have both ends of so many connections open.
const echoVariable = "OUTRIGGER_TEST_ECHO"

func startEchoServer(t *testing.T, pod *harness.Pod) {
	program, err := os.Executable()
	harness.Must(t, err)
	server, err := pod.Start(lab.Command{Args: []string{program}, Env: []string{echoVariable + "=1"}})
	harness.Must(t, err)
	harness.Eventually(t, func() error {
		if !strings.Contains(server.Log(), "listening") {
			return errors.New("the echo server has not started")
		}
		return nil
	})
}

// runEchoServer never returns.
func runEchoServer() {
	for port := firstPort; port < firstPort+ports; port++ {
		listener, err := net.Listen("tcp", fmt.Sprint(":", port))
		if err != nil {
			panic(err)
		}
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					panic(err)
				}
				go io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 8<<10))
			}
		}()
	}
	fmt.Println("listening")
	select {}
}

func TestTenThousandIdleTCPStreamsFitTheMemoryLimit(t *testing.T) {
	t.Parallel()
	const (
		streams, peers = 10_000, 4
		// mostLinks is what docs/link.md allows at this memory limit, with one for each backend on top.
		mostLinks = 286 + peers*ports
		// firstBytes fills a TLS record, so that each link's buffers grow to their full size.
		firstBytes = 16 << 10
	)
	for name, outbound := range map[string]bool{"to many backends": true, "from many callers": false} {
		t.Run(name, func(t *testing.T) {
			limited := harness.PodSpec{Name: "limited", SidecarEnv: []string{goMemoryLimit(memoryLimit)}, SidecarCgroup: newContainer(t, "the sidecar", memoryLimit).dir}
			l := harness.NewWith(t, harness.Options{NoRace: true})
			hub, others := l.Pod(limited), l.Pods(peers, harness.PodSpec{Name: "peer"})
			var declared []harness.Port
			for port := uint16(firstPort); port < firstPort+ports; port++ {
				declared = append(declared, harness.Port{Name: fmt.Sprint("tcp-", port), Port: port, Target: port})
			}
			backends := []*harness.Pod{hub}
			if outbound {
				backends = others
			}
			for _, pod := range backends {
				startEchoServer(t, pod)
			}
			l.Service(harness.ServiceSpec{Name: "all", Ports: declared}, backends...)
			conns := make([]net.Conn, streams)
			inParallel(t, streams, func(i int) error {
				caller, backend := others[i%peers], hub
				if outbound {
					caller, backend = backend, caller
				}
				conn, err := caller.DialContext(t.Context(), "tcp", backend.Addr(uint16(firstPort+i/peers%ports)))
				if err != nil {
					return err
				}
				t.Cleanup(func() { conn.Close() })
				conns[i] = conn
				return expectEcho(conn, firstBytes)
			})
			inParallel(t, streams, func(i int) error { return expectEcho(conns[i], 1) })
			harness.Eventually(t, func() error {
				links := hub.Metrics().Sum("outrigger_connections", `kind="link"`)
				if links <= peers*ports || links > mostLinks {
					return fmt.Errorf("%v links, want over %d and at most %d", links, peers*ports, mostLinks)
				}
				t.Logf("%d streams are on %v links", streams, links)
				return nil
			})
		})
	}
}

func inParallel(t *testing.T, count int, do func(i int) error) {
	var group errgroup.Group
	group.SetLimit(50)
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	harness.Must(t, group.Wait())
}

func expectEcho(conn net.Conn, size int) error {
	data := make([]byte, size)
	conn.SetDeadline(time.Now().Add(harness.Patience))
	conn.Write(data)
	_, err := io.ReadFull(conn, data)
	return err
}
