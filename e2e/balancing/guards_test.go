package balancing_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func readyFor(pod *harness.Pod, age time.Duration) {
	pod.Edit(func(object *corev1.Pod) {
		for i := range object.Status.Conditions {
			object.Status.Conditions[i].LastTransitionTime = metav1.NewTime(time.Now().Add(-age))
		}
	})
}

func TestSlowStartSparesANewBackend(t *testing.T) {
	s := newScene(t, 2, nil)
	readyFor(s.backends[0], 0)
	readyFor(s.backends[1], 2*time.Hour)
	s.needs(nil, "slow-start", "1h", "off", func(p policy) error {
		return between("of 400 calls, to the new backend", harness.Count(t, 400, s.get(s.web(p)))["web-0"], 5, 80)
	})
}

// trials is the most probation requests that can have failed since an ejection at start.
func trials(start time.Time) int { return int(time.Since(start) / (30 * time.Second)) }

func TestEjectionStopsCallsToAFailingBackend(t *testing.T) {
	s := newScene(t, 3, nil)
	s.backends[0].App.SetFailing(true)
	s.needs(roundRobin, "eject-after", "5", "off", func(p policy) error {
		start := time.Now()
		return between("HTTP failures", s.failures(90, s.get(s.web(p))), 5, 5+trials(start))
	})
	s.needs(roundRobin, "eject-after", "2", "off", func(p policy) error {
		start := time.Now()
		return between("gRPC failures", s.failures(90, s.caller.GRPCCaller(s.grpc(p).Addr())), 2, 2+trials(start))
	})
}

func TestFailureInTrailersCounts(t *testing.T) {
	s := newScene(t, 3, func(index int, _ http.Handler) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/grpc")
			w.Write([]byte{0, 0, 0, 0, 0})
			w.(http.Flusher).Flush()
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", []string{"13", "0", "0"}[index])
		}
	})
	start := time.Now()
	failed := s.failures(60, s.caller.GRPCCaller(s.serviceOn("grpc", webPort, roundRobin).Addr()))
	harness.Must(t, between("failures", failed, 5, 5+trials(start)))
}

func TestEjectedBackendReturnsThroughProbation(t *testing.T) {
	s := newScene(t, 3, nil)
	web := s.web(roundRobin)
	s.backends[0].App.SetFailing(true)
	s.failures(15, s.get(web))
	s.backends[0].App.SetFailing(false)
	s.awaitState(web, 0, "ejected")
	s.awaitState(web, 0, "probation")
	harness.Must(t, between("of 30 calls, to the backend", harness.Count(t, 30, s.get(web))["web-0"], 9, 11))
	s.awaitState(web, 0, "active")
}

func TestDefaultBalancerShunsFailuresWithoutEjection(t *testing.T) {
	s := newScene(t, 3, nil)
	s.backends[0].App.SetFailing(true)
	s.needs(policy{"eject-after": "off"}, "balancer", "p2c", "least-request", func(p policy) error {
		return between("failures in 400 calls", s.failures(400, s.get(s.web(p))), 1, 20)
	})
}

func TestServiceThatFailedAllOverStaysInUseEvenWithoutPanic(t *testing.T) {
	s := newScene(t, 3, nil)
	web := s.web(policy{"balancer": "round-robin", "panic-threshold": "off"})
	s.failures(30, s.caller.HTTP1Caller(web.URL("/?status=500")))
	harness.Must(t, between("failures after the outage", s.failures(30, s.get(web)), 0, 0))
}

func TestPanicUsesEjectedBackendsWhenFewOthersAreLeft(t *testing.T) {
	s := newScene(t, 3, nil)
	setFailing := func(failing bool) {
		s.backends[0].App.SetFailing(failing)
		s.backends[1].App.SetFailing(failing)
	}
	s.needs(roundRobin, "panic-threshold", "50%", "off", func(p policy) error {
		call := s.get(s.web(p))
		setFailing(true)
		s.failures(30, call)
		setFailing(false)
		return between("backends in use after the outage", len(harness.Count(t, 15, call)), 2, 3)
	})
}

func TestRetryBudgetBoundsRetries(t *testing.T) {
	s := newScene(t, 3, nil)
	s.needs(policy{"retry-on": "5xx"}, "retry-budget", "20%", "100%", func(p policy) error {
		failing, before, start := s.caller.HTTP1Caller(s.web(p).URL("/?status=503")), s.requests(), time.Now()
		s.failures(200, failing)
		// A caller that is slow enough lives on the floor of about one retry a second.
		return between("retries of 200 calls", s.requests()-before-200, 30, 40+int(time.Since(start).Seconds()))
	})
}

