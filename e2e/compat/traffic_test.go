//go:build compat

package compat

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

const httpPort, grpcPort, tcpPort = 8080, 9090, 2525

// sizes are those of the bodies sent. The larger is beyond the link's first window and the replay buffer.
var sizes = []int{100, 3 << 20}

func serveAll(pod *harness.Pod) {
	pod.ServeWeb(httpPort)
	pod.ServeGRPC(grpcPort)
	pod.ServeTCP(tcpPort, nil)
}

// stopListening leaves a link open to a port that is closed. Only over such a link is a request handed back
// as not-listening: a closed port refuses a new one.
func stopListening(t *testing.T, caller, backend *harness.Pod, port uint16) {
	listener := backend.Listen(fmt.Sprint(":", port))
	defer listener.Close()
	backend.App.StartHTTP(listener, nil)
	conn := caller.Dial(backend.Addr(port))
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	_, err := io.ReadAll(conn)
	harness.Must(t, err)
}

// inTurn makes a Service that is certain to try each backend.
func inTurn(l *harness.Lab, name string, ports []harness.Port, backends ...*harness.Pod) *harness.Service {
	annotations := harness.Annotations{"balancer": "round-robin", "slow-start": "off"}
	return l.Service(harness.ServiceSpec{Name: name, Ports: ports, Annotations: annotations}, backends...)
}

var allPorts = []harness.Port{{Name: "http", Port: httpPort}, {Name: "grpc", Port: grpcPort}, {Name: "tcp", Port: tcpPort}}

func randomBytes(size int) []byte {
	body := make([]byte, size)
	rand.Read(body)
	return body
}

// httpEcho posts a body that must come back whole.
func httpEcho(client *http.Client, address string, size int) harness.Caller {
	return func(context.Context) (string, error) {
		sent := randomBytes(size)
		response, err := client.Post("http://"+address+"/echo", "application/octet-stream", bytes.NewReader(sent))
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		got, err := io.ReadAll(response.Body)
		if err == nil && !bytes.Equal(got, sent) {
			err = fmt.Errorf("%s: sent %d bytes, and got %d others: %.100q", response.Status, size, len(got), got)
		}
		return response.Header.Get(testapp.NameHeader), err
	}
}

// tcpEcho sends bytes and half-closes. They must come back whole, after the application's name.
func tcpEcho(from *harness.Pod, address string, size int) harness.Caller {
	return func(ctx context.Context) (string, error) {
		conn, sent := from.Dial(address), randomBytes(size)
		defer conn.Close()
		go func() {
			conn.Write(sent)
			conn.CloseWrite()
		}()
		reply, err := io.ReadAll(conn)
		name, got, _ := bytes.Cut(reply, []byte("\n"))
		if err == nil && !bytes.Equal(got, sent) {
			err = fmt.Errorf("sent %d bytes, and got %d others", size, len(got))
		}
		return string(name), err
	}
}

// expectAllProtocols calls a Service with allPorts, whose one backend runs serveAll.
func expectAllProtocols(t *testing.T, caller *harness.Pod, service *harness.Service) {
	t.Helper()
	at := func(port uint16) string { return netip.AddrPortFrom(service.IPs[0], port).String() }
	for _, size := range sizes {
		harness.Count(t, 2, httpEcho(caller.HTTP1(), at(httpPort), size))
		harness.Count(t, 2, httpEcho(caller.HTTP2(), at(httpPort), size))
		harness.Count(t, 2, tcpEcho(caller, at(tcpPort), size))
	}
	harness.Count(t, 2, caller.GRPCCaller(at(grpcPort)))

	var seen testapp.Seen
	harness.Must(t, json.Unmarshal([]byte(caller.Get(service.URL("/seen")).Body), &seen))
	if got, want := seen.Header.Get("Outrigger-Client-Id"), "spiffe://cluster.local/ns/default/sa/"+caller.Account; got != want {
		t.Errorf("the application saw %s as %q", want, got)
	}
}

func TestSidecarsOfBothVersionsCallEachOtherWithEitherInit(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, l *harness.Lab, calling, serving *version) {
		for _, init := range []*version{released, today} {
			t.Run("init="+init.name, func(t *testing.T) {
				specs := []harness.PodSpec{calling.pod("caller-" + init.name), serving.pod("web-" + init.name)}
				for i := range specs {
					specs[i].Binaries.Init = init.binaries.Init
				}
				pods := l.PodsOf(specs...)
				caller, backend := pods[0].For(t), pods[1].For(t)
				serveAll(backend)
				expectAllProtocols(t, caller, inTurn(l, backend.Name, allPorts, backend))
			})
		}
	})
}

func TestEachVersionTakesBackWhatTheOtherHandsBack(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, l *harness.Lab, calling, serving *version) {
		pods := l.PodsOf(calling.pod("caller"), serving.pod("staying"), serving.pod("draining"), serving.pod("deaf"))
		caller, backends, draining := pods[0], pods[1:], pods[2]

		// Each call has a Service and a port of its own, so that a hand-back of one teaches the caller nothing about the next.
		calls := map[string]harness.Caller{}
		for _, size := range sizes {
			for _, protocol := range []string{"http", "http2", "tcp"} {
				name, port := fmt.Sprint(protocol, "-", size), uint16(httpPort+len(calls))
				address := inTurn(l, name, harness.Ports(protocol, port, port), backends...).Addr()
				caller.AwaitBackends(address, backends...)
				serve := (*harness.Pod).ServeWeb
				switch protocol {
				case "http":
					calls[name] = httpEcho(caller.HTTP1(), address, size)
				case "http2":
					calls[name] = httpEcho(caller.HTTP2(), address, size)
				case "tcp":
					calls[name] = tcpEcho(caller, address, size)
					serve = func(pod *harness.Pod, port uint16) { pod.ServeTCP(port, nil) }
				}
				serve(backends[0], port)
				serve(draining, port)
				stopListening(t, caller, backends[2], port)
			}
		}
		// With no controller, the caller can learn of the drain only from a hand-back.
		l.Controller.Kill()
		_, err := draining.Run(harness.Context(t), draining.SidecarCommand("drain"))
		harness.Must(t, err)

		for name, call := range calls {
			harness.Eventually(t, func() error {
				if answers := harness.Count(t, 1, call); answers["staying"] != 1 {
					t.Fatalf("%s was answered by %v", name, answers)
				}
				metrics := caller.Metrics()
				for _, reason := range []string{"draining", "not-listening"} {
					if metrics.Sum("outrigger_hand_backs_total", `destination="default/`+name+`:`, `reason="`+reason+`"`) == 0 {
						return fmt.Errorf("nothing for %s was handed back as %s", name, reason)
					}
				}
				return nil
			})
		}
	})
}
