package admin_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

func awaitMetric(t *testing.T, pod *harness.Pod, name string, labels ...string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if pod.Metrics().Sum(name, labels...) == 0 {
			return fmt.Errorf("%s has no %s%v", pod.Name, name, labels)
		}
		return nil
	})
}

func TestHedgingIsTurnedOnLiveAndShowsEverywhere(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 2)
	// The first copy of a request for /stall is never answered. The others take long enough to hide the machine's jitter.
	var stalled atomic.Bool
	for _, backend := range s.backends {
		backend.ServeHandler(8081, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/stall" && stalled.CompareAndSwap(false, true) {
				<-r.Context().Done()
				return
			}
			time.Sleep(50 * time.Millisecond)
		})
	}
	search := s.lab.Service(harness.ServiceSpec{Name: "search", Namespace: "shop", Ports: harness.Ports("http", 80, 8081)}, s.backends...)
	s.web.AwaitBackends(search.Addr(), s.backends...)
	enableAccessLog(s.web)
	o, explain := operate(t, s.web), "explain "+search.Addr()

	search.Annotate("hedge", "auto")
	o.awaitOutput(explain, "(hedge: auto, set by the Service), once enough replies")
	harness.Count(t, 20, s.web.HTTP1Caller(search.URL("/")))
	o.awaitOutput(explain, "An idempotent request with no reply after")
	awaitMetric(t, s.web, "outrigger_hedge_delay_seconds")

	// A loaded machine can use up the budget, or look like queueing. Calls that are not hedged then time out.
	tap, impatient := o.tap("--path=/stall", "--status=200", "--limit=1"), s.web.HTTP1()
	impatient.Timeout = 2 * time.Second
	harness.Eventually(t, func() error {
		harness.Count(t, 10, s.web.HTTP1Caller(search.URL("/")))
		stalled.Store(false)
		reply, err := impatient.Get(search.URL("/stall"))
		if err == nil {
			reply.Body.Close()
		}
		return err
	})
	harness.Must(t, containsAll(tap(), ": cancelled after", "hedge to shop/cart-"))
	awaitRecord(t, s.web, func(r api.Record) bool {
		return r.Path == "/stall" && r.Status == 200 && len(r.Attempts) == 2 && r.Attempts[0].Lost && r.Attempts[0].Hedge != r.Attempts[1].Hedge
	})
	awaitMetric(t, s.web, "outrigger_hedges_total", `outcome="won"`)
	o.awaitOutput("status", "HEDGED DESTINATION")

	search.Annotate("hedge", "off")
	s.web.AwaitSetting(search.Addr(), "hedge", "off")
	stalled.Store(false)
	if reply, err := impatient.Get(search.URL("/stall")); err == nil {
		reply.Body.Close()
		t.Error("a request was hedged after hedge was turned off")
	}
}

func TestSheddingIsTurnedOnLiveAndShowsEverywhere(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 1)
	backend := s.backends[0]
	unjam := backend.ServeJammed(8081)
	search := s.lab.Service(harness.ServiceSpec{Name: "search", Namespace: "shop", Ports: harness.Ports("http", 80, 8081)}, backend)
	unmeshed := s.lab.Pod(harness.PodSpec{Name: "legacy", Unmeshed: true})
	s.web.AwaitBackends(search.Addr(), backend)
	enableAccessLog(backend)
	caller, receiver := operate(t, s.web), operate(t, backend)

	s.web.CallImpatiently(search.URL("/"))
	backend.Annotate("shed", "auto")
	tap := caller.tap("--status=503", "--limit=1")
	for pod, url := range map[*harness.Pod]string{s.web: search.URL("/"), unmeshed: backend.URL(8081, "/")} {
		if reason := pod.AwaitRefusal(url); reason != "shed" {
			t.Errorf("%s was refused as %s", pod.Name, reason)
		}
	}
	harness.Must(t, containsAll(tap(), "outrigger-error: shed (backend)"))
	receiver.awaitOutput("status", "port 8081 is overloaded", "failed with shed")
	caller.awaitOutput("explain "+search.Addr(), "have shed calls for overload", "Add replicas")
	awaitRecord(t, backend, func(r api.Record) bool { return r.Error == "shed" })
	awaitMetric(t, backend, "outrigger_shed_limit", `port="8081"`)
	awaitMetric(t, backend, "outrigger_limit_hits_total", `limit="shed"`)
	awaitMetric(t, s.web, "outrigger_errors_total", `reason="shed"`)

	unjam()
	receiver.awaitOutput("status", "auto; no port is overloaded")
	harness.Count(t, 20, s.web.HTTP1Caller(search.URL("/")))
}
