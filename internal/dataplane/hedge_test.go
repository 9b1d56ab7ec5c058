package dataplane_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const (
	// hedgeAfter is long enough that an application which answers at once is seldom hedged, even on a loaded machine.
	hedgeAfter = 400 * time.Millisecond
	// warmUpTime is what ordinary requests take. It is well above the machine's jitter, which would look like queueing.
	warmUpTime = 80 * time.Millisecond
)

// copyOf is one copy of a request at an application, which waits for the test to say what to do with it.
type copyOf struct {
	app     int
	request *http.Request
	body    string
	act     chan func(http.ResponseWriter)
}

func (c *copyOf) answer(status int, body string) {
	c.act <- func(w http.ResponseWriter) {
		w.WriteHeader(status)
		io.WriteString(w, body)
	}
}

func (c *copyOf) crash() { c.act <- func(http.ResponseWriter) { panic(http.ErrAbortHandler) } }

// race is a rig whose applications give the test every request for /race.
type race struct {
	*rig
	client *http.Client
	copies chan *copyOf
	// records gets the caller's attempts for each such request.
	records chan []report.Attempt
}

func annotations(pairs ...string) policy.Annotations {
	all := policy.Annotations{}
	for pair := range slices.Chunk(pairs, 2) {
		all[policy.Prefix+pair[0]] = pair[1]
	}
	return all
}

func newRace(t *testing.T, way path, version2 bool, call ...string) *race {
	call = append([]string{"hedge", hedgeAfter.String(), "hand-back", "off"}, call...)
	r := &race{rig: newRig(t, way, setup{apps: 3, call: annotations(call...)}), copies: make(chan *copyOf, 8), records: make(chan []report.Attempt, 8)}
	r.client = r.httpClient(version2)
	for i, a := range r.apps {
		a.serve(func(w http.ResponseWriter, request *http.Request) {
			if request.URL.Path != "/race" {
				time.Sleep(warmUpTime)
				return
			}
			body, _ := io.ReadAll(request.Body)
			c := &copyOf{app: i, request: request, body: string(body), act: make(chan func(http.ResponseWriter), 1)}
			r.copies <- c
			select {
			case act := <-c.act:
				act(w)
			case <-request.Context().Done():
			}
		})
	}
	r.entry.mu.Lock()
	defer r.entry.mu.Unlock()
	r.entry.onRequest = func(record *report.Request) {
		if record.Head.Target == "/race" {
			r.records <- slices.Clone(record.Attempts)
		}
	}
	return r
}

// onBothPaths runs a case to unmeshed and to meshed backends, in both versions of HTTP, with hedges in the budget.
func onBothPaths(t *testing.T, call []string, run func(*race)) {
	t.Parallel()
	for _, way := range []path{outboundOnly, twoSidecars} {
		for _, version2 := range []bool{false, true} {
			t.Run(fmt.Sprint(way, ",HTTP2=", version2), func(t *testing.T) {
				t.Parallel()
				r := newRace(t, way, version2, call...)
				r.earnHedges()
				run(r)
				r.awaitNoRequests()
			})
		}
	}
}

// warmUp opens the connections, and pays for a few hedges.
func (r *race) warmUp() {
	var calls sync.WaitGroup
	for range 50 {
		calls.Go(func() { <-r.send(context.Background(), must(http.NewRequest("GET", "http://web/", nil))) })
		time.Sleep(warmUpTime / 8)
	}
	calls.Wait()
}

// earnHedges warms up until a request is seen to be hedged. On a loaded machine the backends may at first seem to queue.
func (r *race) earnHedges() {
	r.Helper()
	eventually(r, "a request is hedged", func() bool {
		r.warmUp()
		r.entry.mu.Lock()
		r.entry.limits = nil
		r.entry.mu.Unlock()
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		r.send(ctx, raceRequest("GET", nil))
		receive(r, "the request", r.copies)
		eventually(r, "a hedge is made or refused", func() bool {
			return len(r.copies) > 0 || r.entry.hit(report.LimitHedgeQueueing) || r.entry.hit(report.LimitHedgeBudget)
		})
		hedged := len(r.copies) > 0
		if hedged {
			<-r.copies
		}
		cancel()
		receive(r, "the record", r.records)
		return hedged
	})
}

