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

	// Members are strained when latency has risen by strainRise (ln 1.15), and by strainDeviations
	// times what chance would give.
	strainRise       = 0.14
	strainDeviations = 3
	// They are also strained when this share of requests is given up, since then few replies show the rise.
	mostlyAbandoned = 0.5

	// While members are strained, slow start gives way within reliefRise. It comes back over reliefFall.
	reliefRise = time.Second
	reliefFall = 20 * time.Second
)

// congestion is what the replies of all members together say about queues.
type congestion struct {
	// recent and baseline are logarithms of padded latencies.
	recent     average
	baseline   float64
	baselineAt time.Duration
	// refusedUntil is refusalTrust after the last Overloaded outcome.
	refusedUntil time.Duration

	// busy says that a request usually finds others at its member.
	busy bool
	// strained says that the members in use have more work than they can do promptly.
	strained bool
	// relief is how far slow start has given way to strain, from 0 to 1.
	relief   float64
	judgedAt time.Duration
}

func (b *Balancer) windowSize() int {
	size := 0
	for _, p := range b.pools {
		size += len(p.window.entries)
	}
	return size
}

// judgeCongestion relaxes the guards that keep load off some members while the others cannot carry it.
func (b *Balancer) judgeCongestion() {
	c := &b.congestion
	b.judgeOverload()
	c.busy = b.handBack.load.mean >= 1 || b.work > b.windowSize()
	chance := strainDeviations * math.Sqrt(b.latency.variance.mean/(2*recentReplies))
	c.strained = b.overload.on || b.overload.abandoned > mostlyAbandoned || c.busy && c.rise() > max(strainRise, chance)

	elapsed := b.now - c.judgedAt
	c.judgedAt = b.now
	if !c.strained {
		c.relief = max(0, c.relief-float64(elapsed)/float64(reliefFall))
		return
	}
	c.relief = min(1, c.relief+float64(min(elapsed, tickEvery))/float64(reliefRise))
	b.retryEarly()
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
	return b.handBack.on || b.overload.on || b.congestion.rise() > queueingRise || b.now < b.congestion.refusedUntil
}

// refusalPenalty is the factor by which a recent refusal for overload raises a member's cost.
func (b *Balancer) refusalPenalty(m *member) float64 {
	return 1 + math.Max(0, float64(m.refusedUntil-b.now)/float64(refusalTrust))
}
