// Package hedge says when a request that has had no reply goes to a second backend as well. It reads no clock.
package hedge

import (
	"slices"
	"time"
)

const (
	// The automatic delay is tailMargin times the tailQuantile of the latest tailMemory replies. The quantile is
	// low enough to stay among the ordinary replies while up to a tenth stall. The margin lets the slower of
	// those finish, so that the budget is left for the stalls.
	tailQuantile = 0.9
	tailMargin   = 4.0 / 3
	tailMemory   = 256
	// tailRefresh is how many replies come before the first estimate, and between two.
	tailRefresh = 16
	// leastDelay keeps the scheduler's jitter from looking like a stall.
	leastDelay = 2 * time.Millisecond

	// It takes requestsPerHedge requests to pay for a hedge, and at most savedHedges can be saved up.
	requestsPerHedge = 10
	savedHedges      = 10
)

// Tail follows how long a destination's replies take. The zero value knows nothing yet.
type Tail struct {
	// latest is a ring, and is nil until the first reply.
	latest  []time.Duration
	replies int
	delay   time.Duration
}

// Add takes the time from a whole request to the head of its reply.
//
// If a hedge won, that is less than the first attempt would have taken, but still more than the delay.
// So hedging does not lower the quantile that it goes by.
func (t *Tail) Add(latency time.Duration) {
	if len(t.latest) < tailMemory {
		t.latest = append(t.latest, latency)
	} else {
		t.latest[t.replies%tailMemory] = latency
	}
	t.replies++
	if t.replies%tailRefresh != 0 {
		return
	}
	var buffer [tailMemory]time.Duration
	sorted := append(buffer[:0], t.latest...)
	slices.Sort(sorted)
	quantile := sorted[int(tailQuantile*float64(len(sorted)-1))]
	t.delay = max(leastDelay, time.Duration(tailMargin*float64(quantile)))
}

// Delay returns how long a request should wait before it is hedged, or zero if there have been too few replies to say.
func (t *Tail) Delay() time.Duration { return t.delay }

// Budget keeps hedges to a tenth of the requests. It starts empty, so that this holds from the first request on.
type Budget struct{ requests int }

// Earn counts a request that could be hedged.
func (b *Budget) Earn() { b.requests = min(b.requests+1, savedHedges*requestsPerHedge) }

// HasRoom reports whether there is enough for a hedge.
func (b *Budget) HasRoom() bool { return b.requests >= requestsPerHedge }

// Spend pays for a hedge.
func (b *Budget) Spend() { b.requests -= requestsPerHedge }
