package protocols

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// sidecars returns the path's pods that have one.
func (p path) sidecars() (pods []*harness.Pod) {
	for _, pod := range []*harness.Pod{p.caller, p.backend} {
		if pod.Sidecar != nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

func TestARequestThatItsClientAbandonsRunsOnceAndBlamesNobody(t *testing.T) {
	const requests = 10
	onEveryPath(t, "http", func(t *testing.T, p path) {
		var runs atomic.Int32
		started := make(chan struct{}, 3*requests)
		p.serveRequests(func(w wire, request *http.Request) bool {
			if request.Method == http.MethodGet {
				w.answer("")
				return true
			}
			runs.Add(1)
			started <- struct{}{}
			io.Copy(io.Discard, w) // as nginx and Node do, it hangs up at the client's FIN
			return false
		})
		for range requests {
			w := p.dial()
			w.send("GET / HTTP/1.1\nHost: x\n\n") // so that the next request meets a connection that was used before
			w.expect(t, 200)
			w.send("DELETE /slow HTTP/1.1\nHost: x\n\n")
			receive(t, "the request to start", started)
			w.CloseWrite()
			reply, _ := io.ReadAll(w)
			equal(t, "reply", string(reply), "")
		}
		equal(t, "runs", runs.Load(), requests)
		for _, pod := range p.sidecars() {
			destination := fmt.Sprintf(`destination="default/%s:80"`, p.name)
			if pod == p.backend && p.undeclared() {
				destination = `destination="other"`
			} else if pod == p.backend {
				destination = fmt.Sprintf(`destination="%d"`, p.port)
			}
			harness.Eventually(t, func() error {
				// On an undeclared port, a connection that was made in case the server greets may add to the count.
				metrics := pod.Metrics()
				all, gone := metrics.Sum("outrigger_errors_total", destination), metrics.Sum("outrigger_errors_total", destination, `reason="client-gone"`)
				if gone != all || gone < requests || gone > requests && !p.undeclared() {
					return fmt.Errorf("%s counts %v of %v errors as client-gone", pod.Name, gone, all)
				}
				return nil
			})
		}
		if p.caller.Sidecar != nil {
			equal(t, "failures of the backend", p.caller.Explain(p.service.Addr()).Destination.Clusters[0].Backends[0].Failures, 0)
		}
	})
}

// A server's idle timeout can fire just as a request arrives. These servers' always does, so that the test needs no luck.
func TestAPostOnANewConnectionNeverMeetsAnIdleTimeout(t *testing.T) {
	onEveryPath(t, "http", func(t *testing.T, p path) {
		var open atomic.Int32
		p.serve(func(w wire) {
			open.Add(1)
			defer open.Add(-1)
			if _, err := w.head(); err == nil {
				w.answer("done")
				w.in.ReadByte()
				w.SetLinger(0)
			}
		})
		const requests = 30
		for range requests {
			w := p.dial()
			w.send("POST / HTTP/1.1\nHost: x\nContent-Length: 0\n\n")
			equal(t, "body", w.expect(t, 200), "done")
			w.Close()
			if open.Load() > requests/2 {
				t.Fatal("idle connections to the server pile up")
			}
		}
	})
}

// kube-proxy chooses a backend for each connection, so a server spreads its callers out by ending their connections.
func TestAServerCanMakeAnUnmeshedCallerChooseABackendAgain(t *testing.T) {
	for name, unmeshed := range map[string]bool{"direct": true, "inbound": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := harness.New(t)
			caller, backends := l.Pod(harness.PodSpec{Name: "caller", Unmeshed: true}), l.Pods(2, harness.PodSpec{Name: "web", Unmeshed: unmeshed})
			for _, backend := range backends {
				backend.ServeHandler(8080, func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Connection", "close")
					io.WriteString(w, backend.Name)
				})
				backend.ServeGRPC(9090, grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 50 * time.Millisecond}))
			}
			web := l.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("http", 80, 8080)}, backends...)
			rpc := l.Service(harness.ServiceSpec{Name: "rpc", Ports: harness.Ports("grpc", 80, 9090)}, backends...)
			client := caller.HTTP1()
			expectBothBackends(t, "Connection: close", func(context.Context) (string, error) {
				reply, err := client.Get(web.URL("/"))
				if err != nil {
					return "", err
				}
				defer reply.Body.Close()
				name, err := io.ReadAll(reply.Body)
				return string(name), err
			})
			expectBothBackends(t, "GOAWAY", caller.GRPCCaller(rpc.Addr()))
		})
	}
}

func expectBothBackends(t *testing.T, signal string, call harness.Caller) {
	t.Helper()
	answered := map[string]bool{}
	harness.Eventually(t, func() error {
		name, err := call(harness.Context(t))
		harness.Must(t, err)
		answered[name] = true
		if len(answered) < 2 {
			return fmt.Errorf("in spite of %s, only %s answers", signal, name)
		}
		return nil
	})
}

func TestAServersCloseReachesOnlyAClientWhoseNextConnectionCouldGoElsewhere(t *testing.T) {
	onEveryPath(t, "http", func(t *testing.T, p path) {
		p.serveRequests(func(w wire, _ *http.Request) bool {
			w.send("HTTP/1.1 200 OK\nConnection: close\nContent-Length: 0\n\n")
			return false
		})
		closes := func(conn net.Conn) bool {
			w := newWire(conn)
			w.send("GET / HTTP/1.1\nHost: x\n\n")
			reply, err := http.ReadResponse(w.in, nil)
			harness.Must(t, err)
			return reply.Close
		}
		equal(t, "a connection to the pod closes", closes(p.caller.Dial(p.backend.Addr(p.port))), true)
		// A meshed caller's requests to a Service are balanced one by one already.
		equal(t, "a connection to the Service closes", closes(p.caller.Dial(p.service.Addr())), p.caller.Sidecar == nil)
	})
}
