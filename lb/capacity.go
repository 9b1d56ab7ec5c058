package lb

import (
	"math"
	"time"
)

// These are the defaults of gRFC A58.
const (
	reportBlackout     = 10 * time.Second
	reportExpiry       = 3 * time.Minute
	reportErrorPenalty = 1
)

// Capacities are kept within these, so that sums of weights stay finite and exact enough.
const (
	leastCapacity = 1e-3
	mostCapacity  = 1e9
)

// LoadReport is what a backend's application says of its own load (ORCA).
type LoadReport struct {
	RequestsPerSecond float64
	ErrorsPerSecond   float64
	// Utilization is the part of its capacity that the backend is using. It may exceed 1.
	Utilization float64
}

// capacity is the requests per second that a member could serve, by its own reports.
type capacity struct {
	value         float64
	since, latest time.Duration
}

// Report records a load report that came with a pick's reply. Only the Weighted algorithm uses them.
func (b *Balancer) Report(now time.Time, pick Pick, report LoadReport) {
	rate := report.RequestsPerSecond
	value := rate / (report.Utilization + reportErrorPenalty*max(0, report.ErrorsPerSecond)/rate)
	if pick.member == nil || rate <= 0 || report.Utilization <= 0 || math.IsNaN(value) {
		return
	}
	b.advance(now)
	c := &pick.member.capacity
	if c.value == 0 || b.now-c.latest >= reportExpiry {
		c.since = b.now
	}
	c.value, c.latest = max(leastCapacity, min(mostCapacity, value)), b.now
}

// trusted returns zero while reports are too new to be steady or too old to be true.
func (c *capacity) trusted(now time.Duration) float64 {
	if now-c.since < reportBlackout || now-c.latest >= reportExpiry {
		return 0
	}
	return c.value
}

// meanCapacity is the mean over the entries that have a trusted one, or zero if none has.
func (b *Balancer) meanCapacity(w *window) float64 {
	var capacities average
	for _, e := range w.entries {
		if c := e.member.capacity.trusted(b.now); c > 0 {
			capacities.add(c, math.Inf(1))
		}
	}
	return capacities.mean
}
