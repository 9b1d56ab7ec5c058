// Package traffic tests the main job: requests to a Service are spread over a window of its backends.
package traffic

import (
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

func TestMain(m *testing.M) { harness.Main(m) }

const webPort, grpcPort = 8080, 9090

func serve(backends ...*harness.Pod) {
	for _, backend := range backends {
		backend.ServeWeb(webPort)
		backend.ServeGRPC(grpcPort)
	}
}

// A service has an HTTP port and a gRPC port.
type service struct{ *harness.Service }

func newService(l *harness.Lab, annotations harness.Annotations, backends ...*harness.Pod) service {
	serve(backends...)
	return service{l.Service(harness.ServiceSpec{
		Name:        "web",
		Annotations: annotations,
		Ports:       []harness.Port{{Name: "http", Port: 80, Target: webPort}, {Name: "grpc", Port: grpcPort}},
	}, backends...)}
}

func (s service) grpcAddr() string { return net.JoinHostPort(s.IPs[0].String(), fmt.Sprint(grpcPort)) }

// load calls the Service in every protocol.
func (s service) load(t *testing.T, caller *harness.Pod) *harness.Load {
	load := harness.StartLoad(t, 2, caller.HTTP1Caller(s.URL("/")), caller.HTTP2Caller(s.URL("/")), caller.GRPCCaller(s.grpcAddr()))
	load.Await(50)
	return load
}

func awaitAnswer(t *testing.T, load *harness.Load, from *harness.Pod) {
	t.Helper()
	harness.Eventually(t, func() error {
		if answers := load.Answers(); answers[from.Name] == 0 {
			return fmt.Errorf("%s has not answered: %v", from.Name, answers)
		}
		return nil
	})
}

func connectionsTo(t *testing.T, caller *harness.Pod, address string) (n int) {
	sockets, err := caller.Sockets()
	harness.Must(t, err)
	for _, socket := range sockets {
		if socket.Remote.String() == address {
			n++
		}
	}
	return n
}

func TestCallsOnOneConnectionReachAllBackendsEvenly(t *testing.T) {
	t.Parallel()
	for name, unmeshed := range map[string]bool{"meshed backends": false, "unmeshed backends": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const calls, replicas = 1000, 5
			l := harness.New(t)
			web := newService(l, nil, l.Pods(replicas, harness.PodSpec{Name: "web", Unmeshed: unmeshed})...)
			caller := l.Pod(harness.PodSpec{Name: "caller"})
			for address, call := range map[string]harness.Caller{web.Addr(): caller.HTTP1Caller(web.URL("/")), web.grpcAddr(): caller.GRPCCaller(web.grpcAddr())} {
				answers := harness.Count(t, calls, call)
				t.Logf("%s: %v", address, answers)
				for _, count := range answers {
					if len(answers) != replicas || math.Abs(float64(count)/(calls/replicas)-1) > 0.3 {
						t.Errorf("%s: not all %d backends are within 30%% of the mean: %v", address, replicas, answers)
						break
					}
				}
				if n := connectionsTo(t, caller, address); n != 1 {
					t.Errorf("the client has %d connections to %s", n, address)
				}
			}
		})
	}
}

func TestWindowsBoundEachCallerAndLoadBackendsEvenly(t *testing.T) {
	t.Parallel()
	const callerCount, backendCount, callsEach = 8, 16, 1500
	l := harness.NewWith(t, harness.Options{NoRace: true})
	web := newService(l, harness.Annotations{"window": "4"}, l.Pods(backendCount, harness.PodSpec{Name: "web"})...)
	var loads []*harness.Load
	for _, caller := range l.Pods(callerCount, harness.PodSpec{Name: "caller"}) {
		loads = append(loads, harness.StartCalls(t, callsEach, caller.HTTP1Caller(web.URL("/"))))
	}
	total := map[string]int{}
	for i, load := range loads {
		load.AwaitTotal(callsEach)
		load.StopClean()
		if answers := load.Answers(); len(answers) > 6 {
			t.Errorf("caller %d used %d backends: %v", i, len(answers), answers)
		}
		for name, count := range load.Answers() {
			total[name] += count
		}
	}
	t.Log(total)
	const mean = callerCount * callsEach / backendCount
	for name, count := range total {
		if count > 1.2*mean {
			t.Errorf("%s got %d requests, and the mean is %d", name, count, mean)
		}
	}
}

