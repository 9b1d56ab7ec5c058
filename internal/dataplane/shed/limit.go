package shed

import (
	"math"
	"time"
)

const (
	// The limit aims at a latency of headroom times the unqueued one, plus a wait of at most longestWait. That much of a queue
	// keeps the application busy, and takes up the bursts of a load that it can carry.
	headroom    = 1.25
	longestWait = 200 * time.Millisecond
	// Where requests share a processor, the costly ones time out while the cheap ones still meet that aim. So the
	// wait is cut, down to shortestWait, while over one in timeoutRarity does. It recovers slowly.
	shortestWait  = 10 * time.Millisecond
	timeoutRarity = 20
	waitCut       = 0.75
	waitRecovery  = 1.02
	// leastHeadroom holds however impatient the clients are.
	leastHeadroom = 1.1
	// leastLimit lets one request wait while another is served.
	leastLimit = 2

	// The limit changes once in a round, by a factor of at most greatestStep.
	roundSamples = 8
	shortRound   = 100 * time.Millisecond
	// A round whose samples come slowly ends after longRound, beyond the time that they take.
	longRound    = 2 * time.Second
	greatestStep = 2
	// timeoutStep is the least cut after a round in which clients timed out.
	timeoutStep = 0.75
	// nearLimit is the share of the limit from which a backlog counts as full.
	nearLimit = 0.9
	// If half the limit leaves this much of the latency, that latency is not queueing.
	flatShare = 0.8
	// unqueuedMemory is how many samples of the least backlog are averaged.
	unqueuedMemory = 4

	// leastTrialGap is the least time between the requests that are let in to see whether a full backlog has cleared.
	leastTrialGap = 250 * time.Millisecond
	// The limit lapses when it has refused nothing for calmTime, or no request has ended for silentTime.
	calmTime   = 5 * time.Second
	silentTime = 2 * time.Second
)

// limit bounds the backlog of an application that is overloaded.
type limit struct {
	backlog float64
	// tooHigh is the backlog that was last cut, or zero.
	tooHigh float64
	// unqueued is the application's latency with no queue, and patience is how long its clients wait.
	// Each is zero until it is known.
	unqueued, patience time.Duration
	// wait is the queueing that the limit allows.
	wait  time.Duration
	round round
	// cuts holds the rounds since latency was last within the target.
	cuts    cuts
	harm    harm
	verdict verdict
	// heardAt is when a request last ended.
	refusedAt, heardAt time.Duration
}

// verdict says whether there really was a queue. The curve only suggests one, and a limit puts that to the test.
type verdict uint8

const (
	untested verdict = iota
	// proven is for a limit that has brought latency down, or whose clients have timed out.
	proven
	// mistaken is for one that has done neither.
	mistaken
)

// cuts is a run of rounds that were too slow.
type cuts struct {
	rounds int
	// backlog and latency are those of the round that later ones are compared with.
	backlog float64
	latency time.Duration
}

// round sums up the requests that were admitted under the present limit.
type round struct {
	start time.Duration
	// after is the serial of the last request before the round.
	after              uint64
	samples, abandoned int
	// latency is the sum over all samples, and waited the sum over the abandoned ones.
	latency, waited time.Duration
	// answers and timeouts count what ended during the round, overtaken or not.
	answers, timeouts int
	// quickest is the least latency of those answers.
	quickest time.Duration
}

func (r *round) addAnswer(latency time.Duration) {
	r.answers++
	if r.answers == 1 || latency < r.quickest {
		r.quickest = latency
	}
}

func (r *round) timeoutsAreRare() bool { return timeoutRarity*r.timeouts <= r.answers }

// newLimit starts from the backlog that meets the target, going by the curve's latest point.
func newLimit(now time.Duration, c *curve, patience time.Duration, b *backlog) *limit {
	l := &limit{backlog: leastLimit, wait: longestWait, unqueued: c.unqueued(), patience: patience, refusedAt: now, heardAt: now}
	l.round = round{start: now, after: b.newest.serial}
	if patience > 0 || c.timeoutAt > c.points[c.latest].last.at {
		l.verdict = proven
	}
	if patience > 0 && 2*l.unqueued >= patience {
		l.unqueued = 0 // The curve may have seen only the far end of the queue.
	}
	if top := &c.points[c.latest]; l.unqueued > 0 {
		l.cuts = cuts{rounds: 2, backlog: float64(top.last.backlog), latency: top.latency}
		l.backlog = max(leastLimit, l.cuts.backlog*min(1, float64(l.target())/float64(top.latency)))
	}
	return l
}

func (l *limit) size() int { return int(math.Round(l.backlog)) }

func (l *limit) target() time.Duration {
	target := time.Duration(headroom*float64(l.unqueued)) + l.wait
	if l.patience > 0 {
		target = min(target, (l.unqueued+l.patience)/2)
	}
	return max(target, time.Duration(leastHeadroom*float64(l.unqueued)))
}

