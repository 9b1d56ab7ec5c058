package lb

import (
	"math"
	"time"
)

const (
	// recentReplies is how many replies describe the latency of the moment.
	recentReplies = 16
	// The baseline is the lowest typical latency seen. It follows a lasting rise over baselineMemory,
	// since the work itself may have become heavier.
	baselineSample = 32
	baselineMemory = 2 * time.Minute
	// queueingRise is ln 2: latency that has doubled is taken for queueing.
	queueingRise = 0.693
	// refusalTrust is how long a refusal for overload is taken to describe a backend.
	refusalTrust = time.Second
)

// congestion is what the replies of all members together say about queues.
type congestion struct {
	// recent and baseline are logarithms of padded latencies.
	recent     average
	baseline   float64
	baselineAt time.Duration
	// refusedUntil is refusalTrust after the last Overloaded outcome.
	refusedUntil time.Duration
}

func (c *congestion) addLatency(now time.Duration, logLatency float64, typical *average) {
	c.recent.add(min(logLatency, c.recent.mean+sampleAbove), recentReplies)
	switch {
	case typical.samples == 1:
		c.recent.mean = logLatency
		fallthrough
	case typical.samples <= baselineSample || typical.mean < c.baseline:
		c.baseline, c.baselineAt = typical.mean, now
	case now-c.baselineAt >= tickEvery:
		c.baseline += (typical.mean - c.baseline) * (1 - fade(now-c.baselineAt, baselineMemory))
		c.baselineAt = now
	}
}

// rise is the logarithm of the present latency over the baseline.
func (c *congestion) rise() float64 { return c.recent.mean - c.baseline }

// Queueing reports whether requests are waiting for backends, so that an extra one would delay others.
// That is so if less loaded backends answer sooner, if latency has doubled, or if a backend has just
// turned a request away for overload. A few very slow replies among many quick ones are not queueing.
func (b *Balancer) Queueing(now time.Time) bool {
	b.advance(now)
	return b.handBack.on || b.congestion.rise() > queueingRise || b.now < b.congestion.refusedUntil
}

// refusalPenalty is the factor by which a recent refusal for overload raises a member's cost.
func (b *Balancer) refusalPenalty(m *member) float64 {
	return 1 + math.Max(0, float64(m.refusedUntil-b.now)/float64(refusalTrust))
}
