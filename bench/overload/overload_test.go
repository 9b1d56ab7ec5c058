// Package overload_test measures hedge and shed with real processes. Run it with `make bench-overload`.
//
// Each benchmark has one side with the annotation and one without. The sides run at the same time, each on
// pods of its own, and get the same requests at the same moments. Requests are sent on schedule whatever
// became of earlier ones, and timed from the schedule. The applications only sleep.
package overload_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

const (
	callers     = 2
	backendPort = 8080
)

var (
	length = flag.Duration("length", 25*time.Second, "how long each benchmark sends requests")
	seed   = flag.Uint64("seed", 1, "seed of the arrivals and of the stalls")
)

func TestMain(m *testing.M) { harness.Main(m) }

// side is one Service with its callers, and what was measured of it.
type side struct {
	name    string
	url     string
	clients []*http.Client
	// received counts the requests that reached an application.
	received atomic.Int64

	lock sync.Mutex
	// latencies are those of the requests that succeeded in time.
	latencies         []time.Duration
	refused, timedOut int
	// end is when the sending stops, and servedByEnd counts the successes until then.
	end         time.Time
	servedByEnd int
}

// startSides starts a side with the annotation off and one with it on auto. It goes on the namespace, where both kinds may.
func startSides(b *testing.B, annotation string, backends int, newApplication func(index int) func()) (off, auto *side) {
	l := harness.New(b)
	start := func(value string) *side {
		s, namespace := &side{name: annotation + ": " + value}, annotation+"-"+value
		serving := l.Pods(backends, harness.PodSpec{Name: value + "-backend", Namespace: namespace})
		calling := l.Pods(callers, harness.PodSpec{Name: value + "-caller", Namespace: namespace})
		l.AnnotateNamespace(namespace, annotation, value)
		for i, pod := range serving {
			work := newApplication(i)
			pod.ServeHandler(backendPort, func(http.ResponseWriter, *http.Request) {
				s.received.Add(1)
				work()
			})
		}
		service := l.Service(harness.ServiceSpec{Name: "work", Namespace: namespace, Ports: harness.Ports("http", 80, backendPort)}, serving...)
		s.url = service.URL("/")
		for _, pod := range calling {
			pod.AwaitBackends(service.Addr(), serving...)
			s.clients = append(s.clients, pod.HTTP1())
		}
		if annotation == "shed" {
			for _, pod := range serving {
				pod.AwaitReceiving(annotation, value)
			}
			return s
		}
		for _, pod := range calling {
			pod.AwaitSetting(service.Addr(), annotation, value)
		}
		return s
	}
	return start("off"), start("auto")
}

func (s *side) call(caller int, due time.Time, timeout time.Duration) {
	ctx, cancel := context.WithDeadline(context.Background(), due.Add(timeout))
	defer cancel()
	_, err := testapp.Get(ctx, s.clients[caller], s.url)
	latency := time.Since(due)
	s.lock.Lock()
	defer s.lock.Unlock()
	switch {
	case latency >= timeout:
		s.timedOut++
	case err != nil:
		s.refused++
	default:
		s.latencies = append(s.latencies, latency)
		if due.Add(latency).Before(s.end) {
			s.servedByEnd++
		}
	}
}

func (s *side) milliseconds(quantile float64) float64 {
	if len(s.latencies) == 0 {
		return 0
	}
	slices.Sort(s.latencies)
	return s.latencies[int(quantile*float64(len(s.latencies)-1))].Seconds() * 1000
}

