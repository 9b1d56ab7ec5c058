package lb_test

import (
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

// withOneEjected returns a rig whose first backend is broken and ejected.
func withOneEjected(t *testing.T, count int) *rig {
	r := newRig(t, defaults(), backends(count))
	r.calls(100, healthy)
	for n := 0; n < 10_000 && r.state(0) != lb.StateEjected; n++ {
		r.call(lb.Request{Uniform: true}, ending(lb.Failure, 1))
	}
	r.wantState(0, lb.StateEjected)
	return r
}

// abandon gives up n requests to one backend, each after the given wait.
func (r *rig) abandon(index, n int, wait time.Duration) {
	for range n {
		pick := r.pick(lb.Request{Only: r.backends[index].ID})
		r.wait(wait)
		r.Done(r.now, pick, lb.Cancelled)
	}
}

func TestRequestsSpillToAnEjectedBackendOnlyWhileTheOtherHasABacklog(t *testing.T) {
	r := withOneEjected(t, 2)
	r.abandon(1, 4, 50*time.Millisecond)
	if got := r.calls(20, ending(lb.Failure, 1))[0]; got == 0 || got > 8 {
		t.Errorf("the ejected backend got %d requests after four were given up at the other, want 1 to 8", got)
	}
	if got := r.calls(200, ending(lb.Failure, 1))[0]; got > 0 {
		t.Errorf("the ejected backend got %d requests after the other had caught up", got)
	}
}

func TestRequestsGivenUpBeforeAReplyIsDueAreNoBacklog(t *testing.T) {
	r := withOneEjected(t, 2)
	r.abandon(1, 4, 100*time.Microsecond)
	if got := r.calls(20, ending(lb.Failure, 1))[0]; got > 0 {
		t.Errorf("the ejected backend got %d requests", got)
	}
}

func TestLosersOfHedgesAreNoBacklog(t *testing.T) {
	r := withOneEjected(t, 3)
	for range 50 {
		first := r.pick(lb.Request{Only: r.backends[1].ID})
		r.wait(10 * time.Millisecond)
		hedge, ok := r.PickSpare(r.now, lb.Request{Tried: []lb.Pick{first}})
		if !ok {
			t.Fatal("no backend had room for the hedge")
		}
		r.Done(r.now, hedge, lb.Success)
		r.Done(r.now, first, lb.Cancelled)
	}
	for range 50 {
		if r.pick(lb.Request{}).Index == 0 {
			t.Fatal("the ejected backend got a request")
		}
	}
}
