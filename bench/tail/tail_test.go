// Package tail_test measures tail latency with real processes: a sidecar in each caller and backend
// against a HAProxy in each caller. Run it with `make bench-tail`.
//
// The sides run at the same time, each on backends of its own, and get the same requests at the same
// moments. Requests are sent on schedule whatever became of earlier ones, and timed from the schedule.
package tail_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

const (
	callers     = 20
	backends    = 10
	load        = 0.8
	serviceTime = 20 * time.Millisecond
	rate        = load * backends * float64(time.Second/serviceTime)
	warmup      = int(15 * rate)
	// goal is the most that our p99 may be, as a share of HAProxy's better one.
	goal = 0.75

	// maxOpen is many times the number of requests that a side has open when the machine keeps up.
	maxOpen = 1000

	backendPort = 8080
)

var (
	requests = flag.Int("requests", 60000, "measured requests a side")
	seed     = flag.Uint64("seed", 1, "seed of the arrivals and of each request's work")
)

func TestMain(m *testing.M) { harness.Main(m) }

// oneWorker serves requests one at a time, in order, each for the time that it asks. The worker's day
// is planned on a timeline, so a timer that fires late delays one reply and not the whole queue.
func oneWorker() http.HandlerFunc {
	var lock sync.Mutex
	var freeAt time.Time
	return func(w http.ResponseWriter, r *http.Request) {
		work, err := time.ParseDuration(r.URL.Query().Get("work"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		lock.Lock()
		done := time.Now().Add(max(0, time.Until(freeAt)) + work)
		freeAt = done
		lock.Unlock()
		time.Sleep(time.Until(done))
	}
}

// side is one way of balancing, and what was measured of it.
type side struct {
	name           string
	url            string
	clients        []*http.Client
	latencies      []time.Duration
	open, failures atomic.Int64
}

func startPods(l *harness.Lab, name string, unmeshed bool) (calling, serving []*harness.Pod, clients []*http.Client) {
	serving = l.Pods(backends, harness.PodSpec{Name: name + "-backend", Unmeshed: unmeshed})
	for _, pod := range serving {
		pod.ServeHandler(backendPort, oneWorker())
	}
	calling = l.Pods(callers, harness.PodSpec{Name: name + "-caller", Unmeshed: unmeshed})
	for _, pod := range calling {
		clients = append(clients, &http.Client{Transport: &http.Transport{DialContext: pod.DialContext, MaxIdleConnsPerHost: 64}})
	}
	return calling, serving, clients
}

func startOutrigger(l *harness.Lab) (*side, func() int) {
	calling, serving, clients := startPods(l, "outrigger", false)
	service := l.Service(harness.ServiceSpec{Name: "work", Ports: harness.Ports("http", 80, backendPort)}, serving...)
	for _, pod := range calling {
		pod.AwaitBackends(service.Addr(), serving...)
	}
	attempts := func() (total int) {
		for _, pod := range calling {
			for _, backend := range pod.Explain(service.Addr()).Destination.Clusters[0].Backends {
				total += int(backend.Requests)
			}
		}
		return total
	}
	return &side{name: "outrigger", url: service.URL("/"), clients: clients}, attempts
}

const haproxyConfig = `global
  nbthread 1
  maxconn 400
defaults
  mode http
  http-reuse always
  timeout connect 10s
  timeout client 5m
  timeout server 1m
listen work
  bind 127.0.0.1:8000
  balance %s
`

func startHAProxy(b *testing.B, l *harness.Lab, name, balance string) *side {
	calling, serving, clients := startPods(l, name, true)
	config := fmt.Sprintf(haproxyConfig, balance)
	for _, pod := range serving {
		// random draws from a hash ring, which is even only if weights are high.
		config += fmt.Sprintf("  server %s %s weight 256\n", pod.Name, pod.Addr(backendPort))
	}
	path := filepath.Join(l.Dir, name+".cfg")
	harness.Must(b, lab.WriteFile(path, []byte(config)))
	s := &side{name: "haproxy " + balance, url: "http://127.0.0.1:8000/", clients: clients}
	for i, pod := range calling {
		pod.Spawn("haproxy", "-db", "-f", path)
		harness.Eventually(b, func() error {
			_, err := testapp.Get(b.Context(), clients[i], s.url+"?work=0s")
			return err
		})
	}
	return s
}

// send offers every side the same requests, and returns how late each was sent.
func send(b *testing.B, sides []*side) (lateness []time.Duration) {
	for _, s := range sides {
		s.latencies = make([]time.Duration, warmup+*requests)
	}
	random, due := rand.New(rand.NewPCG(*seed, 0)), time.Now()
	var calls sync.WaitGroup
	defer calls.Wait()
	for n := range warmup + *requests {
		// The rate rises over the first part of the warm-up, while connections are being made.
		pace := rate * min(1, 0.1+3*float64(n)/float64(warmup))
		due = due.Add(time.Duration(random.ExpFloat64() / pace * float64(time.Second)))
		caller, from := random.IntN(callers), due
		query := fmt.Sprintf("?work=%dns", int64(random.ExpFloat64()*float64(serviceTime)))
		time.Sleep(time.Until(due))
		lateness = append(lateness, time.Since(due))
		for i := range sides {
			s := sides[(i+n)%len(sides)] // no side is always first
			if s.open.Add(1) > maxOpen {
				b.Fatalf("%s has over %d of %d requests open, and the last left %v late; is the machine busy with something else?",
					s.name, maxOpen, n+1, time.Since(due))
			}
			calls.Go(func() {
				if _, err := testapp.Get(b.Context(), s.clients[caller], s.url+query); err != nil && s.failures.Add(1) == 1 {
					b.Errorf("%s: %v", s.name, err)
				}
				s.latencies[n] = time.Since(from)
				s.open.Add(-1)
			})
		}
	}
	return lateness
}

// milliseconds returns a quantile of the times that were taken after the warm-up.
func milliseconds(times []time.Duration, quantile float64) float64 {
	sorted := slices.Sorted(slices.Values(times[warmup:]))
	return sorted[int(quantile*float64(len(sorted)-1))].Seconds() * 1000
}

func BenchmarkTail(b *testing.B) {
	harness.Need(b, "haproxy")
	if *requests < 100 {
		b.Fatal("-requests must be at least 100")
	}
	l := harness.New(b)
	ours, attempts := startOutrigger(l)
	sides := []*side{ours, startHAProxy(b, l, "leastconn", "leastconn"), startHAProxy(b, l, "random", "random(2)")}
	lateness := send(b, sides)

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%d callers, %d one-worker backends at %.0f%% load, %v a request, %d requests a side; times in ms\n",
		callers, backends, load*100, serviceTime, *requests)
	fmt.Fprintln(table, "SIDE\tP50\tP90\tP99\tP99.9\tFAILED")
	for _, s := range sides {
		fmt.Fprintf(table, "%s\t%.1f\t%.1f\t%.1f\t%.1f\t%d\n", s.name, milliseconds(s.latencies, 0.5), milliseconds(s.latencies, 0.9),
			milliseconds(s.latencies, 0.99), milliseconds(s.latencies, 0.999), s.failures.Load())
	}
	ratio := milliseconds(ours.latencies, 0.99) / min(milliseconds(sides[1].latencies, 0.99), milliseconds(sides[2].latencies, 0.99))
	average, err := os.ReadFile("/proc/loadavg")
	harness.Must(b, err)
	fmt.Fprintf(table, "Handed back: %.1f%%. Requests left %.1f ms late at p99. Load average: %s.\n",
		100*(float64(attempts())/float64(len(lateness))-1), milliseconds(lateness, 0.99), strings.Fields(string(average))[0])
	fmt.Fprintf(table, "p99 is %.2f times HAProxy's better one; the goal is at most %v.\n", ratio, goal)
	harness.Must(b, table.Flush())

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ratio, "p99/haproxy")
	if ratio > goal {
		b.Error("the goal was missed")
	}
}