func TestAddingAndRemovingBackendsCostsNoRequest(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	backends := l.Pods(3, harness.PodSpec{Name: "web"})
	web := newService(l, nil, backends...)
	caller := l.Pod(harness.PodSpec{Name: "caller"})
	for _, backend := range backends {
		// So that requests are open whenever something changes.
		backend.App.SetDelay(10 * time.Millisecond)
	}
	load := web.load(t, caller)

	added := l.Pod(harness.PodSpec{Name: "web-3", Workload: "web"})
	serve(added)
	backends = append(backends, added)
	web.SetBackends(backends...)
	awaitAnswer(t, load, added)

	for _, remove := range []func(){func() { web.SetBackends(backends[1:]...) }, func() { backends[0].Publish(false) }} {
		remove()
		removed := backends[0]
		backends = backends[1:]
		caller.AwaitBackends(web.Addr(), backends...)
		caller.AwaitBackends(web.grpcAddr(), backends...)
		load.Await(100)
		before := removed.App.Requests()
		load.Await(200)
		if after := removed.App.Requests(); after != before {
			t.Errorf("%s got %d requests after its removal", removed.Name, after-before)
		}
	}
	load.StopClean()
}

func TestKillingTheControllerCostsNoRequest(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	backends := l.Pods(3, harness.PodSpec{Name: "web"})
	web := newService(l, nil, backends[:2]...)
	caller := l.Pod(harness.PodSpec{Name: "caller"})
	load := web.load(t, caller)

	l.Controller.Kill()
	load.Await(300)
	harness.Count(t, 10, caller.HTTP1Caller(web.URL("/")))

	serve(backends[2])
	web.SetBackends(backends...)
	l.StartController()
	awaitAnswer(t, load, backends[2])
	load.StopClean()
}

func TestABrokenManifestIsReportedAndChangesNothing(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	backends := l.Pods(2, harness.PodSpec{Name: "web", Unmeshed: true})
	web := newService(l, nil, backends...)
	caller := l.Pod(harness.PodSpec{Name: "caller"})
	load := web.load(t, caller)

	file := filepath.Join(l.ManifestDir, "lab.json")
	whole, err := os.ReadFile(file)
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(file, whole[:len(whole)/2], 0o644))
	harness.Eventually(t, func() error {
		if !strings.Contains(l.Controller.Log(), "lab.json:") {
			return fmt.Errorf("the controller has not named the file and line")
		}
		return nil
	})
	load.Await(100)
	caller.AwaitBackends(web.Addr(), backends...)
	load.StopClean()
}

func TestARequestThatWasNeverSentGoesToAnotherBackend(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "up"}, harness.PodSpec{Name: "not-listening"},
		harness.PodSpec{Name: "refusing", Unmeshed: true}, harness.PodSpec{Name: "caller"})
	up, caller := pods[0], pods[3]
	up.ServeWeb(webPort)
	up.ServeTCP(25, nil)
	web := l.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("http", 80, webPort)}, pods[:3]...)
	mail := l.Service(harness.ServiceSpec{Name: "mail", Ports: harness.Ports("tcp", 25, 25)}, pods[:3]...)
	body := strings.Repeat("order ", 50_000)
	for _, client := range []*http.Client{caller.HTTP1(), caller.HTTP2()} {
		for range 15 {
			reply, err := client.Post(web.URL("/echo"), "text/plain", strings.NewReader(body))
			harness.Must(t, err)
			echo, err := io.ReadAll(reply.Body)
			reply.Body.Close()
			if string(echo) != body {
				t.Fatalf("got %s %v and %d bytes: %v", reply.Status, reply.Header, len(echo), err)
			}
		}
	}
	for range 15 {
		var name string
		if _, err := fmt.Fscanln(caller.Dial(mail.Addr()), &name); name != up.Name {
			t.Fatalf("a TCP connection heard %q: %v", name, err)
		}
	}
}

