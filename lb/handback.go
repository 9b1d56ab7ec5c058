package lb

import (
	"math"
	"math/rand/v2"
	"time"
)

const (
	// The limit is the mean reported load m plus margin × √(m+1), the spread of a random count. The
	// margin moves so that handBackAim of the requests come back.
	handBackAim = 0.22
	firstMargin = 1
	leastMargin = 0.25
	mostMargin  = 3
	marginStep  = 0.02

	// A token bucket bounds hand-backs whatever the margin: each request adds handBackCap, up to handBackBurst.
	handBackCap   = 0.24
	handBackBurst = 16

	// refusableAttempts is how many of a request's attempts may be handed back.
	refusableAttempts = 3

	loadMemory   = 64
	payoffMemory = 1024
	// payoffSample is the least number of replies from which to judge.
	payoffSample = 32
	// Hand-back starts when the link between load and latency is this far beyond chance, and stops
	// when it is under half as far.
	payoffDeviations = 3.5
	// leastSaving is the least part of a call's latency that a less busy backend must save.
	leastSaving = 0.1

	// assumedRoundTrip is used until a hand-back has been timed, and when none has been for roundTripTrust.
	assumedRoundTrip = 250 * time.Microsecond
	roundTripTrust   = 30 * time.Second
	roundTripMemory  = 16
)

// handBack decides whether, and above what load, a receiver may return a request.
type handBack struct {
	on bool
	// extraMargin is the distance from firstMargin.
	extraMargin float64
	credit      float64

	load average
	// These relate a reply's load, less the mean, to its latency deviation.
	loadVariance, latencyVariance, covariance average
	// loadDrift and latencyDrift are the means of the two, which are not zero while all queues grow.
	loadDrift, latencyDrift average

	logRoundTrip average
	roundTrip    time.Duration
	timedAt      time.Duration
}

// limit returns the BusyAbove of an attempt that follows a number of earlier ones.
func (h *handBack) limit(random *rand.Rand, earlier int) int {
	if earlier == 0 {
		h.credit = min(handBackBurst, h.credit+handBackCap)
	}
	if !h.on || h.credit < 1 || earlier >= refusableAttempts {
		return -1
	}
	// Rounding at random lets a whole limit act as a fractional one.
	return int(h.load.mean + (firstMargin+h.extraMargin)*math.Sqrt(h.load.mean+1) + random.Float64())
}

// steer moves the margin after an attempt that had a limit.
func (h *handBack) steer(first, returned bool) {
	var step float64
	if first {
		step = -handBackAim
	}
	if returned {
		step++
	}
	h.extraMargin = max(leastMargin-firstMargin, min(mostMargin-firstMargin, h.extraMargin+marginStep*step))
}

func (h *handBack) returned(now time.Duration, a *attempt) {
	h.credit--
	if a.job.replied {
		if h.logRoundTrip.samples == 0 {
			// The assumption counts for a few samples, since the first may include a dial.
			h.logRoundTrip = average{math.Log(float64(assumedRoundTrip)), roundTripMemory / 4}
		}
		h.logRoundTrip.add(math.Log(float64(max(a.latency, time.Microsecond))), roundTripMemory)
		h.roundTrip, h.timedAt = time.Duration(math.Exp(h.logRoundTrip.mean)), now
	}
}

// observe learns from a served request whether hand-back pays. It does when a backend whose load is one
// standard deviation lower answers sooner, by a fair part of the call and by more than a round trip.
// That is not so if backends do not queue, if calls are very short, or if all have long queues alike.
func (h *handBack) observe(now time.Duration, load, deviation float64, latency time.Duration) {
	h.load.add(load, loadMemory)
	excess := load - h.load.mean
	h.loadVariance.add(excess*excess, payoffMemory)
	h.latencyVariance.add(deviation*deviation, payoffMemory)
	h.covariance.add(excess*deviation, payoffMemory)
	h.loadDrift.add(excess, payoffMemory)
	h.latencyDrift.add(deviation, payoffMemory)
	if h.logRoundTrip.samples == 0 || now-h.timedAt > roundTripTrust {
		h.logRoundTrip, h.roundTrip = average{}, assumedRoundTrip
	}
	if h.covariance.samples < payoffSample || h.loadVariance.mean == 0 {
		h.on = false
		return
	}
	saving := (h.covariance.mean - h.loadDrift.mean*h.latencyDrift.mean) / math.Sqrt(h.loadVariance.mean)
	needed := max(leastSaving, payoffDeviations*math.Sqrt(h.latencyVariance.mean/h.covariance.samples))
	if h.on {
		needed = max(leastSaving*0.75, needed/2)
	}
	h.on = saving > needed && saving*float64(latency) > float64(h.roundTrip)
}
