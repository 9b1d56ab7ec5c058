package discovery_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

const heldEndpoints = "outrigger_controller_held_endpoints"

func hasBackend(pod *harness.Pod) func(api.Cluster) error {
	return func(cluster api.Cluster) error {
		if !slices.ContainsFunc(cluster.Backends, func(b api.Backend) bool { return b.Address.Addr() == pod.IP() }) {
			return fmt.Errorf("%s is not among %+v", pod.Name, cluster.Backends)
		}
		return nil
	}
}

// barrier returns once the caller has applied all that the controller meant to send it so far, so that a test can
// show that nothing was held back without timing anything. It waits for later updates on the same stream: two,
// because the first may overtake one that was waiting for an acknowledgement.
func (f *fixture) barrier() {
	f.t.Helper()
	f.caller.Annotate("log-level", "debug")
	f.caller.AwaitReceiving("log-level", "debug")
	f.caller.Annotate("log-level", "info")
	f.caller.AwaitReceiving("log-level", "info")
}

func TestAScaleToZeroIsA503ThatSaysSo(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.service(selectWeb)
	f.caller.AwaitBackends(serviceIP+":80", f.web...)
	f.awaitAnswers(serviceURL, f.web...)
	// A new connection would be refused, so keep one open.
	call := f.caller.HTTP1Caller(serviceURL)
	harness.Count(t, 1, call)
	for _, pod := range f.web {
		pod.Publish(false)
	}
	f.barrier()
	if name, err := call(t.Context()); !isNoEndpoints(err) {
		t.Fatalf("the pods still run but are gone from the cluster, and a call got %q: %v", name, err)
	}
	f.web[1].Publish(true)
	f.caller.AwaitBackends(serviceIP+":80", f.web[1])
	// The sidecar can know of the backend before it has lifted the refusal.
	harness.Eventually(t, func() error {
		conn, err := f.caller.DialContext(t.Context(), "tcp", serviceIP+":80")
		if err != nil {
			return err
		}
		return conn.Close()
	})
	f.awaitAnswers(serviceURL, f.web[1])
}

func TestAChangedSelectorMovesAllTrafficAtOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.web[2].Edit(func(pod *corev1.Pod) { pod.Labels["app"] = "green" })
	f.service(selectWeb, slice("a", 8080, f.web[0], f.web[1]))
	f.awaitAnswers(serviceURL, f.web[0], f.web[1])
	load := harness.StartLoad(t, 2, f.caller.HTTP1Caller(serviceURL), f.caller.HTTP2Caller(serviceURL))
	load.Await(sample)
	f.service("selector: {app: green}, "+port, slice("a", 8080, f.web[2]))
	f.barrier()
	if got := f.answerers(serviceURL); !slices.Equal(got, []string{"web-2"}) {
		t.Errorf("after the change, calls were answered by %v", got)
	}
	load.Await(sample)
	load.StopClean()
}

func TestSlicesThatLoseTheirEndpointsByMistakeCostNoRequest(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.service(selectWeb, slice("a", 8080, f.web...))
	f.awaitAnswers(serviceURL, f.web...)
	load := harness.StartLoad(t, 2, f.caller.HTTP1Caller(serviceURL))
	f.service(selectWeb, slice("a", 8080))
	if held := f.ControllerMetrics().Sum(heldEndpoints); held != 3 {
		t.Errorf("%v endpoints are held, want 3", held)
	}
	f.barrier()
	load.Await(sample)
	f.service(selectWeb, slice("a", 8080, f.web...))
	if held := f.ControllerMetrics().Sum(heldEndpoints); held != 0 {
		t.Errorf("%v endpoints are still held", held)
	}
	load.StopClean()
}
