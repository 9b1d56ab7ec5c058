package lb_test

import (
	"slices"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

func TestSlowStartCountsFromReadiness(t *testing.T) {
	for _, c := range []struct {
		age  time.Duration
		want float64
	}{{-time.Hour, 0.1}, {time.Second, 0.1}, {15 * time.Second, 0.5}, {30 * time.Second, 1}} {
		for _, concurrency := range []int{1, 30} {
			list := backends(2)
			list[0].ReadySince = start.Add(-c.age)
			counts := newRig(t, defaults(), list).overlapped(4000, concurrency, lb.Request{}, func(int) (time.Duration, lb.Outcome) {
				return 10 * time.Microsecond, lb.Success
			})
			wantShare(t, "a backend aged "+c.age.String(), counts[0], 4000, c.want/(1+c.want), 0.03)
		}
	}
}

func TestSlowStartRampsWithoutUpdatesAndEnds(t *testing.T) {
	r := newRig(t, defaults(), backends(1))
	late := backend(1)
	late.ReadySince = time.Time{}
	r.wait(time.Hour)
	r.update(append(r.backends, late))
	r.wantState(1, lb.StateSlowStart)
	r.wait(15 * time.Second)
	wantShare(t, "the half-warm backend", r.calls(1000, healthy)[1], 1000, 0.34, 0.04)
	r.wait(15 * time.Second)
	r.wantState(1, lb.StateActive)
}

func TestBackendsOfUnknownAgeInTheFirstListAreWarm(t *testing.T) {
	list := backends(2)
	list[0].ReadySince = time.Time{}
	newRig(t, defaults(), list).wantState(0, lb.StateActive)
}

func TestEjectionGrowsAndEndsThroughProbation(t *testing.T) {
	r := newRig(t, defaults(), backends(4))
	var changes []lb.State
	r.OnChange(func(_ lb.Backend, state lb.State) { changes = append(changes, state) })
	r.end(0, 4, lb.Failure)
	r.end(0, 1, lb.Success)
	r.end(0, 4, lb.Failure)
	r.end(0, 9, lb.Cancelled)
	r.wantState(0, lb.StateActive)
	for _, seconds := range []int{30, 60, 90, 120, 150, 180, 210, 240, 270, 300, 300, 300} {
		r.end(0, 1, lb.Failure)
		until := r.now.Add(time.Duration(seconds) * time.Second)
		if got := r.Status(r.now).Backends[0].EjectedUntil; !got.Equal(until) {
			t.Fatalf("ejected for %v, want %d s", got.Sub(r.now), seconds)
		}
		wantShare(t, "the ejected backend", r.calls(100, healthy)[0], 100, 0, 0)
		r.now = until
		r.wantState(0, lb.StateProbation)
	}
	r.calls(100, healthy)
	if want := []lb.State{lb.StateEjected, lb.StateProbation, lb.StateActive}; !slices.Equal(changes[22:], want) {
		t.Errorf("the last changes were %v, want %v", changes[22:], want)
	}

	r.wait(time.Hour)
	r.end(0, 5, lb.Failure)
	r.wait(30 * time.Second)
	r.wantState(0, lb.StateProbation)
}

func TestProbationAllowsOneRequestAtATime(t *testing.T) {
	r := newRig(t, with(lb.RoundRobin), backends(3))
	r.end(0, 5, lb.Failure)
	r.wait(30 * time.Second)
	for range 30 {
		r.pick(lb.Request{})
	}
	if got := r.Status(r.now).Backends[0].InFlight; got != 1 {
		t.Errorf("%d requests are on trial", got)
	}
}

func TestAttemptsFromBeforeAVerdictDoNotAddToIt(t *testing.T) {
	for outcome, rest := range map[lb.Outcome]time.Duration{lb.Failure: 30 * time.Second, lb.Unreachable: 100 * time.Millisecond} {
		r := newRig(t, defaults(), backends(3))
		var picks []lb.Pick
		for range 20 {
			picks = append(picks, r.pick(lb.Request{Only: "backend-0"}))
		}
		for _, pick := range picks[:19] {
			r.Done(r.now, pick, outcome)
		}
		r.wait(rest)
		r.Done(r.now, picks[19], outcome)
		r.wantState(0, lb.StateProbation)
	}
}

func TestOutlierIsEjectedButNotForFailuresThatAllShare(t *testing.T) {
	for failing, want := range map[int]lb.State{1: lb.StateEjected, 5: lb.StateActive} {
		r := newRig(t, with(lb.RoundRobin), backends(5))
		seen := make([]int, 5)
		r.calls(1000, func(index int) (time.Duration, lb.Outcome) {
			seen[index]++
			if index < failing && seen[index]%2 == 0 {
				return time.Millisecond, lb.Failure
			}
			return healthy(index)
		})
		r.wantState(0, want)
	}
}

func TestTurningEjectionOffReleasesAtOnce(t *testing.T) {
	r := newRig(t, defaults(), backends(3))
	r.end(0, 5, lb.Failure)
	r.config.EjectAfter = 0
	r.update(r.backends)
	r.end(0, 50, lb.Failure)
	r.wantState(0, lb.StateActive)
}

func TestPanicIgnoresVerdictsButNotRefusedConnections(t *testing.T) {
	r := newRig(t, with(lb.RoundRobin), backends(6))
	for i := range 3 {
		r.end(i, 5, lb.Failure)
	}
	if r.Status(r.now).Panicking {
		t.Error("panicking with half usable")
	}
	r.end(3, 1, lb.HandedBackDraining)
	if counts := r.calls(50, ending(lb.Failure, 3)); !r.Status(r.now).Panicking || !slices.Equal(counts, []int{10, 10, 10, 0, 10, 10}) {
		t.Errorf("in a panic, calls went %v", counts)
	}
	r.calls(50, healthy)
	if r.Status(r.now).Panicking {
		t.Error("successes did not end the panic")
	}
}

func TestWithoutPanicEjectedBackendsGetNothing(t *testing.T) {
	config := defaults()
	config.PanicThreshold = 0
	list := backends(3)
	list[2].Health = lb.Unhealthy
	r := newRig(t, config, list)
	r.end(0, 5, lb.Failure)
	r.end(1, 5, lb.Failure)
	if pick, ok := r.Pick(r.now, lb.Request{}); ok {
		t.Errorf("picked backend %d", pick.Index)
	}
}

func TestBackoffDoublesUpToALimitAndResets(t *testing.T) {
	r := newRig(t, defaults(), backends(3))
	rest := func() time.Duration {
		r.end(0, 1, lb.Unreachable)
		from := r.now
		for r.state(0) == lb.StateBackoff {
			r.wait(5 * time.Millisecond)
		}
		return r.now.Sub(from)
	}
	for _, ms := range []int{100, 200, 400, 800, 1600, 3200, 6400, 10000, 10000} {
		if got, most := rest(), time.Duration(ms)*time.Millisecond; got < most/2 || got > most {
			t.Errorf("backed off for %v, want %v to %v", got, most/2, most)
		}
	}
	r.end(0, 1, lb.Success)
	if got := rest(); got > 100*time.Millisecond {
		t.Errorf("after a success, backed off for %v", got)
	}
}

func TestBackendThatBecomesReadyAgainStartsAfresh(t *testing.T) {
	r := newRig(t, defaults(), backends(3))
	r.end(0, 5, lb.Failure)
	r.update(backends(3))
	r.wantState(0, lb.StateEjected)
	r.backends[0].ReadySince = r.now
	r.update(r.backends)
	r.wantState(0, lb.StateSlowStart)
}

func TestSomethingIsTriedWhenAllAreBackingOff(t *testing.T) {
	r := newRig(t, defaults(), backends(3))
	if counts := r.calls(30, ending(lb.Unreachable, 3)); used(counts) != 3 {
		t.Errorf("calls went %v", counts)
	}
	r.calls(1, healthy)
	if counts := r.calls(10, healthy); used(counts) != 1 {
		t.Errorf("after one backend answered, calls went %v", counts)
	}
}

func TestTerminatingBackendsAreTheLastResort(t *testing.T) {
	list := backends(3)
	list[2].Health = lb.Terminating
	r := newRig(t, defaults(), list)
	wantShare(t, "the terminating backend", r.calls(100, healthy)[2], 100, 0, 0)
	r.end(0, 1, lb.Unreachable)
	if pick := r.call(lb.Request{}, healthy); pick.Index != 1 || pick.LastResort {
		t.Errorf("picked %+v, want the one healthy backend", pick)
	}
	r.end(1, 1, lb.Unreachable)
	if pick := r.call(lb.Request{}, healthy); pick.Index != 2 || !pick.LastResort {
		t.Errorf("picked %+v, want the terminating backend as a last resort", pick)
	}
}

func TestRequestThatEveryBackendHandsBackIsServedInTheEnd(t *testing.T) {
	r := newRig(t, defaults(), backends(2))
	var request lb.Request
	for _, want := range []bool{false, false, true} {
		pick := r.call(request, ending(lb.HandedBackDraining, 2))
		request.Tried = append(request.Tried, pick)
		if pick.LastResort != want {
			t.Errorf("attempt %d: last resort is %v", len(request.Tried), pick.LastResort)
		}
	}
}

func TestFailedCheckHoldsUntilOnePasses(t *testing.T) {
	r := newCallerRig(t, 1, defaults(), replica(0, 10), backends(120))
	failed := r.Window(r.now)[0]
	r.SetChecked(r.now, r.backends[failed].ID, false)
	r.wait(time.Hour)
	wantShare(t, "the failed backend", r.calls(500, healthy)[failed], 500, 0, 0)
	r.caller.Index = 5
	r.update(r.backends)
	if !slices.Contains(r.Window(r.now), failed) {
		t.Error("the failed backend is no longer checked, so it can never recover")
	}
	r.SetChecked(r.now, r.backends[failed].ID, true)
	r.wantState(failed, lb.StateActive)
}

func TestRetriesStayWithinTheBudget(t *testing.T) {
	for _, c := range []struct {
		budget   float64
		requests int
		want     int
	}{{0.2, 8, 8}, {0.2, 30, 10}, {0.2, 20000, 4000}, {0.05, 20000, 1000}, {0, 500, 500}} {
		config := defaults()
		config.RetryBudget = c.budget
		r, retries := newRig(t, config, backends(3)), 0
		for range c.requests {
			first := r.call(lb.Request{}, ending(lb.Failure, 3))
			if r.AllowRetry(r.now) {
				retries++
				r.call(lb.Request{Tried: []lb.Pick{first}}, ending(lb.Failure, 3))
			}
		}
		if retries > c.want || retries < c.want*99/100 {
			t.Errorf("a budget of %v allowed %d retries of %d requests, want %d", c.budget, retries, c.requests, c.want)
		}
	}
}

func TestBackoffEndsWhenTheBackendIsHeardFromAgain(t *testing.T) {
	r := newRig(t, defaults(), backends(3))
	r.end(0, 1, lb.Unreachable)
	r.Reconnected(r.now, "unknown")
	r.wantState(0, lb.StateBackoff)
	r.Reconnected(r.now, r.backends[0].ID)
	r.wantState(0, lb.StateActive)
}

func TestRequestThatHasTriedEveryUnreachableBackendGoesRoundThem(t *testing.T) {
	r := newRig(t, defaults(), backends(3))
	var request lb.Request
	for range 3 {
		request.Tried = append(request.Tried, r.call(request, ending(lb.Unreachable, 3)))
	}
	counts := make([]int, 3)
	for range 6 {
		counts[r.call(request, ending(lb.Cancelled, 3)).Index]++
	}
	if !slices.Equal(counts, []int{2, 2, 2}) {
		t.Errorf("further attempts went %v", counts)
	}
}
