package lb_test

import (
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

func TestASpareBackendIsUntriedAndHasNotJustTurnedARequestAway(t *testing.T) {
	for _, algorithm := range []lb.Algorithm{lb.P2C, lb.RoundRobin, lb.Random, lb.Hash} {
		r := newRig(t, with(algorithm), backends(3))
		first := r.pick(lb.Request{Only: r.backends[0].ID})
		spare := func(key uint64) (int, bool) {
			pick, ok := r.PickSpare(r.now, lb.Request{Tried: []lb.Pick{first}, Hash: key, HasHash: true})
			if ok && (pick.LastResort || pick.BusyAbove >= 0) {
				t.Errorf("algorithm %d: the pick is %+v", algorithm, pick)
			}
			r.Done(r.now, pick, lb.Success)
			return pick.Index, ok
		}
		r.end(1, 1, lb.Overloaded)
		for key := range uint64(50) {
			if index, ok := spare(key << 58); !ok || index != 2 {
				t.Fatalf("algorithm %d: got backend %d, %v; only backend 2 has room", algorithm, index, ok)
			}
		}
		r.end(2, 1, lb.Overloaded)
		if index, ok := spare(0); ok {
			t.Errorf("algorithm %d: got backend %d, though none has room", algorithm, index)
		}
		r.wait(time.Second)
		if index, ok := spare(0); !ok || index == 0 {
			t.Errorf("algorithm %d: a second later, got backend %d, %v", algorithm, index, ok)
		}
	}
}

func TestAnOnlyBackendIsNeverSpare(t *testing.T) {
	r := newRig(t, defaults(), backends(1))
	if _, ok := r.PickSpare(r.now, lb.Request{Tried: []lb.Pick{r.pick(lb.Request{})}}); ok {
		t.Error("it was picked again")
	}
}