func (r *rig) awaitNoRequests() {
	r.Helper()
	for _, s := range r.sidecars {
		eventually(r, "the sidecar holds no request", func() bool {
			held := must(s.Held(context.Background()))
			return held.Exchanges == 0 && held.Load == 0 && held.Users == 0 && held.Kept == 0
		})
	}
}

// send returns the reply's status and body, or the error.
func (r *race) send(ctx context.Context, request *http.Request) <-chan string {
	done := make(chan string, 1)
	go func() {
		reply, err := r.client.Do(request.WithContext(ctx))
		if err != nil {
			done <- err.Error()
			return
		}
		defer reply.Body.Close()
		body, _ := io.ReadAll(reply.Body)
		done <- fmt.Sprintf("%d %s", reply.StatusCode, body)
	}()
	return done
}

func raceRequest(method string, body io.Reader) *http.Request {
	return must(http.NewRequest(method, "http://web/race", body))
}

func receive[T any](t testing.TB, what string, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}

// start sends a request, and returns once two applications have it.
func (r *race) start(ctx context.Context, request *http.Request) (first, hedge *copyOf, reply <-chan string) {
	r.Helper()
	reply = r.send(ctx, request)
	first, hedge = receive(r, "the request", r.copies), receive(r, "its hedge", r.copies)
	if first.app == hedge.app {
		r.Fatal("the hedge went to the same backend")
	}
	return first, hedge, reply
}

func (r *race) startGet() (first, hedge *copyOf, reply <-chan string) {
	r.Helper()
	return r.start(r.Context(), raceRequest("GET", nil))
}

func (r *race) expectReply(reply <-chan string, want string) {
	r.Helper()
	if got := receive(r, "the reply", reply); !strings.HasPrefix(got, want) {
		r.Fatalf("got %q, want %q", got, want)
	}
}

func (r *race) expectCancelled(c *copyOf) {
	r.Helper()
	receive(r, "the loser to be cancelled", c.request.Context().Done())
}

// awaitLeases waits until the caller has that many attempts open.
func (r *race) awaitLeases(n int) {
	r.Helper()
	eventually(r, "the caller has ended an attempt", func() bool { return must(r.entry.Held(r.Context())).Users == n })
}

// expectNoHedge sends a request that is answered well after a hedge was due.
func (r *race) expectNoHedge(request *http.Request) {
	r.Helper()
	reply := r.send(r.Context(), request)
	only := receive(r, "the request", r.copies)
	time.Sleep(2 * hedgeAfter)
	only.answer(200, "only")
	r.expectReply(reply, "200 only")
	if attempts := receive(r, "the record", r.records); len(attempts) != 1 {
		r.Fatalf("the attempts were %+v", attempts)
	}
}

func TestTheFirstReplyToAHedgedRequestWinsAndTheOtherIsCancelled(t *testing.T) {
	onBothPaths(t, nil, func(r *race) {
		first, hedge, reply := r.startGet()
		first.answer(200, "first")
		r.expectReply(reply, "200 first")
		r.expectCancelled(hedge)
		if a := <-r.records; len(a) != 2 || !a[0].Hedge || !a[0].Lost || a[1].Hedge || a[1].Lost {
			r.Errorf("the attempts were %+v", a)
		}

		long := strings.Repeat("hedge", 200_000)
		first, hedge, reply = r.startGet()
		hedge.answer(200, long)
		r.expectReply(reply, "200 "+long)
		r.expectCancelled(first)
		if a := <-r.records; len(a) != 2 || a[0].Hedge || !a[0].Lost || !a[1].Hedge || a[1].Lost || a[1].Status != 200 {
			r.Errorf("the attempts were %+v", a)
		}
		for _, backend := range must(r.entry.State(r.Context())).Destinations[0].Clusters[0].Balancer.Backends {
			if backend.Failures > 0 {
				r.Errorf("losing counted as a failure: %+v", backend)
			}
		}
	})
}

func TestAHedgeWaitsForTheWholeRequestAndCarriesItsBodyAndTrailers(t *testing.T) {
	onBothPaths(t, nil, func(r *race) {
		body, writer := io.Pipe()
		request := raceRequest("PUT", body)
		request.Trailer = http.Header{"Checksum": {"7"}}
		go func() {
			io.WriteString(writer, "slow ")
			time.Sleep(2 * hedgeAfter)
			io.WriteString(writer, "body")
			writer.Close()
		}()
		first, hedge, reply := r.start(r.Context(), request)
		for _, c := range []*copyOf{first, hedge} {
			if c.body != "slow body" || c.request.Trailer.Get("Checksum") != "7" {
				r.Errorf("got %q with trailers %v", c.body, c.request.Trailer)
			}
		}
		hedge.answer(200, "hedge")
		r.expectReply(reply, "200 hedge")
	})
}

