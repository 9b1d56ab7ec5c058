package routes

import (
	"bufio"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestChanges(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.run("moving the weights there and back under load fails no request", shiftWeights)
	s.run("a fallback takes the calls while the Service cannot", fallback)
	s.run("a fallback's own is not followed", noChain)
	s.run("a calling pod's fallback holds for a Service that is empty from the start", podFallback)
}

// canaryShare returns the share of v2 in the caller's first route to an address.
func (s shop) canaryShare(address string) (percent int) {
	for _, target := range s.caller.Explain(address).Destination.Routes[0].Targets {
		if strings.Contains(target.Service, "/v2:") {
			return int(100*target.Share + 0.5)
		}
	}
	return 0
}

func shiftWeights(t *testing.T, s shop) {
	front := s.service("shifting", nil, s.v1)
	web, grpc := front.Addr(), addressOf(front, grpcPort)
	// The load begins before there is any route.
	load := harness.StartLoad(t, 2, s.caller.HTTP1Caller(front.URL("/?delay=5ms")), s.caller.HTTP2Caller(front.URL("/")), s.caller.GRPCCaller(grpc))
	load.Await(30)
	var times []time.Duration
	for _, percent := range []int{0, 10, 50, 100, 50, 10, 0, 100, 0} {
		rule := func(port int) string {
			return fmt.Sprintf(`{backendRefs: [{name: v1, port: %d, weight: %d}, {name: v2, port: %[1]d, weight: %[3]d}]}`, port, 100-percent, percent)
		}
		for kind, port := range map[string]int{"HTTPRoute": 80, "GRPCRoute": grpcPort} {
			began := time.Now()
			s.writeRoute(kind, front, port, rule(port))
			harness.Eventually(t, func() error {
				if got := s.canaryShare(addressOf(front, port)); got != percent {
					return fmt.Errorf("v2 has %d%% of port %d, want %d%%", got, port, percent)
				}
				return nil
			})
			times = append(times, time.Since(began))
		}
		load.Await(60)
		const draws = 100
		if got := harness.Count(t, draws, s.caller.HTTP1Caller("http://"+web)); !nearShare(got["v2"], draws, float64(percent)/100) {
			t.Errorf("at %d%%, the calls went to %v", percent, got)
		}
	}
	s.WriteManifest("HTTPRoute"+front.Name+".yaml", "# The route is deleted.\n")
	s.caller.AwaitBackends(web, s.v1)
	load.Await(60)
	load.StopClean()
	slices.Sort(times)
	t.Logf("%d calls, to %v. From writing a file until the sidecar had its weights: median %v, at most %v",
		load.Calls(), load.Answers(), times[len(times)/2], times[len(times)-1])
}

func fallback(t *testing.T, s shop) {
	own := s.Pod(harness.PodSpec{Name: "own"})
	serving := own.For(t)
	serving.ServeWeb(webPort)
	cart := s.service("cart", harness.Annotations{"fallback": "v2"}, own)
	front := s.routed(`{` + to("cart") + `}`)
	s.await("own", cart.URL("/"))
	load := harness.StartLoad(t, 2, s.caller.HTTP1Caller(cart.URL("/")), s.caller.HTTP2Caller(front.URL("/")))

	own.SetReady(false)
	s.await("v2", cart.URL("/"))
	s.await("v2", front.URL("/"))
	// These are new connections, to a Service that is empty.
	if got := outcome(s.caller.Get(cart.URL("/"))); got != "v2" {
		t.Errorf("a new connection got %s", got)
	}
	if greeting, err := bufio.NewReader(s.caller.Dial(addressOf(cart, tcpPort))).ReadString('\n'); greeting != "v2\n" {
		t.Errorf("a TCP connection got %q, %v", greeting, err)
	}
	if got := s.caller.Explain(cart.Addr()).Verdict; !strings.Contains(got, "goes to the fallback default/v2:80") {
		t.Errorf("explain says %q", got)
	}
	own.SetReady(true)
	s.await("own", cart.URL("/"))
	load.StopClean()

	// The only backend is ready but fails, and is ejected.
	serving.App.SetFailing(true)
	s.await("v2", cart.URL("/"))
	if got := s.caller.Metrics().Sum("outrigger_route_requests_total", `destination="default/cart:80"`, `backend="default/v2:80"`); got == 0 {
		t.Error("the calls to the fallback are not counted")
	}
}

func noChain(_ *testing.T, s shop) {
	second := s.service("second", harness.Annotations{"fallback": "v1:80"})
	first := s.service("first", harness.Annotations{"fallback": "default/second:80"})
	lost := s.service("lost", harness.Annotations{"fallback": "late"})
	s.await("v1", second.URL("/"))
	s.await("503 no-endpoints", first.URL("/"))
	s.await("503 no-endpoints", lost.URL("/"))
	s.service("late", nil, s.v2)
	s.await("v2", lost.URL("/"))
}

func podFallback(_ *testing.T, s shop) {
	empty := s.service("empty", nil)
	s.caller.Annotate("fallback", "v1")
	s.await("v1", empty.URL("/"))
}
