package dataplane_test

import (
	"context"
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
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/lb"
)

// shedRig has applications that answer nothing while they are jammed, and do not notice clients that give up.
type shedRig struct {
	*rig
	jammed []atomic.Bool
	// posts counts the POSTs that have reached an application.
	posts atomic.Int64
}

func newShedRig(t *testing.T, way path, apps int, call ...string) *shedRig {
	r := &shedRig{rig: newRig(t, way, setup{apps: apps, call: annotations(call...)}), jammed: make([]atomic.Bool, apps)}
	for i, a := range r.apps {
		r.setShed(i, "auto")
		a.serve(func(w http.ResponseWriter, request *http.Request) {
			if request.Method == "POST" {
				r.posts.Add(1)
			}
			for r.jammed[i].Load() && request.URL.Path != "/healthz" && t.Context().Err() == nil {
				time.Sleep(20 * time.Millisecond)
			}
			body, _ := io.ReadAll(request.Body)
			w.Write(body)
		})
	}
	return r
}

func (r *shedRig) setShed(app int, value string) {
	address := r.apps[app].address
	r.receivers[app].SetSelf(&mesh.Self{
		UID: address.String(), Ports: map[uint16]mesh.Protocol{address.Port(): mesh.HTTP}, PodAnnotations: annotations("shed", value),
	})
}

func (r *shedRig) limited(app int) bool {
	return len(must(r.receivers[app].State(context.Background())).ShedLimits) > 0
}

// overload jams applications, and keeps sending requests that time out. It returns once all of them are limited.
func (r *shedRig) overload(version2 bool, apps ...int) {
	for _, app := range apps {
		r.jammed[app].Store(true)
	}
	client := r.httpClient(version2)
	var calls sync.WaitGroup
	r.Cleanup(calls.Wait)
	calls.Go(func() {
		for ; r.Context().Err() == nil; time.Sleep(15 * time.Millisecond) {
			calls.Go(func() { ask(r.Context(), client, "GET", "/", "") })
		}
	})
	eventually(r, "the applications are seen to be overloaded", func() bool {
		time.Sleep(20 * time.Millisecond)
		return !slices.ContainsFunc(apps, func(app int) bool { return !r.limited(app) })
	})
}

// ask returns the reply's status with its body or its outrigger-error, or nothing if the client gave up.
func ask(ctx context.Context, client *http.Client, method, target, body string, header ...string) string {
	ctx, cancel := context.WithTimeout(ctx, 400*time.Millisecond)
	defer cancel()
	request := must(http.NewRequestWithContext(ctx, method, "http://web"+target, strings.NewReader(body)))
	for pair := range slices.Chunk(header, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	reply, err := client.Do(request)
	if err != nil {
		return ""
	}
	defer reply.Body.Close()
	if reason := reply.Header.Get(message.ErrorField); reason != "" {
		return reply.Status[:4] + reason + reply.Header.Get("grpc-status")
	}
	answer, err := io.ReadAll(reply.Body)
	if err != nil {
		return ""
	}
	return reply.Status[:4] + string(answer)
}

func (r *shedRig) awaitAnswer(want string, call func() string) {
	r.Helper()
	eventually(r, "the answer is "+want[:min(len(want), 20)], func() bool { return call() == want })
}

func TestAnOverloadedApplicationsExcessGets503UntilItHasCaughtUp(t *testing.T) {
	t.Parallel()
	for name, version2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		for _, way := range []path{inboundOnly, twoSidecars} {
			t.Run(name+","+string(way), func(t *testing.T) {
				t.Parallel()
				r := newShedRig(t, way, 1)
				client := r.httpClient(version2)
				get := func() string { return ask(t.Context(), client, "GET", "/", "") }
				r.overload(version2, 0)
				r.awaitAnswer("503 shed", get)
				if version2 {
					r.awaitAnswer("200 shed14", func() string {
						return ask(t.Context(), client, "POST", "/", "", "content-type", "application/grpc")
					})
				}
				for _, agent := range []string{"outrigger-health-check", "kube-probe/1.33"} {
					if got := ask(t.Context(), client, "GET", "/healthz", "", "user-agent", agent); got == "503 shed" {
						t.Errorf("%s was shed", agent)
					}
				}
				r.jammed[0].Store(false)
				r.awaitAnswer("200 ", get)
				eventually(t, "the limit is lifted", func() bool { return !r.limited(0) })
			})
		}
	}
}

