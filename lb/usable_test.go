package lb_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

func TestABackendThatIsSetAsideIsNotUsableUntilItsRestEnds(t *testing.T) {
	now := time.Unix(1e9, 0)
	b := lb.New("web", rand.New(rand.NewPCG(1, 2)))
	b.Update(now, lb.Config{}, lb.Caller{ID: "caller"}, nil)
	if b.HasUsable(now) {
		t.Error("there is a usable backend among none")
	}
	b.Update(now, lb.Config{}, lb.Caller{ID: "caller"}, []lb.Backend{{ID: "a"}, {ID: "b", Health: lb.Terminating}})
	if !b.HasUsable(now) {
		t.Error("a ready backend is not usable")
	}
	pick, _ := b.Pick(now, lb.Request{})
	b.Done(now, pick, lb.Unreachable)
	if b.HasUsable(now) {
		t.Error("a backend that cannot be reached is usable")
	}
	if !b.HasUsable(now.Add(time.Minute)) {
		t.Error("the backend gets no further chance")
	}
}
