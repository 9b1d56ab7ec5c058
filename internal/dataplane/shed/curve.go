package shed

import (
	"math"
	"time"
)

const (
	// The curve has a point for each backlog of 1, 1.4, 2, 2.8 and so on, up to 65,536.
	pointsPerDoubling = 2
	curvePoints       = 16*pointsPerDoubling + 1
	// pointMemory is how many samples a point averages. It forgets them all after pointExpiry with no new one.
	pointMemory = 4
	pointExpiry = time.Second

	// queueRise is the least factor by which twice the backlog raises latency, if the backlog is a queue.
	queueRise = 1.4
	// A queue is overload once it has stood for leastStanding and has added leastWait to latency.
	leastStanding = 700 * time.Millisecond
	leastWait     = 300 * time.Millisecond
	// A few costly requests can hold all the workers for a while. So the queue must also have stood for
	// costlyTurns times as long as one of those takes, but for mostStanding at most.
	costlyTurns  = 3
	costlyMemory = 10 * time.Second
	mostStanding = 1500 * time.Millisecond
	// The wait must have grown by leastGrowth each second, or have reached certainWait. A slower rise may
	// just as well be work that is becoming heavier.
	leastGrowth = 0.125
	certainWait = 5 * time.Second
	// chanceDeviations is how far the backlog must be beyond what random arrivals pile up at full load.
	chanceDeviations = 3
	// steadySamples times the square root of the backlog is the least number of samples to judge from.
	steadySamples = 3
	// longestLeap is the most requests that the front may pass with each sample, on average.
	longestLeap = 20
)

// curve is latency as a function of the backlog that a request joined. In a queue the two are in
// proportion. An application that is slow, or has just become so, also has a large backlog, but there the
// curve is flat: the requests that joined half that backlog were as slow.
type curve struct {
	points [curvePoints]point
	// latest is the index of the point that had the last sample.
	latest int
	// samples counts those of all points.
	samples int
	// costly is the longest that a request has lately taken beyond its wait, and costlyAt is when.
	costly, costlyAt time.Duration
	// timeoutAt is when a client last timed out.
	timeoutAt time.Duration
}

type point struct {
	samples int
	latency time.Duration
	// last is the latest sample, number its place among all samples, and at is when it was taken.
	last   Ticket
	number int
	at     time.Duration
}

func (c *curve) add(now time.Duration, s sample) {
	c.latest = min(curvePoints-1, int(pointsPerDoubling*math.Log2(float64(s.backlog))))
	p := &c.points[c.latest]
	if now-p.at > pointExpiry {
		p.samples = 0
	}
	p.samples = min(pointMemory, p.samples+1)
	p.latency += (s.latency - p.latency) / time.Duration(p.samples)
	c.samples++
	p.last, p.number, p.at = s.Ticket, c.samples, now
}

// addOvertaken takes the latency of a request that later ones were answered before.
func (c *curve) addOvertaken(now, latency time.Duration) {
	own := latency - c.points[c.latest].latency
	if own > c.costly || now-c.costlyAt > costlyMemory {
		c.costly, c.costlyAt = own, now
	}
}

// halve returns the point for half the backlog of point i, and whether latency is clearly lower there.
func (c *curve) halve(i int) (half int, quicker bool) {
	// Only some requests become samples, so a point may have been skipped.
	for half = i - pointsPerDoubling; half >= max(0, i-pointsPerDoubling-1); half-- {
		if p := &c.points[half]; p.samples > 0 {
			return half, queueRise*float64(p.latency) <= float64(c.points[i].latency)
		}
	}
	return 0, false
}

// showsOverload reports whether the latest sample waited in a queue that is no passing one.
func (c *curve) showsOverload(now time.Duration, b *backlog) bool {
	half, quicker := c.halve(c.latest)
	if !quicker {
		return false
	}
	quarter, quicker := c.halve(half)
	if !quicker {
		return false
	}
	// The queue has stood since a request last joined a quarter of it, or less.
	top, short := &c.points[c.latest], &c.points[quarter]
	for i := range quarter {
		if c.points[i].at > short.at {
			short = &c.points[i]
		}
	}
	standing, wait := now-short.at, top.latency-c.points[quarter].latency
	lasting := standing >= max(leastStanding, min(mostStanding, costlyTurns*c.costly))
	long := wait >= max(leastWait, min(certainWait, time.Duration(leastGrowth*float64(standing))))
	draining := 4*b.size() < 3*top.last.backlog
	// Arrivals and answers each vary by the square root of their number.
	chance := math.Sqrt(float64(b.newest.serial-short.last.serial) + float64(top.last.serial-short.last.serial))
	beyondChance := float64(b.size()) >= chanceDeviations*chance
	// A queue's front moves steadily. Where answers come in any order it moves in a few leaps, and those
	// few samples can take any shape.
	samples, passed := float64(top.number-short.number), float64(top.last.serial-short.last.serial)
	steady := samples >= max(steadySamples*math.Sqrt(float64(b.size())), passed/longestLeap)
	// Requests that share a processor are answered in any order too. Timeouts then have to stand in as evidence.
	timingOut := c.timeoutAt > top.last.at
	return lasting && long && !draining && beyondChance && top.samples == pointMemory && (steady || timingOut)
}

// unqueued returns the latency where the curve flattens, or zero if the curve has no points.
func (c *curve) unqueued() time.Duration {
	i := c.latest
	for {
		half, quicker := c.halve(i)
		if !quicker {
			return c.points[i].latency
		}
		i = half
	}
}
