package lb

import (
	"cmp"
	"math"
	"time"
)

const (
	slowStartFloor = 0.1

	defaultEjection = 30 * time.Second
	maxEjection     = 300 * time.Second
	// probationSuccesses is how many requests in a row must succeed after an ejection.
	probationSuccesses = 3
	// After probationPatience a second trial request may start, since the first may be a long poll.
	probationPatience = time.Second

	// A member is an outlier when, over at least outlierSample replies, its share of failures is
	// above everyone's by outlierGap and by more than chance explains.
	outlierSample     = 20
	outlierGap        = 0.2
	outlierDeviations = 3.5
	memberTallySize   = 100
	serviceTallySize  = 400

	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 10 * time.Second

	// drainingTrust is how long a backend counts as draining after it has said so. Discovery normally
	// confirms it well before.
	drainingTrust = 10 * time.Second
)

// guardState is what the guards know of a member.
type guardState struct {
	failedCheck   bool
	drainingUntil time.Duration

	// backoffs counts the failures to reach the member since it last answered.
	backoffs     int
	backoffUntil time.Duration

	streak       int
	outcomes     tally
	ejections    int
	ejectedUntil time.Duration
	// trialsLeft is the number of successes that will end probation.
	trialsLeft int

	// firstCounted is the serial of the first attempt begun after the last ejection or backoff. Earlier
	// attempts met the trouble that has already been acted on, so their failures are not counted again.
	firstCounted uint64
}

// restore ends an ejection and forgets the failures that led to it.
func (v *guardState) restore() {
	v.streak, v.outcomes, v.ejections, v.ejectedUntil, v.trialsLeft = 0, tally{}, 0, 0, 0
}

// tally counts recent outcomes, halving itself when it is full.
type tally struct{ total, failed float64 }

func (t *tally) add(failed bool, size float64) {
	if t.total >= size {
		t.total, t.failed = t.total/2, t.failed/2
	}
	t.total++
	if failed {
		t.failed++
	}
}

func (t *tally) failureShare() float64 { return t.failed / max(1, t.total) }

// stateOf returns a member's state and the time at which it ends by itself.
func (b *Balancer) stateOf(m *member) (State, time.Duration) {
	v := &m.guards
	switch {
	case b.now < v.backoffUntil:
		return StateBackoff, v.backoffUntil
	case m.Health == Terminating:
		return StateDraining, never
	case b.now < v.drainingUntil:
		return StateDraining, v.drainingUntil
	case m.Health == Unhealthy:
		return StateUnhealthy, never
	case v.failedCheck:
		return StateFailedCheck, never
	case b.now < v.ejectedUntil:
		return StateEjected, v.ejectedUntil
	case v.trialsLeft > 0 || v.backoffs > 0:
		return StateProbation, never
	case b.now-m.readyAt < b.config.SlowStart:
		return StateSlowStart, m.readyAt + min(b.config.SlowStart, never-b.now)
	}
	return StateActive, never
}

// review brings a member's state, and all that follows from it, up to date.
func (b *Balancer) review(m *member) {
	if m.index == unlisted {
		return
	}
	state, until := b.stateOf(m)
	b.timers.set(m, until)
	before := m.state
	if state == before {
		return
	}
	if p := m.pool; p != nil {
		p.count(m, -1)
		m.state = state
		p.count(m, +1)
		p.window.stale, b.stale = true, true
	}
	m.state = state
	if before == StateEjected {
		// Its old errors would lose it every comparison, and it would never get its trial.
		m.record.errors = 0
	}
	if before != "" && b.onChange != nil {
		b.onChange(m.Backend, state)
	}
}

// warmth is the part of its weight that slow start allows a member.
func (b *Balancer) warmth(m *member) float64 {
	if age := b.now - m.readyAt; age < b.config.SlowStart {
		return max(slowStartFloor, float64(age)/float64(b.config.SlowStart))
	}
	return 1
}

// onTrial reports whether a member on probation already has its one request.
func (b *Balancer) onTrial(m *member) bool {
	return m.state == StateProbation && m.waiting > 0 && b.now-m.pickedAt < probationPatience
}

// answered judges a member by a request that its application served or failed.
func (b *Balancer) answered(m *member, serial uint64, failed bool) {
	b.outcomes.add(failed, serviceTallySize)
	v := &m.guards
	if serial < v.firstCounted {
		return
	}
	v.backoffs, v.backoffUntil = 0, 0
	switch {
	case b.config.EjectAfter <= 0:
	case b.now < v.ejectedUntil:
		// Only a panic or a lack of choice sends requests here. Success shows that the trouble is over.
		if !failed {
			v.ejectedUntil = b.now
		}
	case v.trialsLeft > 0 && failed:
		b.eject(m)
	case v.trialsLeft > 0:
		v.trialsLeft--
	case failed:
		v.streak++
		v.outcomes.add(true, memberTallySize)
		if v.streak >= b.config.EjectAfter || b.isOutlier(m) {
			b.eject(m)
		}
	default:
		v.streak = 0
		v.outcomes.add(false, memberTallySize)
	}
	if failed || m.state != StateActive {
		b.review(m)
	}
}

func (b *Balancer) isOutlier(m *member) bool {
	own := &m.guards.outcomes
	if own.total < max(outlierSample, float64(min(b.config.EjectAfter, memberTallySize+1))) {
		return false
	}
	usual := b.outcomes.failureShare()
	chance := outlierDeviations * math.Sqrt(usual*(1-usual)/own.total)
	return own.failureShare()-usual > max(outlierGap, chance)
}

func (b *Balancer) eject(m *member) {
	v := &m.guards
	first := cmp.Or(max(0, b.config.EjectFor), defaultEjection)
	longest := max(first, maxEjection)
	if v.trialsLeft == 0 {
		// Each period of good service cancels one ejection.
		v.ejections -= int(min(time.Duration(v.ejections), (b.now-v.ejectedUntil)/first))
	}
	v.ejections = min(v.ejections+1, int(longest/first)+1)
	v.ejectedUntil = b.now + min(longest, first*time.Duration(v.ejections))
	v.streak, v.outcomes, v.trialsLeft, v.firstCounted = 0, tally{}, probationSuccesses, m.requests+1
}

// backOff takes a member that could not be reached out of use, for twice as long each time.
func (b *Balancer) backOff(m *member, serial uint64) {
	v := &m.guards
	if serial < v.firstCounted {
		return
	}
	wait := min(maxBackoff, firstBackoff<<min(v.backoffs, 16))
	v.backoffUntil = b.now + wait/2 + time.Duration(b.random.Int64N(int64(wait/2)))
	v.backoffs++
	v.firstCounted = m.requests + 1
	b.review(m)
}

// SetChecked records the verdict of an active health check. It stands until the next one.
func (b *Balancer) SetChecked(now time.Time, id string, healthy bool) {
	b.advance(now)
	if m := b.byID[id]; m != nil {
		m.guards.failedCheck = !healthy
		b.review(m)
	}
}