func TestAHedgeThatFailsLeavesTheFirstAttemptToAnswer(t *testing.T) {
	onBothPaths(t, nil, func(r *race) {
		for _, fail := range []func(*copyOf){func(c *copyOf) { c.answer(503, "no") }, func(c *copyOf) {
			c.act <- func(w http.ResponseWriter) {
				w.WriteHeader(http.StatusEarlyHints) // so that no sidecar takes the crash for a stale connection
				panic(http.ErrAbortHandler)
			}
		}} {
			first, hedge, reply := r.startGet()
			fail(hedge)
			r.awaitLeases(1)
			first.answer(200, "first")
			r.expectReply(reply, "200 first")
		}
	})
}

func TestAHedgeTakesOverFromAFirstAttemptThatFails(t *testing.T) {
	onBothPaths(t, []string{"retry-on", "503,non-idempotent"}, func(r *race) {
		for _, fail := range []func(*copyOf){func(c *copyOf) { c.answer(503, "no") }, (*copyOf).crash} {
			first, hedge, reply := r.start(r.Context(), raceRequest("POST", strings.NewReader("order")))
			fail(first)
			r.awaitLeases(1)
			hedge.answer(200, "hedge")
			r.expectReply(reply, "200 hedge")
			if a := <-r.records; len(a) != 2 {
				r.Errorf("the attempts were %+v", a)
			}
		}
	})
}

func TestAHedgedRequestIsRetriedWhenBothAttemptsHaveFailed(t *testing.T) {
	onBothPaths(t, []string{"retry-on", "503"}, func(r *race) {
		first, hedge, reply := r.startGet()
		first.answer(503, "no")
		hedge.answer(503, "no")
		retry := receive(r, "the retry", r.copies)
		if retry.app == first.app || retry.app == hedge.app {
			r.Error("the retry went to a backend that had failed")
		}
		retry.answer(200, "retry")
		r.expectReply(reply, "200 retry")
	})
}

func TestAClientThatGivesUpOrTimesOutEndsBothAttempts(t *testing.T) {
	onBothPaths(t, []string{"timeout", "3s"}, func(r *race) {
		ctx, cancel := context.WithCancel(r.Context())
		first, hedge, _ := r.start(ctx, raceRequest("GET", nil))
		cancel()
		r.expectCancelled(first)
		r.expectCancelled(hedge)

		first, hedge, reply := r.startGet()
		r.expectReply(reply, "504 ")
		r.expectCancelled(first)
		r.expectCancelled(hedge)
	})
}

func TestAPostOrALongBodyIsNotHedged(t *testing.T) {
	onBothPaths(t, nil, func(r *race) {
		r.expectNoHedge(raceRequest("POST", strings.NewReader("order")))
		r.expectNoHedge(raceRequest("PUT", strings.NewReader(strings.Repeat("x", 400_000))))
	})
}

func TestAnUpgradeIsNotHedged(t *testing.T) {
	t.Parallel()
	r := newRace(t, twoSidecars, false)
	r.earnHedges()
	request := raceRequest("GET", nil)
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	r.expectNoHedge(request)
}

func TestARequestThatMustKeepToItsBackendIsNotHedged(t *testing.T) {
	t.Parallel()
	for name, call := range map[string][]string{
		"a strict hash":    {"balancer", "hash", "hash-load-factor", "off"},
		"traffic-percent":  {"traffic-percent", "0"},
		"session affinity": nil,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRace(t, outboundOnly, false, call...)
			if call == nil {
				r.editRoute(func(route *mesh.Route) { route.Targets[0].Cluster.AffinitySeconds = 600 })
			}
			r.warmUp()
			r.expectNoHedge(raceRequest("GET", nil))
		})
	}
}

func TestAHedgeKeepsWithinMaxInFlight(t *testing.T) {
	t.Parallel()
	r := newRace(t, outboundOnly, false, "max-in-flight", "1")
	for range 10 {
		<-r.send(r.Context(), must(http.NewRequest("GET", "http://web/", nil)))
	}
	r.expectNoHedge(raceRequest("GET", nil))
}

