//go:build compat

package compat

import (
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestAReleasedCallerNeitherMultipliesShedRequestsNorEjectsForThem(t *testing.T) {
	t.Parallel()
	l := newLab(t, today)
	pods := l.PodsOf(released.pod("caller"), today.pod("web-a"), today.pod("web-b"))
	caller, backends := pods[0], pods[1:]
	for _, backend := range backends {
		backend.ServeJammed(httpPort)
		backend.Annotate("shed", "auto")
	}
	service := l.Service(harness.ServiceSpec{
		Name: "web", Ports: harness.Ports("http", 80, httpPort),
		Annotations: harness.Annotations{"balancer": "round-robin", "retry-on": "5xx,reset"},
	}, backends...)
	caller.AwaitBackends(service.Addr(), backends...)

	caller.CallImpatiently(service.URL("/"))
	for range 50 {
		if reason := caller.AwaitRefusal(service.URL("/")); reason != "overloaded" {
			t.Fatalf("the reason is %s", reason)
		}
	}
	metrics := caller.Metrics()
	for _, name := range []string{"outrigger_resends_total", "outrigger_retries_total", "outrigger_ejections_total"} {
		if got := metrics.Sum(name); got > 0 {
			t.Errorf("%s is %v", name, got)
		}
	}
	for _, backend := range caller.Explain(service.Addr()).Destination.Clusters[0].Backends {
		if backend.Failures > 0 {
			t.Errorf("%s has %d failures", backend.Pod, backend.Failures)
		}
	}
}