// Backoff cannot be turned off. Without it, every other call would try the dead backend first.
func TestBackoffSparesADeadBackendAndFindsItAgain(t *testing.T) {
	s := newScene(t, 3, nil)
	web := s.web(roundRobin)
	s.backends[0].App.Close()
	start := time.Now()
	harness.Count(t, 300, s.get(web))
	harness.Must(t, between("attempts at the dead backend", int(s.view(web, 0).Requests), 1, 8+int(time.Since(start)/(5*time.Second))))

	s.backends[0].ServeWeb(webPort)
	call := s.get(web)
	harness.Eventually(t, func() error { return between("its answers", harness.Count(t, 3, call)["web-0"], 1, 3) })
}

func TestWindowWidensPastDeadBackends(t *testing.T) {
	s := newScene(t, 5, nil)
	web := s.web(policy{"window": "2", "subsetting": "rendezvous", "balancer": "round-robin"})
	first := harness.Count(t, 20, s.get(web))
	harness.Must(t, between("backends in use", len(first), 2, 2))
	for _, backend := range s.backends {
		if first[backend.Name] > 0 {
			backend.App.Close()
		}
	}
	harness.Must(t, between("backends in use after those died", len(harness.Count(t, 20, s.get(web))), 2, 2))
}

// healthChecked checks that calls avoid the first backend under a health check, though it would serve them.
func (s *scene) healthChecked(check string, service func(policy) *harness.Service, call func(*harness.Service) harness.Caller) (checked *harness.Service) {
	s.needs(roundRobin, "health-check", check, "off", func(p policy) error {
		web := service(p)
		if p["health-check"] == check {
			checked = web
			s.awaitState(web, 0, "failed-check")
		}
		return between("calls to the sick backend", harness.Count(s.t, 30, call(web))["web-0"], 0, 0)
	})
	return checked
}

func TestHTTPHealthCheck(t *testing.T) {
	var cured atomic.Bool
	s := newScene(t, 3, func(index int, app http.Handler) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if index == 0 && r.URL.Path == "/healthz" && !cured.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			app.ServeHTTP(w, r)
		}
	})
	web := s.healthChecked("http:/healthz", s.web, s.get)
	cured.Store(true)
	s.awaitState(web, 0, "active")
}

func TestGRPCHealthCheck(t *testing.T) {
	s := newScene(t, 3, nil)
	const port = 9191
	sick := grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if info.FullMethod == healthpb.Health_Check_FullMethodName {
			return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}, nil
		}
		return next(ctx, request)
	})
	s.backends[0].ServeGRPC(port, sick)
	s.backends[1].ServeGRPC(port)
	s.backends[2].ServeGRPC(port)
	s.healthChecked("grpc",
		func(p policy) *harness.Service { return s.serviceOn("grpc", port, p) },
		func(web *harness.Service) harness.Caller { return s.caller.GRPCCaller(web.Addr()) })
}

func TestTCPHealthCheckFindsADeadBackendBeforeAnyCall(t *testing.T) {
	s := newScene(t, 3, nil)
	s.backends[0].App.Close()
	s.needs(roundRobin, "health-check", "tcp", "off", func(p policy) error {
		web := s.web(p)
		if p["health-check"] == "tcp" {
			s.awaitState(web, 0, "failed-check")
		}
		harness.Count(t, 30, s.get(web))
		return between("attempts at the dead backend", int(s.view(web, 0).Requests), 0, 0)
	})
}

func TestMaxInFlightRefusesTheExcess(t *testing.T) {
	s := newScene(t, 2, holding)
	s.needs(nil, "max-in-flight", "3", "off", func(p policy) error {
		web := s.web(p)
		_, release := s.hold(web, 3)
		extra := s.do("GET", web.URL("/"), nil)
		release()
		if after := s.do("GET", web.URL("/"), nil); after.status != http.StatusOK {
			t.Errorf("once there was room, a call got %+v", after)
		}
		if extra != (answer{status: http.StatusServiceUnavailable, refusal: "overloaded"}) {
			return fmt.Errorf("a fourth call got %+v", extra)
		}
		return nil
	})
}

func TestTimeoutEndsASlowCall(t *testing.T) {
	s := newScene(t, 2, nil)
	s.needs(nil, "timeout", "100ms", "off", func(p policy) error {
		if got := s.do("GET", s.web(p).URL("/?delay=3s"), nil); got != (answer{status: http.StatusGatewayTimeout, refusal: "timeout"}) {
			return fmt.Errorf("the call got %+v", got)
		}
		return nil
	})
}
