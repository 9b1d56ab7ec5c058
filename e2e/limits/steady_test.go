//go:build soak

package limits_test

import (
	"context"
	"flag"
	"fmt"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

var (
	churnTime = flag.Duration("churn-time", 10*time.Minute, "run TestAStreamOfShortConnectionsIsSteady for this long")
	churnRate = flag.Int("churn-rate", 2000, "its new connections a second")
)

const (
	churnStep    = 30 * time.Second
	churnCallers = 4
)

func TestAStreamOfShortConnectionsIsSteady(t *testing.T) {
	harness.Need(t, "redis-server", "redis-benchmark")
	if *churnTime < churnStep {
		t.Fatalf("-churn-time must be at least %v", churnStep)
	}
	for _, source := range []string{"caller", "pod"} {
		t.Run(source, func(t *testing.T) {
			l := harness.NewWith(t, harness.Options{NoRace: true})
			callers := l.Pods(churnCallers, harness.PodSpec{Name: "caller"})
			cache := l.Pod(harness.PodSpec{Name: "cache", Annotations: harness.Annotations{"source-address": source}})
			startRedis(t, cache)
			cache.ServeWeb(8080)
			service := l.Service(harness.ServiceSpec{Name: "cache", Ports: harness.Ports("tcp", 6379, 6379)}, cache)
			// Each caller makes a second's worth of connections at once, with one PING on each, and closes them first.
			batch := *churnRate / churnCallers
			command := lab.Command{Args: []string{
				"redis-benchmark", "-h", service.IPs[0].String(), "-t", "ping_mbulk", "-k", "0", "-c", "50", "-n", fmt.Sprint(batch), "-q",
			}}
			var batches []harness.Caller
			for _, caller := range callers {
				// Above 470 a second a client needs this for its own ports, with or without a sidecar.
				harness.Must(t, caller.Sysctl("ipv4/tcp_tw_reuse", "1"))
				pace := rate.NewLimiter(1, 3)
				batches = append(batches, func(ctx context.Context) (string, error) {
					pace.Wait(ctx)
					_, err := caller.Run(ctx, command) // which fails if a connection does
					return cache.Name, err
				})
			}
			get, pace := callers[0].HTTP1Caller(cache.URL(8080, "/")), rate.NewLimiter(10, 1)
			web := func(ctx context.Context) (string, error) {
				pace.Wait(ctx)
				return get(ctx)
			}
			for range int(*churnTime / churnStep) {
				churn(t, cache, batches, web)
			}
		})
	}
}

func startRedis(t *testing.T, pod *harness.Pod) {
	server, err := pod.Start(lab.Command{Args: []string{"redis-server", "--save", "", "--protected-mode", "no"}})
	harness.Must(t, err)
	harness.Must(t, server.Await(harness.Context(t), func() error {
		_, err := pod.Run(t.Context(), lab.Command{Args: []string{"redis-cli", "ping"}})
		return err
	}))
}

// redisConnections is how many connections the pod's Redis has accepted.
func redisConnections(t *testing.T, pod *harness.Pod) (count int) {
	_, err := fmt.Sscan(pod.Exec("sh", "-c", "redis-cli info stats | sed -n 's/^total_connections_received://p'"), &count)
	harness.Must(t, err)
	return count
}

// churn runs the callers for one step, and reports their rate and what each connection cost the pod's sidecar.
func churn(t *testing.T, pod *harness.Pod, batches []harness.Caller, bystander harness.Caller) {
	before, err := pod.Sidecar.Usage()
	harness.Must(t, err)
	start, earlier := time.Now(), redisConnections(t, pod)
	load, beside := harness.StartLoad(t, 1, batches...), harness.StartLoad(t, 1, bystander)
	time.Sleep(churnStep)
	load.StopClean()
	beside.StopClean()
	after, err := pod.Sidecar.Usage()
	harness.Must(t, err)
	if load.Calls() == 0 || beside.Calls() == 0 {
		t.Fatalf("%d batches of connections and %d HTTP calls finished in %v", load.Calls(), beside.Calls(), churnStep)
	}
	connections := redisConnections(t, pod) - earlier
	t.Logf("%.0f connections a second, %v of CPU each", float64(connections)/time.Since(start).Seconds(), (after.CPU-before.CPU)/time.Duration(connections))
}
