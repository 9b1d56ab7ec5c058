package lb_test

import (
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

func taking(latency time.Duration) behaviour {
	return func(int) (time.Duration, lb.Outcome) { return latency, lb.Success }
}

func TestBackendThatTurnsRequestsAwayIsAvoidedButNotEjected(t *testing.T) {
	r := newRig(t, defaults(), backends(3))
	counts := r.overlapped(3000, 12, lb.Request{}, func(index int) (time.Duration, lb.Outcome) {
		if index == 0 {
			return 100 * time.Microsecond, lb.Overloaded
		}
		return 20 * time.Millisecond, lb.Success
	})
	wantShare(t, "the overloaded backend", counts[0], 3000, 0, 0.1)
	if got := r.Status(r.now).Backends[0]; got.State != lb.StateActive || got.Latency != 0 || got.Failures != 0 {
		t.Errorf("the overloaded backend is %+v", got)
	}
	r.wait(time.Second)
	wantShare(t, "the backend that has room again", r.calls(600, healthy)[0], 600, 0.33, 0.07)
}

func TestQueueingIsARiseInLatencyOrARefusalButNotARareStall(t *testing.T) {
	r := newRig(t, defaults(), backends(3))
	want := func(when string, queueing bool) {
		t.Helper()
		if r.Queueing(r.now) != queueing {
			t.Fatalf("%s, queueing is %v", when, !queueing)
		}
	}
	want("at first", false)
	for range 20 {
		r.calls(29, taking(5*time.Millisecond))
		r.calls(1, taking(400*time.Millisecond))
		want("after a stall", false)
	}
	r.calls(30, taking(30*time.Millisecond))
	want("when all replies are slow", true)
	r.calls(50, taking(5*time.Millisecond))
	want("when they are quick again", false)
	r.end(0, 1, lb.Overloaded)
	want("after a refusal", true)
	r.wait(time.Second)
	want("a second later", false)
}