func TestTurningShedOffLiftsTheLimitAtOnce(t *testing.T) {
	t.Parallel()
	r := newShedRig(t, inboundOnly, 1)
	r.overload(true, 0)
	r.setShed(0, "off")
	if r.limited(0) {
		t.Error("the port is still limited")
	}
	if got := ask(t.Context(), r.httpClient(true), "GET", "/", ""); got != "" {
		t.Errorf("got %q from an application that answers nothing", got)
	}
}

// watchAttempts calls see, inside the caller's data path, with the attempts of each POST.
func (r *shedRig) watchAttempts(see func([]report.Attempt)) {
	r.entry.mu.Lock()
	defer r.entry.mu.Unlock()
	r.entry.onRequest = func(record *report.Request) {
		if record.Head.Method == "POST" {
			see(record.Attempts)
		}
	}
}

func TestAShedRequestGoesWholeToABackendThatHasRoom(t *testing.T) {
	t.Parallel()
	r := newShedRig(t, twoSidecars, 2, "balancer", "round-robin", "eject-after", "off")
	var moved, sent atomic.Int64
	r.watchAttempts(func(attempts []report.Attempt) {
		if len(attempts) == 2 && attempts[0].Failure.Reason == failure.Shed && attempts[1].Status == 200 {
			moved.Add(1)
		}
	})
	r.overload(true, 0)
	client, body := r.httpClient(false), strings.Repeat("order", 30_000)
	eventually(t, "five requests have been moved", func() bool {
		sent.Add(1)
		if got := ask(t.Context(), client, "POST", "/", body); got != "" && got != "200 "+body {
			t.Fatalf("got %.40q", got)
		}
		return moved.Load() >= 5
	})
	if r.posts.Load() > sent.Load() {
		t.Errorf("%d POSTs ran %d times", sent.Load(), r.posts.Load())
	}
}

func TestCallersNeitherMultiplyShedRequestsNorEjectForThem(t *testing.T) {
	t.Parallel()
	r := newShedRig(t, twoSidecars, 4, "balancer", "round-robin", "retry-on", "5xx,reset,non-idempotent", "retry-budget", "off")
	var requests, attempts atomic.Int64
	r.watchAttempts(func(made []report.Attempt) {
		requests.Add(1)
		attempts.Add(int64(len(made)))
	})
	r.overload(true, 0, 1, 2, 3)
	client := r.httpClient(true)
	for range 100 {
		r.awaitAnswer("503 shed", func() string { return ask(t.Context(), client, "POST", "/", "order") })
	}
	if 10*attempts.Load() > 12*requests.Load() {
		t.Errorf("%d requests made %d attempts", requests.Load(), attempts.Load())
	}
	for _, backend := range must(r.entry.State(t.Context())).Destinations[0].Clusters[0].Balancer.Backends {
		if backend.State == lb.StateEjected || backend.Failures > 0 {
			t.Errorf("a backend is %+v", backend)
		}
	}
}

func TestLongPollsAndSlowRepliesAreNotShed(t *testing.T) {
	t.Parallel()
	r := &shedRig{rig: newRig(t, twoSidecars, setup{})}
	r.setShed(0, "auto")
	var polls atomic.Int64
	r.app.serve(func(_ http.ResponseWriter, request *http.Request) {
		switch request.URL.Path {
		case "/poll":
			polls.Add(1)
			<-request.Context().Done()
		case "/slow":
			time.Sleep(1500 * time.Millisecond)
		}
	})
	client := r.httpClient(true)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var calls, polling sync.WaitGroup
	get := func(target string) {
		if reply, err := client.Do(must(http.NewRequestWithContext(ctx, "GET", "http://web"+target, nil))); err == nil {
			reply.Body.Close()
		}
	}
	for range 200 {
		polling.Go(func() { get("/poll") })
	}
	eventually(t, "the polls are open", func() bool { return polls.Load() == 200 })
	for _, target := range []string{"/quick", "/slow", "/quick"} {
		for range 100 {
			calls.Go(func() { get(target) })
			time.Sleep(10 * time.Millisecond)
		}
	}
	calls.Wait()
	cancel()
	polling.Wait()
	r.awaitNoRequests()
	if r.limited(0) || r.receivers[0].hit(report.LimitShed) {
		t.Error("the port was taken to be overloaded")
	}
}
