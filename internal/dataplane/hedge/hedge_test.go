package hedge_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/hedge"
)

const ms = time.Millisecond

// caller sends simulated requests one after another, and hedges as the sidecar does.
type caller struct {
	tail             hedge.Tail
	budget           hedge.Budget
	requests, hedges int
}

func (c *caller) send(t *testing.T, n int, draw func() time.Duration) (p99 time.Duration) {
	latencies := make([]time.Duration, n)
	for i := range latencies {
		c.requests++
		c.budget.Earn()
		latency, delay := draw(), c.tail.Delay()
		if delay > 0 && latency > delay && c.budget.HasRoom() {
			c.budget.Spend()
			c.hedges++
			latency = min(latency, delay+draw())
		}
		if 10*c.hedges > c.requests {
			t.Fatalf("%d hedges after %d requests", c.hedges, c.requests)
		}
		c.tail.Add(latency)
		latencies[i] = latency
	}
	slices.Sort(latencies)
	return latencies[n*99/100]
}

// stalling draws times of one to two times usual, and adds 400 ms to one in every so many.
func stalling(usual time.Duration, every int) func() time.Duration {
	random := rand.New(rand.NewPCG(1, 2))
	return func() time.Duration {
		latency := usual + time.Duration(random.Int64N(int64(usual)))
		if random.IntN(every) == 0 {
			latency += 400 * ms
		}
		return latency
	}
}

func TestRareStallsLeaveTheTailAndLittleElseIsHedged(t *testing.T) {
	for _, every := range []int{20, 30, 80} {
		var c caller
		p99 := c.send(t, 20_000, stalling(10*ms, every))
		if most := c.requests / every * 12 / 10; p99 > 50*ms || c.hedges > most {
			t.Errorf("with a stall in %d: p99 is %v, with %d hedges where %d would do", every, p99, c.hedges, most)
		}
	}
}

func TestTheDelayFollowsTheDestinationUpAndDown(t *testing.T) {
	var c caller
	for _, usual := range []time.Duration{5 * ms, 100 * ms, 10 * ms} {
		c.send(t, 400, stalling(usual, 30))
		if delay := c.tail.Delay(); delay < 2*usual || delay > 3*usual {
			t.Errorf("the delay is %v for replies of %v to %v", delay, usual, 2*usual)
		}
	}
}

func TestThereIsNoDelayToGoByAtFirst(t *testing.T) {
	var tail hedge.Tail
	for range 10 {
		tail.Add(ms)
	}
	if delay := tail.Delay(); delay != 0 {
		t.Errorf("the delay is %v", delay)
	}
}

func TestAQuietTimeSavesUpOnlyAFewHedges(t *testing.T) {
	var budget hedge.Budget
	for range 100_000 {
		budget.Earn()
	}
	hedges := 0
	for ; budget.HasRoom(); hedges++ {
		budget.Spend()
	}
	if hedges != 10 {
		t.Errorf("%d hedges in a row", hedges)
	}
}
