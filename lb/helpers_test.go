package lb_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func defaults() lb.Config {
	return lb.Config{
		Window: 12, HandBack: true, HashLoadFactor: 1.25, SlowStart: 30 * time.Second,
		EjectAfter: 5, PanicThreshold: 0.5, RetryBudget: 0.2,
	}
}

func with(algorithm lb.Algorithm) lb.Config {
	config := defaults()
	config.Algorithm = algorithm
	return config
}

func backend(i int) lb.Backend {
	n := i + 1
	return lb.Backend{
		ID:         fmt.Sprint("backend-", i),
		Address:    netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 2, byte(n >> 8), byte(n)}), 8080),
		ReadySince: start.Add(-time.Hour),
	}
}

func backends(n int) []lb.Backend {
	list := make([]lb.Backend, n)
	for i := range list {
		list[i] = backend(i)
	}
	return list
}

func replica(index, replicas int) lb.Caller {
	return lb.Caller{ID: fmt.Sprint("caller-", index), Workload: "shop/web", Index: index, Replicas: replicas}
}

// rig is one balancer with its clock.
type rig struct {
	*lb.Balancer
	t        testing.TB
	now      time.Time
	config   lb.Config
	caller   lb.Caller
	backends []lb.Backend
	// beforeDone, if set, hears of each ending in overlapped.
	beforeDone func(index int, outcome lb.Outcome)
}

func newRig(t testing.TB, config lb.Config, list []lb.Backend) *rig {
	return newCallerRig(t, 1, config, replica(0, 1), list)
}

func newCallerRig(t testing.TB, seed int, config lb.Config, caller lb.Caller, list []lb.Backend) *rig {
	random := rand.New(rand.NewPCG(uint64(seed), uint64(caller.Index)))
	r := &rig{Balancer: lb.New("shop/payments:80", random), t: t, now: start, config: config, caller: caller}
	r.update(list)
	return r
}

func (r *rig) update(list []lb.Backend) {
	r.backends = list
	r.Update(r.now, r.config, r.caller, list)
}

func (r *rig) wait(d time.Duration) { r.now = r.now.Add(d) }

func (r *rig) pick(request lb.Request) lb.Pick {
	pick, ok := r.Pick(r.now, request)
	if !ok {
		r.t.Helper()
		r.t.Fatal("no backend was picked")
	}
	return pick
}

// behaviour says how the backend at an index answers.
type behaviour func(index int) (time.Duration, lb.Outcome)

func healthy(int) (time.Duration, lb.Outcome) { return time.Millisecond, lb.Success }

// ending makes the backends before index count end in an outcome, and the others succeed.
func ending(outcome lb.Outcome, count int) behaviour {
	return func(index int) (time.Duration, lb.Outcome) {
		if index < count {
			return time.Millisecond, outcome
		}
		return healthy(index)
	}
}

func (r *rig) call(request lb.Request, answer behaviour) lb.Pick {
	pick := r.pick(request)
	latency, outcome := answer(pick.Index)
	r.wait(latency)
	if outcome != lb.Unreachable {
		r.Replied(r.now, pick, lb.Reply{Load: 0})
	}
	r.Done(r.now, pick, outcome)
	return pick
}

// calls makes n calls one after another and counts them by backend.
func (r *rig) calls(n int, answer behaviour) []int {
	counts := make([]int, len(r.backends))
	for range n {
		counts[r.call(lb.Request{}, answer).Index]++
	}
	return counts
}

// overlapped makes n calls, keeping the given number in flight, and counts them by backend.
func (r *rig) overlapped(n, concurrency int, request lb.Request, answer behaviour) []int {
	type flight struct {
		pick    lb.Pick
		due     time.Time
		outcome lb.Outcome
	}
	counts := make([]int, len(r.backends))
	var flights []flight
	for n > 0 || len(flights) > 0 {
		for ; n > 0 && len(flights) < concurrency; n-- {
			pick := r.pick(request)
			counts[pick.Index]++
			latency, outcome := answer(pick.Index)
			flights = append(flights, flight{pick, r.now.Add(latency), outcome})
		}
		next := 0
		for i, f := range flights {
			if f.due.Before(flights[next].due) {
				next = i
			}
		}
		f := flights[next]
		flights = append(flights[:next], flights[next+1:]...)
		r.now = f.due
		if r.beforeDone != nil {
			r.beforeDone(f.pick.Index, f.outcome)
		}
		r.Replied(r.now, f.pick, lb.Reply{Load: -1})
		r.Done(r.now, f.pick, f.outcome)
	}
	return counts
}

func (r *rig) state(index int) lb.State { return r.Status(r.now).Backends[index].State }

func (r *rig) wantState(index int, want lb.State) {
	r.t.Helper()
	if got := r.state(index); got != want {
		r.t.Fatalf("backend %d is %s after %v, want %s", index, got, r.now.Sub(start), want)
	}
}

// end makes n calls to one backend that end in an outcome.
func (r *rig) end(index, n int, outcome lb.Outcome) {
	r.t.Helper()
	for range n {
		r.Done(r.now, r.pick(lb.Request{Only: r.backends[index].ID}), outcome)
	}
}

func sum(counts []int) int {
	total := 0
	for _, n := range counts {
		total += n
	}
	return total
}

func used(counts []int) int {
	total := 0
	for _, n := range counts {
		total += min(n, 1)
	}
	return total
}

func wantShare(t testing.TB, what string, part, whole int, want, tolerance float64) {
	t.Helper()
	if got := float64(part) / float64(whole); math.Abs(got-want) > tolerance {
		t.Errorf("%s got %.3f of the calls, want %.3f ± %.3f", what, got, want, tolerance)
	}
}
