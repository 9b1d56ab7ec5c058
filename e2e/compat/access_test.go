//go:build compat

package compat

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

var limitFor = flag.Duration("limit-for", 0, "load a rate limit for this long, and require that it admits its rate within 5%")

func awaitStatus(t *testing.T, caller *harness.Pod, url string, want int) {
	t.Helper()
	harness.Eventually(t, func() error {
		if reply := caller.Get(url); reply.Status != want {
			return fmt.Errorf("%s got %+v, want %d", caller.Name, reply, want)
		}
		return nil
	})
}

func TestAReleasedSidecarAdmitsNobodyWhomAllowWouldRefuse(t *testing.T) {
	t.Parallel()
	l := newLab(t, today)
	pods := l.PodsOf(today.pod("frontend"), today.pod("prom"), harness.PodSpec{Name: "outsider", Unmeshed: true}, harness.PodSpec{Name: "web", Binaries: released.binaries})
	frontend, prom, outsider, web := pods[0], pods[1], pods[2], pods[3]
	web.ServeWeb(8080)
	url := web.URL(8080, "/")
	awaitStatus(t, prom, url, http.StatusOK)

	l.AnnotateNamespace("default", "allow", "[{from: default/frontend}, {from: [default/prom, 0.0.0.0/0], paths: /metrics}]")
	awaitStatus(t, prom, url, http.StatusForbidden)
	awaitStatus(t, outsider, url, http.StatusForbidden)
	awaitStatus(t, frontend, url, http.StatusOK)

	l.AnnotateNamespace("default", "enforcement", "audit")
	awaitStatus(t, prom, url, http.StatusOK)
	awaitStatus(t, outsider, url, http.StatusOK)
}

func TestARateLimitHoldsThroughEitherReleasesCaller(t *testing.T) {
	const perSecond, usualLatency = 20, 20 * time.Millisecond
	for _, calling := range []*version{released, today} {
		t.Run(calling.name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, today)
			spec := today.pod("web")
			spec.Annotations["rate-limit"] = fmt.Sprintf("rate: %d/s", perSecond)
			caller, backends := l.Pod(calling.pod("caller")), l.Pods(2, spec)
			var served, refused, refusedAtOnce atomic.Int64
			for _, backend := range backends {
				backend.ServeHandler(8080, func(http.ResponseWriter, *http.Request) {
					served.Add(1)
					time.Sleep(usualLatency)
				})
			}
			web := l.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("http", 80, 8080)}, backends...)
			for _, backend := range backends {
				caller.Get(backend.URL(8080, "/")) // from which it learns how long a reply takes
			}

			client, began := caller.HTTP1(), time.Now()
			var workers sync.WaitGroup
			for range 8 {
				workers.Go(func() {
					for (time.Since(began) < *limitFor || refused.Load() < 100) && !t.Failed() {
						sent := time.Now()
						reply, err := client.Get(web.URL("/"))
						if err != nil {
							t.Error(err)
							return
						}
						io.Copy(io.Discard, reply.Body)
						if reply.StatusCode == http.StatusOK {
							continue
						}
						refused.Add(1)
						if time.Since(sent) < usualLatency {
							refusedAtOnce.Add(1)
						}
						if reply.StatusCode != http.StatusTooManyRequests || reply.Header.Get("Retry-After") != "1" || reply.Header.Get("Outrigger-Error") != "rate-limited" {
							t.Errorf("got %s %v", reply.Status, reply.Header)
						}
					}
				})
			}
			workers.Wait()

			allowed := float64(len(backends)) * (perSecond*(time.Since(began).Seconds()+1) + 1)
			t.Logf("%d served of the %.0f that the limits allow, and %d refused", served.Load(), allowed, refused.Load())
			if got := float64(served.Load()); got > allowed || *limitFor > 0 && got < 0.95*allowed {
				t.Error("the limit does not hold")
			}
			if refusedAtOnce.Load() > 0 {
				t.Errorf("%d refusals came sooner than a reply, and so made their backend look fast", refusedAtOnce.Load())
			}
			var counted int64
			for _, backend := range backends {
				for _, refusal := range harness.AdminJSON[api.Callers](backend, "/callers").Callers[0].Refusals {
					counted += int64(refusal.Count)
				}
			}
			if counted != refused.Load() {
				t.Errorf("%d refusals were made for %d requests", counted, refused.Load())
			}
			for _, backend := range caller.Explain(web.Addr()).Destination.Clusters[0].Backends {
				if backend.Failures > 0 || !backend.EjectedUntil.IsZero() {
					t.Errorf("the caller blames %+v", backend)
				}
			}
		})
	}
}
