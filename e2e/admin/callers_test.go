package admin_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

func TestAReceiverNamesAndCountsEachCaller(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 1)
	cart := s.backends[0]
	legacy := s.lab.Pod(harness.PodSpec{Name: "legacy-0", Namespace: "shop", Workload: "legacy", Unmeshed: true})
	stranger := s.lab.Pod(harness.PodSpec{Name: "stranger", Outside: true})
	for _, caller := range []*harness.Pod{s.web, legacy, stranger} {
		harness.Count(t, 3, caller.HTTP1Caller(cart.URL(8080, "/")))
		caller.Get(cart.URL(8080, "/?status=500"))
	}
	cart.Annotate("allow-from", "shop/checkout")
	cart.AwaitReceiving("allow-from", "shop/checkout")
	for _, caller := range []*harness.Pod{legacy, legacy, s.web} {
		if reply := caller.Get(cart.URL(8080, "/")); reply.Status != http.StatusForbidden {
			t.Fatalf("%+v", reply)
		}
	}

	harness.Eventually(t, func() error {
		metrics := cart.Metrics()
		for caller, want := range map[string][3]float64{
			`caller="shop/web",mtls="true"`: {3, 1, 1}, `caller="shop/legacy",mtls="false"`: {3, 1, 2}, `caller="unmeshed",mtls="false"`: {3, 1, 0},
		} {
			for i, outcome := range []string{"success", "failure", "refused"} {
				series := fmt.Sprintf("outrigger_caller_requests_total{%s,outcome=%q}", caller, outcome)
				if metrics[series] != want[i] {
					return fmt.Errorf("%s is %v, want %v", series, metrics[series], want[i])
				}
			}
		}
		return nil
	})
	status := cart.Status()
	named := func(c api.Caller) bool {
		return c.Address == legacy.IP() && c.Pod == "shop/legacy-0" && c.Workload == "shop/legacy" && !c.MTLS && c.Failed == 1
	}
	if !slices.ContainsFunc(status.Callers.Callers, named) || len(status.Destinations) != 0 {
		t.Errorf("the callers are %+v, and the destinations %+v", status.Callers.Callers, status.Destinations)
	}
	operate(t, cart).awaitOutput("status", fmt.Sprintf("A call from shop/legacy-0 (%s) failed with mtls-required", legacy.IP()),
		"(2 so far from this caller", "sa/web failed with not-allowed", "(1 so far from this caller")
}

func TestAnEjectionIsNotBlamedOnAnEarlierTimeout(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 3)
	s.cart.Annotate("balancer", "round-robin")
	s.cart.Annotate("timeout", "50ms")
	s.web.AwaitSetting(s.cart.Addr(), "timeout", "50ms")
	for range 3 {
		s.web.Get(s.cart.URL("/?delay=1h"))
	}
	s.cart.Annotate("timeout", "")
	s.web.AwaitSetting(s.cart.Addr(), "timeout", "off")
	harness.Count(t, 9, s.web.HTTP1Caller(s.cart.URL("/")))
	s.backends[1].App.SetFailing(true)
	for range 60 {
		s.web.Get(s.cart.URL("/"))
	}
	// The timeouts make a longer run necessary, since its peers have failed too.
	status, cause := s.web.Status(), regexp.MustCompile(`shop/cart-1[^;]*\d+ failures in a row: \d+ × status 503[; ]`)
	if !cause.MatchString(fmt.Sprint(status.Findings)) || !cause.MatchString(fmt.Sprint(status.Events)) {
		t.Errorf("the findings are %+v, and the events %+v", status.Findings, status.Events)
	}
}

func TestPodsThatAreCalledByAddressAreAllShown(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 3)
	callByAddress(s.web, s.backends)
	operate(t, s.web).awaitOutput("status", " 2/3 ", "shop/cart-2 is called by its address, and fails: ", "status 503")
}

// callByAddress calls each of the backends, of which the last fails every call.
func callByAddress(caller *harness.Pod, backends []*harness.Pod) {
	backends[len(backends)-1].App.SetFailing(true)
	for range 10 {
		for _, backend := range backends {
			caller.Get(backend.URL(8080, "/"))
		}
	}
}