func TestOnlyTheFirstAttemptsInterimRepliesReachTheClient(t *testing.T) {
	t.Parallel()
	r := newRace(t, twoSidecars, false)
	r.earnHedges()
	client := r.dial()
	client.send("GET /race HTTP/1.1\r\nHost: web\r\n\r\n")
	first, hedge := receive(r, "the request", r.copies), receive(r, "its hedge", r.copies)
	first.act <- func(w http.ResponseWriter) {
		w.Header().Set("Link", "first")
		w.WriteHeader(http.StatusEarlyHints)
		<-first.request.Context().Done()
	}
	if reply := client.reply(); reply.StatusCode != 103 || reply.Header.Get("Link") != "first" {
		t.Fatalf("got %+v", reply)
	}
	hedge.act <- func(w http.ResponseWriter) {
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusAccepted)
	}
	if reply := client.reply(); reply.StatusCode != 202 {
		t.Fatalf("got %+v", reply)
	}
}

func TestAHedgeThatTakesOverHasItsOwnAttemptTimeout(t *testing.T) {
	t.Parallel()
	r := newRace(t, outboundOnly, true)
	r.editRoute(func(route *mesh.Route) { route.AttemptTimeout = 3 * time.Second })
	r.earnHedges()
	_, _, reply := r.startGet()
	r.expectReply(reply, "504 ")
	if a := <-r.records; len(a) != 2 || a[0].Failure.Reason != failure.Timeout || a[1].Failure.Reason != failure.Timeout || !a[1].Hedge {
		t.Errorf("the attempts were %+v", a)
	}
}

func TestAHedgeThatIsHandedBackIsNotSentOn(t *testing.T) {
	t.Parallel()
	r := newRace(t, twoSidecars, false, "hedge", "1s")
	r.earnHedges()
	reply := r.send(r.Context(), raceRequest("GET", nil))
	first := receive(r, "the request", r.copies)
	for _, receiver := range r.receivers {
		receiver.SetSelf(&mesh.Self{UID: "another"})
	}
	eventually(t, "a hedge is handed back", func() bool {
		return slices.ContainsFunc(r.receivers, func(s *sidecar) bool { return s.failed(failure.WrongPod) > 0 })
	})
	r.awaitLeases(1)
	first.answer(200, "first")
	r.expectReply(reply, "200 first")
	if a := <-r.records; len(a) != 2 || a[0].Failure.Reason != failure.WrongPod {
		t.Errorf("the attempts were %+v", a)
	}
}

func (s *sidecar) failed(reason failure.Reason) (times int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.failures {
		if r == reason {
			times++
		}
	}
	return times
}

// countingRig has applications that count their requests, and take the time that each asks for.
func countingRig(t *testing.T, call ...string) (r *rig, get func(n int, each time.Duration), seen *atomic.Int64) {
	r, seen = newRig(t, outboundOnly, setup{apps: 3, call: annotations(call...)}), new(atomic.Int64)
	for _, a := range r.apps {
		a.serve(func(_ http.ResponseWriter, request *http.Request) {
			seen.Add(1)
			time.Sleep(must(time.ParseDuration(request.URL.RawQuery)))
		})
	}
	client := r.httpClient(true)
	return r, func(n int, each time.Duration) {
		var calls sync.WaitGroup
		for range n {
			calls.Go(func() { must(client.Get("http://web/?" + each.String())).Body.Close() })
		}
		calls.Wait()
	}, seen
}

func TestHedgesAddAtMostATenth(t *testing.T) {
	t.Parallel()
	r, get, seen := countingRig(t, "hedge", "20ms")
	get(100, 500*time.Millisecond)
	if n := seen.Load(); n <= 100 || n > 110 || !r.entry.hit(report.LimitHedgeBudget) {
		t.Errorf("100 requests became %d", n)
	}
}

func TestHedgesStopWhileBackendsAreQueueing(t *testing.T) {
	t.Parallel()
	r, get, seen := countingRig(t, "hedge", "1s")
	for range 10 {
		get(10, 0)
	}
	get(30, 800*time.Millisecond)
	seen.Store(0)
	get(5, 1500*time.Millisecond)
	if n := seen.Load(); n != 5 || !r.entry.hit(report.LimitHedgeQueueing) {
		t.Errorf("5 requests became %d", n)
	}
}