func (l *limit) lapsed(now time.Duration) bool {
	slowest := 2 * max(l.target(), l.patience, l.cuts.latency)
	return l.verdict == mistaken || l.harm.lasting() || now-l.refusedAt > calmTime || now-l.heardAt > max(silentTime, slowest)
}

func (l *limit) admit(now time.Duration, b *backlog) bool {
	l.harm.review(now)
	// Nothing tells when the application has finished with abandoned requests, so a later one must go and see.
	// They are few enough to leave it most of its time for catching up.
	trial := now-b.newest.at >= max(leastTrialGap, 2*l.unqueued, l.patience/2)
	if b.size() < l.size() || b.newestAnswered || trial {
		return true
	}
	l.refusedAt = now
	return false
}

func (l *limit) answered(now time.Duration, s sample, b *backlog) {
	if s.backlog <= leastLimit {
		l.unqueued += (s.latency - l.unqueued) / unqueuedMemory
	}
	if l.inRound(s) {
		l.addToRound(now, s, b)
	}
}

func (l *limit) abandoned(now time.Duration, s sample, b *backlog) {
	// No limit would help a client that cannot wait for an idle application.
	if !l.inRound(s) || s.latency <= l.unqueued {
		return
	}
	l.round.abandoned++
	l.round.waited += s.latency
	l.addToRound(now, s, b)
}

// inRound reports whether a request joined a backlog near the present limit, and so shows what that limit does.
func (l *limit) inRound(s sample) bool {
	return s.serial > l.round.after && s.backlog <= l.size() && float64(s.backlog+1) >= nearLimit*l.backlog
}

func (l *limit) addToRound(now time.Duration, s sample, b *backlog) {
	r := &l.round
	r.samples++
	r.latency += s.latency
	latency, elapsed := max(1, r.latency/time.Duration(r.samples)), now-r.start
	full := r.samples >= min(roundSamples, 2*l.size()) && elapsed >= shortRound
	if full || r.samples > 1 && elapsed >= longRound+2*latency {
		l.adjustWait()
		l.adjust(latency)
		l.harm.rounds++
		l.round = round{start: now, after: b.newest.serial}
	}
}

func (l *limit) adjustWait() {
	r := &l.round
	if r.timeoutsAreRare() {
		l.wait = min(longestWait, time.Duration(waitRecovery*float64(l.wait)))
		return
	}
	l.wait, l.verdict = max(shortestWait, time.Duration(waitCut*float64(l.wait))), proven
	// The unqueued latency may have been measured under load. An answer that was quicker shows that it was.
	if r.quickest > 0 && r.quickest < l.unqueued {
		l.unqueued = max(r.quickest, time.Duration(waitCut*float64(l.unqueued)))
	}
}

// adjust ends a round that had the given mean latency.
func (l *limit) adjust(latency time.Duration) {
	r := &l.round
	timingOut := 4*r.abandoned > r.samples
	if timingOut {
		l.patience, l.verdict = r.waited/time.Duration(r.abandoned), proven
	} else if l.unqueued == 0 || latency < l.unqueued {
		l.unqueued = latency
	}
	step := max(1.0/greatestStep, min(greatestStep, float64(l.target())/float64(latency)))
	if timingOut {
		step = min(step, timeoutStep)
	}
	switch c := &l.cuts; {
	case step >= 1:
		*c, l.verdict = cuts{}, proven
		if l.refusedAt >= r.start {
			l.grow(latency, step)
		}
	case r.abandoned == 0 && r.timeoutsAreRare() && l.cutsFailed(latency):
		l.unqueued, *c = latency, cuts{}
		if l.verdict == untested {
			l.verdict = mistaken
		}
	default:
		// The first round may have begun before whatever slowed the application, so the second replaces it.
		// A round with abandoned requests does not show how slow they were.
		if r.abandoned == 0 && c.rounds < 2 {
			c.rounds++
			c.backlog, c.latency = l.backlog, latency
		}
		if l.backlog > leastLimit {
			l.tooHigh = l.backlog
		}
		l.backlog = max(leastLimit, l.backlog*step)
	}
}

// cutsFailed reports whether latency has stayed, or has risen, in spite of a lower limit. The application is
// then slow, and not queueing.
func (l *limit) cutsFailed(latency time.Duration) bool {
	c := &l.cuts
	stayed := 2*l.backlog <= c.backlog && float64(latency) >= flatShare*float64(c.latency)
	rose := l.verdict == untested && l.backlog < c.backlog && float64(latency) >= queueRise*float64(c.latency)
	return stayed || rose
}

// grow takes half of the step, since too high a limit does more harm than too low a one. It takes the greatest
// while there is no queue, unless that would come near a limit that has been too high before.
func (l *limit) grow(latency time.Duration, step float64) {
	queueless := float64(latency) < leastHeadroom*float64(l.unqueued)
	farBelow := l.tooHigh == 0 || 2*greatestStep*l.backlog <= l.tooHigh
	if queueless && farBelow {
		l.backlog *= greatestStep
		return
	}
	l.backlog *= math.Sqrt(step)
}
