//go:build soak

package limits_test

import (
	"context"
	"flag"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

var (
	churnTime = flag.Duration("churn-time", 10*time.Minute, "run TestAStreamOfShortConnectionsIsSteady for this long")
	churnRate = flag.Int("churn-rate", 400, "its new connections a second")
)

const churnStep = 20 * time.Second

func TestAStreamOfShortConnectionsIsSteady(t *testing.T) {
	if *churnTime < churnStep {
		t.Fatalf("-churn-time must be at least %v", churnStep)
	}
	for _, source := range []string{"caller", "pod"} {
		t.Run(source, func(t *testing.T) {
			l := harness.NewWith(t, harness.Options{NoRace: true})
			callers := l.Pods(4, harness.PodSpec{Name: "caller"})
			cache := l.Pod(harness.PodSpec{Name: "cache", Annotations: harness.Annotations{"source-address": source}})
			cache.ServeTCP(6379, answerWithPeer)
			cache.ServeWeb(8080)
			service := l.Service(harness.ServiceSpec{Name: "cache", Ports: harness.Ports("tcp", 6379, 6379)}, cache)
			var workers []harness.Caller
			for _, caller := range callers {
				// Above 470 a second a client needs this for its own ports, with or without a sidecar.
				harness.Must(t, caller.Sysctl("ipv4/tcp_tw_reuse", "1"))
				pace := rate.NewLimiter(rate.Limit(*churnRate/len(callers)), 50)
				workers = append(workers, func(ctx context.Context) (string, error) {
					pace.Wait(ctx)
					_, err := ping(ctx, caller, service.Addr())
					return cache.Name, err
				})
			}
			get, pace := callers[0].HTTP1Caller(cache.URL(8080, "/")), rate.NewLimiter(10, 1)
			web := func(ctx context.Context) (string, error) {
				pace.Wait(ctx)
				return get(ctx)
			}
			for range int(*churnTime / churnStep) {
				churn(t, cache, workers, web)
			}
		})
	}
}

// churn runs the callers for one step, and reports their rate and what each connection cost the pod's sidecar.
func churn(t *testing.T, pod *harness.Pod, short []harness.Caller, bystander harness.Caller) {
	before, err := pod.Sidecar.Usage()
	harness.Must(t, err)
	start := time.Now()
	load, beside := harness.StartLoad(t, 8, short...), harness.StartLoad(t, 1, bystander)
	time.Sleep(churnStep)
	load.StopClean()
	beside.StopClean()
	after, err := pod.Sidecar.Usage()
	harness.Must(t, err)
	if load.Calls() == 0 || beside.Calls() == 0 {
		t.Fatalf("%d short connections and %d HTTP calls finished in %v", load.Calls(), beside.Calls(), churnStep)
	}
	t.Logf("%.0f connections a second, %v of CPU each", float64(load.Calls())/time.Since(start).Seconds(), (after.CPU-before.CPU)/time.Duration(load.Calls()))
}
