package sim

import (
	"math"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

// Latencies are counted in buckets that are each 0.25% wider than the last.
const bucketsPerE = 400

// Result is what one run measured. Shares are of Requests.
type Result struct {
	Requests int
	// Connections counts the pairs of a caller and a live backend that ever exchanged anything.
	Connections int
	// Load holds each serving backend's requests over their mean, highest first.
	Load []float64

	HandedBack, Failed, Retried float64
	// ToFailing is the attempts that went to a failing backend.
	ToFailing float64

	// latencies counts the requests that succeeded, by bucket.
	latencies []int
}

// Busiest returns the busiest backend's requests over the mean, or zero if none served any.
func (r *Result) Busiest() float64 {
	if len(r.Load) == 0 {
		return 0
	}
	return r.Load[0]
}

// Latency returns a quantile of the latency of the requests that succeeded, or zero if none did.
func (r *Result) Latency(quantile float64) time.Duration {
	return r.latencyAt(int(math.Ceil(quantile * float64(r.succeeded()))))
}

func (r *Result) succeeded() int {
	total := 0
	for _, n := range r.latencies {
		total += n
	}
	return total
}

// latencyAt returns the time within which the quickest rank requests succeeded, or zero if fewer did.
func (r *Result) latencyAt(rank int) time.Duration {
	left := rank
	for bucket, n := range r.latencies {
		left -= n
		if left <= 0 && n > 0 {
			return time.Duration(math.Exp((float64(bucket) + 0.5) / bucketsPerE))
		}
	}
	return 0
}

type tally struct {
	requests, failed, retried, handedBack, toFailing int

	served    []int
	connected []bool
	latencies []int
}

func newTally(callers, backends int) tally {
	return tally{served: make([]int, backends), connected: make([]bool, callers*backends)}
}

func (t *tally) addAttempt(r *request, kind backendKind) {
	switch {
	case kind == failing:
		t.toFailing++
	case r.outcome == lb.Success:
		t.served[r.backend]++
	}
	if r.outcome == lb.HandedBackBusy {
		t.handedBack++
	}
}

func (t *tally) addRequest(r *request, latency time.Duration) {
	t.requests++
	t.retried += r.retries
	if r.outcome != lb.Success {
		t.failed++
		return
	}
	bucket := int(math.Log(float64(max(1, latency))) * bucketsPerE)
	if bucket >= len(t.latencies) {
		t.latencies = append(t.latencies, make([]int, bucket+1-len(t.latencies))...)
	}
	t.latencies[bucket]++
}

func (w *world) result() Result {
	t := &w.tally
	share := func(n int) float64 { return float64(n) / float64(max(1, t.requests)) }
	result := Result{
		Requests: t.requests, latencies: t.latencies,
		HandedBack: share(t.handedBack), Failed: share(t.failed), Retried: share(t.retried), ToFailing: share(t.toFailing),
	}
	for _, connected := range t.connected {
		if connected {
			result.Connections++
		}
	}
	if succeeded := t.requests - t.failed; succeeded > 0 {
		mean := float64(succeeded) / float64(w.fleet.Backends-w.fleet.Dead-w.fleet.Failing)
		for i, n := range t.served {
			if kind := w.backends[i].kind; kind != dead && kind != failing {
				result.Load = append(result.Load, float64(n)/mean)
			}
		}
		slices.Sort(result.Load)
		slices.Reverse(result.Load)
	}
	return result
}
