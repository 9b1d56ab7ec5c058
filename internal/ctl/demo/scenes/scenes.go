package scenes

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

// A tally records calls made from several goroutines.
type tally struct {
	mu        sync.Mutex
	answers   map[string]int
	latencies []time.Duration
}

// run has each of several workers make calls one at a time, and stops at the first failure.
func run(ctx context.Context, workers, callsEach int, call func(ctx context.Context, worker, n int) (string, error)) (*tally, error) {
	t := &tally{answers: map[string]int{}}
	group, ctx := errgroup.WithContext(ctx)
	for worker := range workers {
		group.Go(func() error {
			for n := range callsEach {
				start := time.Now()
				name, err := call(ctx, worker, n)
				if err != nil {
					return err
				}
				t.add(name, time.Since(start))
			}
			return nil
		})
	}
	return t, group.Wait()
}

func (t *tally) add(name string, latency time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.answers[name]++
	t.latencies = append(t.latencies, latency)
}

func (t *tally) percentile(p int) time.Duration {
	slices.Sort(t.latencies)
	return t.latencies[len(t.latencies)*p/100].Round(100 * time.Microsecond)
}

const pinnedCalls = 1000

var pinnedScene = scene{
	heading:     fmt.Sprintf("One gRPC connection, %d calls, %d backends", pinnedCalls, fewBackends),
	explanation: "kube-proxy picks a backend for each connection. The sidecar picks one for each call.",
	measure: func(ctx context.Context, f *fleet) ([]string, error) {
		service, err := f.serve(ctx, fewBackends, lab.ServiceSpec{Name: "pinned", Ports: []lab.Port{{Name: "grpc", Port: 9001}}})
		if err != nil {
			return nil, err
		}
		conn, err := testapp.DialGRPC(f.callers[0].DialContext, service.Addr())
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		t, err := run(ctx, 1, pinnedCalls, func(ctx context.Context, _, _ int) (string, error) { return testapp.Call(ctx, conn) })
		var lines []string
		for _, backend := range f.backends[:fewBackends] {
			const callsPerMark = pinnedCalls / 40
			count := t.answers[backend.Name]
			lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %5d %s", backend.Name, count, strings.Repeat("#", count/callsPerMark))))
		}
		return lines, err
	},
}

const (
	windowPort  = 9002
	windowCalls = 480
)

var windowScene = scene{
	heading:     fmt.Sprintf("Connections between %d callers and %d backends", callerCount, backendCount),
	explanation: "A client that spreads its own calls connects to every backend. A sidecar keeps to its window, here 4.",
	measure: func(ctx context.Context, f *fleet) ([]string, error) {
		service, err := f.serve(ctx, backendCount, lab.ServiceSpec{
			Name: "window", Ports: []lab.Port{{Name: "grpc", Port: windowPort}}, Annotations: map[string]string{"window": "4"},
		})
		if err != nil {
			return nil, err
		}
		targets := []string{service.Addr()}
		if !f.meshed {
			targets = nil
			for _, backend := range f.backends {
				targets = append(targets, backend.Addr(windowPort))
			}
		}
		conns := make([][]*grpc.ClientConn, len(f.callers))
		for i, caller := range f.callers {
			for _, target := range targets {
				conn, err := testapp.DialGRPC(caller.DialContext, target)
				if err != nil {
					return nil, err
				}
				defer conn.Close()
				conns[i] = append(conns[i], conn)
			}
		}
		t, err := run(ctx, len(f.callers), windowCalls, func(ctx context.Context, caller, n int) (string, error) {
			return testapp.Call(ctx, conns[caller][n%len(targets)])
		})
		if err != nil {
			return nil, err
		}
		connections, err := f.connectionsToBackends(windowPort)
		busiest := float64(slices.Max(slices.Collect(maps.Values(t.answers)))) / (callerCount * windowCalls / backendCount)
		return []string{fmt.Sprintf("%3d connections; %d backends in use, the busiest at %.2f times the mean", connections, len(t.answers), busiest)}, err
	},
}

// connectionsToBackends asks each caller's kernel.
func (f *fleet) connectionsToBackends(port uint16) (count int, err error) {
	for _, caller := range f.callers {
		sockets, err := caller.Sockets()
		if err != nil {
			return 0, err
		}
		for _, socket := range sockets {
			if slices.ContainsFunc(f.backends, func(backend *lab.Pod) bool { return socket.Remote.String() == backend.Addr(port) }) {
				count++
			}
		}
	}
	return count, nil
}

const (
	usualDelay, slowDelay = 5 * time.Millisecond, 100 * time.Millisecond
	slowWorkers           = 8
	slowCallsEach         = 150
)

var slowScene = scene{
	heading:     fmt.Sprintf("One backend of %d takes %v, the others %v", fewBackends, slowDelay, usualDelay),
	explanation: "Each HTTP request is on a new connection, so kube-proxy spreads them too, but blindly.",
	measure: func(ctx context.Context, f *fleet) ([]string, error) {
		service, err := f.serve(ctx, fewBackends, lab.ServiceSpec{Name: "slow", Ports: []lab.Port{{Name: "http", Port: 9003}}})
		if err != nil {
			return nil, err
		}
		for _, app := range f.apps {
			app.SetDelay(usualDelay)
		}
		f.apps[0].SetDelay(slowDelay)
		client := &http.Client{Transport: &http.Transport{DialContext: f.callers[0].DialContext, DisableKeepAlives: true}}
		t, err := run(ctx, slowWorkers, slowCallsEach, func(ctx context.Context, _, _ int) (string, error) {
			return testapp.Get(ctx, client, "http://"+service.Addr())
		})
		if err != nil {
			return nil, err
		}
		share := 100 * float64(t.answers[f.backends[0].Name]) / float64(len(t.latencies))
		return []string{fmt.Sprintf("the slow one got %4.1f%% of %d requests; p50 %v, p90 %v, p99 %v",
			share, len(t.latencies), t.percentile(50), t.percentile(90), t.percentile(99))}, nil
	},
}
