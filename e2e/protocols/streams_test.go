package protocols

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

func (p path) clients() map[string]*http.Client {
	return map[string]*http.Client{"HTTP/1.1": p.caller.HTTP1(), "HTTP/2.0": p.caller.HTTP2()}
}

func TestEventsAreDeliveredOneByOne(t *testing.T) {
	onEveryPath(t, "http", func(t *testing.T, p path) {
		events := make(chan string)
		p.backend.ServeHandler(p.port, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			for event := "\n"; event != ""; event = <-events {
				io.WriteString(w, event)
				w.(http.Flusher).Flush()
			}
		})
		for version, client := range p.clients() {
			reply, err := client.Get(p.service.URL("/"))
			harness.Must(t, err)
			equal(t, "status", reply.StatusCode, 200)
			lines := bufio.NewReader(reply.Body)
			// The next is written only when the last has been read.
			for i, want := 0, "\n"; want != ""; i++ {
				line, err := lines.ReadString('\n')
				if line != want {
					t.Fatalf("%s: got %q (%v), want %q", version, line, err, want)
				}
				want = fmt.Sprintf("data: %d\n", i)
				if i == 5 {
					want = ""
				}
				events <- want
			}
			_, err = lines.ReadByte()
			equal(t, "the end", err, io.EOF)
			reply.Body.Close()
		}
	})
}

func TestAClientThatHangsUpEndsItsLongPoll(t *testing.T) {
	onEveryPath(t, "http", func(t *testing.T, p path) {
		ended := make(chan struct{}, 2)
		hangUp := make(chan context.CancelFunc, 1)
		p.backend.ServeHandler(p.port, func(_ http.ResponseWriter, r *http.Request) {
			(<-hangUp)()
			<-r.Context().Done()
			ended <- struct{}{}
		})
		for version, client := range p.clients() {
			ctx, cancel := context.WithCancel(t.Context())
			hangUp <- cancel
			request, _ := http.NewRequestWithContext(ctx, "GET", p.service.URL("/poll"), nil)
			if reply, err := client.Do(request); err == nil && ctx.Err() == nil {
				t.Fatalf("%s: the poll was answered: %s", version, reply.Status)
			}
			receive(t, "the end of the poll over "+version, ended)
		}
	})
}

// silence outlasts the 60 s for which conntrack remembers a half-closed connection.
const silence = 65 * time.Second

// Everything here shares one wait.
func TestConnectionsSurviveALongSilence(t *testing.T) {
	if testing.Short() {
		t.Skip("takes over a minute")
	}
	t.Parallel()
	over := make(chan struct{})
	answerLate := func(w wire) {
		io.Copy(io.Discard, w)
		select {
		case <-over:
			w.answer("late")
		case <-t.Context().Done():
		}
	}
	checks := map[string]func(*testing.T){}
	for _, protocol := range []string{"tcp", "http"} {
		for _, p := range newPaths(t, protocol) {
			p.serve(answerLate)
			w := p.dial()
			w.send("GET / HTTP/1.1\nHost: x\n\n")
			w.CloseWrite()
			checks["half-closed "+protocol+"/"+p.name] = func(t *testing.T) {
				w.SetDeadline(time.Now().Add(harness.Patience))
				equal(t, "reply", w.expect(t, 200), "late")
			}
		}
	}
	for _, p := range newPaths(t, "http") {
		p.backend.ServeHandler(p.port, echoWebSocket)
		socket := p.dialWebSocket(t)
		checks["WebSocket/"+p.name] = func(t *testing.T) { expectEcho(t, socket, []byte("still there")) }
	}
	// A gRPC server hangs up on a peer that pings it more than twice in this time.
	for _, p := range newPaths(t, "grpc") {
		p.serveGRPC(t, interop.NewTestServer())
		ctx, cancel := context.WithTimeout(t.Context(), silence+5*harness.Patience)
		defer cancel()
		stream, err := testpb.NewTestServiceClient(p.caller.GRPC(p.service.Addr())).FullDuplexCall(ctx)
		harness.Must(t, err)
		exchange := func(t *testing.T) {
			stream.Send(&testpb.StreamingOutputCallRequest{ResponseParameters: []*testpb.ResponseParameters{{Size: 1}}})
			_, err := stream.Recv()
			harness.Must(t, err)
		}
		exchange(t)
		checks["gRPC/"+p.name] = exchange
	}
	checks["an abandoned connection is freed"] = abandonConnections(t)

	time.Sleep(silence)
	close(over)
	for name, check := range checks {
		t.Run(name, check)
	}
}

// abandonConnections closes connections whose server never does. To a sidecar
// that looks like a half-close. The check is that it lets go of them all the same.
func abandonConnections(t *testing.T) (check func(*testing.T)) {
	const connections = 20
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "backend"})
	caller, backend := pods[0], pods[1]
	// The kernel would answer for the closed sockets for another minute.
	harness.Must(t, caller.Sysctl("ipv4/tcp_fin_timeout", "1"))
	backend.ServeTCP(9000, func(conn *net.TCPConn) {
		io.WriteString(conn, "hello")
		<-t.Context().Done()
	})
	service := l.Service(harness.ServiceSpec{Name: "mute", Ports: harness.Ports("tcp", 9000, 9000)}, backend)
	usage := func(t *testing.T, p *harness.Pod) lab.Usage {
		usage, err := p.Sidecar.Usage()
		harness.Must(t, err)
		return usage
	}
	before := []lab.Usage{usage(t, caller), usage(t, backend)}
	for range connections {
		w := path{caller: caller, service: service}.dial()
		w.expectBytes(t, "hello")
		w.Close()
	}
	return func(t *testing.T) {
		for i, p := range pods {
			harness.Eventually(t, func() error {
				if grown := usage(t, p).Descriptors - before[i].Descriptors; grown >= connections/2 {
					return fmt.Errorf("%s holds %d more descriptors than before", p.Sidecar.Name, grown)
				}
				return nil
			})
		}
	}
}