// send offers both sides the same random arrivals, and returns their number.
func send(perSecond float64, timeout time.Duration, sides ...*side) (sent int) {
	random, start := rand.New(rand.NewPCG(*seed, 0)), time.Now()
	for _, s := range sides {
		s.end = start.Add(*length)
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	for offset := time.Duration(0); offset < *length; sent++ {
		caller, due := random.IntN(callers), start.Add(offset)
		time.Sleep(time.Until(due))
		for i := range sides {
			s := sides[(i+sent)%len(sides)] // no side is always first
			calls.Go(func() { s.call(caller, due, timeout) })
		}
		offset += time.Duration(random.ExpFloat64() / perSecond * float64(time.Second))
	}
	return sent
}

func printTable(b *testing.B, title string, sent int, sides ...*side) {
	average, err := os.ReadFile("/proc/loadavg")
	harness.Must(b, err)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s. %d requests a side; times in ms; load average %s.\n", title, sent, strings.Fields(string(average))[0])
	fmt.Fprintln(table, "SIDE\tSERVED\tREFUSED\tTIMED OUT\tREACHED AN APPLICATION\tP50\tP99")
	for _, s := range sides {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%.1f\t%.1f\n", s.name, len(s.latencies), s.refused, s.timedOut, s.received.Load(),
			s.milliseconds(0.5), s.milliseconds(0.99))
	}
	harness.Must(b, table.Flush())
	b.ReportMetric(0, "ns/op")
}

func BenchmarkHedge(b *testing.B) {
	const (
		backends, perSecond = 4, 120
		usual, stall        = 10 * time.Millisecond, 400 * time.Millisecond
		stallEvery          = 30
		goalMilliseconds    = 100
	)
	off, auto := startSides(b, "hedge", backends, func(index int) func() {
		var lock sync.Mutex
		random := rand.New(rand.NewPCG(*seed, uint64(1+index)))
		return func() {
			lock.Lock()
			stalls := random.IntN(stallEvery) == 0
			lock.Unlock()
			if stalls {
				time.Sleep(stall)
			}
			time.Sleep(usual)
		}
	})
	sent := send(perSecond, harness.Patience, off, auto)
	printTable(b, fmt.Sprintf("%d backends answer in %v, and one request in %d stalls for %v", backends, usual, stallEvery, stall), sent, off, auto)
	p99, added := auto.milliseconds(0.99), float64(auto.received.Load())/float64(sent)-1
	fmt.Printf("p99 is %.2f times that without hedges, which added %.1f%%. The goal is under %d ms.\n", p99/off.milliseconds(0.99), 100*added, goalMilliseconds)
	b.ReportMetric(p99, "p99-ms")
	if p99 >= goalMilliseconds || added > 0.1 || len(auto.latencies) < sent {
		b.Error("the goal was missed")
	}
}

func BenchmarkShed(b *testing.B) {
	const (
		backends, workers = 2, 4
		work              = 50 * time.Millisecond
		capacity          = backends * workers * float64(time.Second/work)
		goal              = 0.9
	)
	// The workers take requests in order, and never look whether a client is still there. Their time is
	// planned on a timeline, so a timer that fires late delays one reply and not the whole queue.
	off, auto := startSides(b, "shed", backends, func(int) func() {
		var lock sync.Mutex
		var freeAt [workers]time.Time
		var turn int
		return func() {
			lock.Lock()
			done := time.Now().Add(max(0, time.Until(freeAt[turn])) + work)
			freeAt[turn], turn = done, (turn+1)%workers
			lock.Unlock()
			select {
			case <-time.After(time.Until(done)):
			case <-b.Context().Done():
			}
		}
	})
	sent := send(2*capacity, time.Second, off, auto)
	printTable(b, fmt.Sprintf("%d backends with %d workers and %v a request, at 200%% load with 1 s timeouts", backends, workers, work), sent, off, auto)
	goodput := func(s *side) float64 { return float64(s.servedByEnd) / length.Seconds() / capacity }
	fmt.Printf("Goodput from the first request on is %.1f%% of capacity, and %.1f%% without shedding. The goal is above %.0f%%.\n",
		100*goodput(auto), 100*goodput(off), 100*goal)
	b.ReportMetric(goodput(auto), "goodput/capacity")
	if goodput(auto) <= goal {
		b.Error("the goal was missed")
	}
}