func TestAnnotationsApplyWithoutARestart(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	backends := l.Pods(8, harness.PodSpec{Name: "web", Unmeshed: true})
	web := newService(l, nil, backends...)
	callers := l.PodsOf(harness.PodSpec{Name: "caller-0", Workload: "caller"}, harness.PodSpec{Name: "caller-1", Workload: "caller", Manual: true})
	caller := callers[0]
	call := caller.HTTP1Caller(web.URL("/"))
	if answers := harness.Count(t, 400, call); len(answers) != len(backends) {
		t.Errorf("the default window should hold all backends: %v", answers)
	}

	web.Annotate("balancer", "round-robin")
	web.Annotate("window", "off")
	caller.AwaitSetting(web.Addr(), "window", "off")
	for name, count := range harness.Count(t, 80, call) {
		if count < 9 || count > 11 {
			t.Errorf("round-robin gave %s %d of 80 requests", name, count)
		}
	}

	caller.Annotate("window", "4")
	caller.AwaitSetting(web.Addr(), "window", "4")
	if answers := harness.Count(t, 200, call); len(answers) < 4 || len(answers) > 5 {
		t.Errorf("a window of 4 reached %v", answers)
	}

	l.AnnotateNamespace("default", "timeout", "200ms")
	caller.AwaitSetting(web.Addr(), "timeout", "200ms")
	if reply := caller.Get(web.URL("/?delay=1h")); reply.Status != http.StatusGatewayTimeout || reply.Header.Get("Outrigger-Error") != "timeout" {
		t.Errorf("a request that outlasts its timeout got %+v", reply)
	}
}

func TestTheAdminPortShowsTheTraffic(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	web := newService(l, nil, l.Pods(2, harness.PodSpec{Name: "web", Unmeshed: true})...)
	caller := l.Pod(harness.PodSpec{Name: "caller"})
	answers := harness.Count(t, 40, caller.HTTP1Caller(web.URL("/")))
	destinations := harness.AdminJSON[api.Endpoints](caller, "/endpoints").Destinations
	if len(destinations) != 1 || len(destinations[0].Clusters) != 1 || len(destinations[0].Clusters[0].Backends) != 2 {
		t.Fatalf("/endpoints has %+v", destinations)
	}
	for _, backend := range destinations[0].Clusters[0].Backends {
		if want := answers[filepath.Base(backend.Pod)]; int(backend.Requests) != want {
			t.Errorf("%s is shown with %d requests, and answered %d", backend.Pod, backend.Requests, want)
		}
	}
}

func TestASidecarThatIsToldToStopFinishesOpenRequests(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "web"}, harness.PodSpec{Name: "caller"})
	backend, caller := pods[0], pods[1]
	draining := func() error {
		if backend.Ready(t.Context()) == nil {
			return fmt.Errorf("%s is still ready", backend.Name)
		}
		return nil
	}
	var signal sync.Once
	backend.ServeHandler(webPort, func(w http.ResponseWriter, r *http.Request) {
		signal.Do(func() { backend.Sidecar.Signal(syscall.SIGTERM) })
		if lab.Poll(r.Context(), draining) == nil {
			io.WriteString(w, "finished")
		}
	})
	if reply := caller.Get(backend.URL(webPort, "/")); reply.Body != "finished" {
		t.Errorf("got %+v", reply)
	}
	harness.Must(t, backend.Sidecar.Wait(harness.Context(t)))
}
