package lb

import "time"

// Reply is what the head of a reply, or a hand-back, tells the balancer.
type Reply struct {
	// Load is the number of requests in flight at the receiver, or -1 if it did not say.
	Load int
}

// Outcome is how an attempt ended.
type Outcome uint8

// The outcomes.
const (
	// Success and Failure are verdicts on a request that the backend may have processed.
	Success Outcome = iota
	Failure
	// Cancelled says nothing about the backend.
	Cancelled
	// Unreachable is a failed dial, a dead link, an application that is not listening, or the wrong pod.
	Unreachable
	HandedBackBusy
	HandedBackDraining
	// Overloaded is a request that the backend turned away, or handed back, because it has all the work
	// that it can do. The backend is avoided for a moment. It is not blamed, and the quick answer does not
	// count as its latency.
	Overloaded
)

// attempt holds what Replied learns until Done says whether it counts. Attempts are recycled.
type attempt struct {
	// member and serial identify the pick that uses the attempt now, so that an older Pick cannot end it.
	member    *member
	serial    uint64
	startedAt time.Duration
	replied   bool
	latency   time.Duration
	load      int
	next      *attempt
}

func (p *Pick) inFlight() bool {
	return p.attempt != nil && p.attempt.member == p.member && p.attempt.serial == p.serial
}

// Pick chooses a backend and counts an attempt as in flight there until Done. It reports false if
// there is no backend to try. A backend that is the only one is tried whatever the guards say of it.
func (b *Balancer) Pick(now time.Time, r Request) (Pick, bool) {
	b.settle(now)
	pick := Pick{BusyAbove: -1}
	var compared bool
	switch {
	case r.Only != "":
		m := b.byID[r.Only]
		if m == nil || m.Health == Unhealthy || len(b.members) > 1 && !m.reachable() {
			return Pick{}, false
		}
		pick.member, pick.LastResort = m, true
	case len(b.members) == 1:
		if b.members[0].Health == Unhealthy && !b.panicking {
			return Pick{}, false
		}
		pick.member, pick.LastResort = b.members[0], true
	default:
		pick.member, compared = b.choose(&r)
		if pick.member == nil {
			return Pick{}, false
		}
		pick.LastResort = !pick.member.reachable()
	}

	if len(r.Tried) == 0 {
		b.retries.age(b.now)
		b.retries.requests++
		if compared && r.Refusable && b.config.HandBack && b.config.Algorithm == P2C && !r.Uniform {
			pick.BusyAbove = b.handBack.limit(b.random)
		}
	}
	b.begin(&pick)
	return pick, true
}

func (b *Balancer) begin(pick *Pick) {
	m := pick.member
	m.requests++
	m.waiting++
	m.pickedAt = b.now
	m.silence.ask(b.now)
	b.addInFlight(m, +1)

	a := b.freeAttempts
	if a == nil {
		a = new(attempt)
	}
	b.freeAttempts = a.next
	*a = attempt{member: m, serial: m.requests, startedAt: b.now, load: -1}
	pick.Index, pick.attempt, pick.serial = m.index, a, a.serial
}

func (b *Balancer) addInFlight(m *member, change int) {
	if b.config.Algorithm == Hash {
		m.occupancy.advance(b.now, m.inFlight)
		b.occupancy.advance(b.now, b.demand.inFlight)
	}
	m.inFlight += change
	b.demand.add(b.now, change)
}

// Replied says that the head of an attempt's reply, or its hand-back, has arrived. Latency is measured
// to here, so the length of a stream does not count.
func (b *Balancer) Replied(now time.Time, pick Pick, reply Reply) {
	if !pick.inFlight() || pick.attempt.replied {
		return
	}
	b.advance(now)
	a, m := pick.attempt, pick.member
	a.replied, a.latency, a.load = true, b.now-a.startedAt, reply.Load
	m.waiting--
	m.silence = silence{}
	if reply.Load >= 0 {
		m.report = loadReport{load: reply.Load, own: m.inFlight - 1, at: b.now}
	}
}

// Done ends an attempt. Call it once for each pick.
func (b *Balancer) Done(now time.Time, pick Pick, outcome Outcome) {
	if !pick.inFlight() {
		return
	}
	b.advance(now)
	a, m := pick.attempt, pick.member
	b.addInFlight(m, -1)
	if !a.replied {
		m.waiting--
		if outcome != Cancelled {
			m.silence = silence{}
		}
	}

	switch outcome {
	case Success, Failure:
		b.learn(m, a, outcome == Failure)
	case Unreachable:
		m.failures++
		b.backOff(m, a.serial)
	case HandedBackDraining:
		m.guards.drainingUntil = b.now + drainingTrust
		b.review(m)
	case HandedBackBusy:
		b.handBack.returned(b.now, a)
	case Overloaded:
		m.refusedUntil = b.now + refusalTrust
		b.congestion.refusedUntil = m.refusedUntil
	case Cancelled:
	}
	if pick.BusyAbove >= 0 {
		b.handBack.steer(outcome == HandedBackBusy)
	}
	*a = attempt{next: b.freeAttempts}
	b.freeAttempts = a
}

func (b *Balancer) learn(m *member, a *attempt, failed bool) {
	if failed {
		m.failures++
	}
	b.ageRecord(m)
	m.record.addOutcome(failed)
	zone := b.zoneSideOf(m)
	zone.outcomes.add(failed, zoneMemory)
	if !failed && a.replied {
		logLatency, deviation := b.latency.add(a.latency)
		b.congestion.addLatency(b.now, logLatency, &b.latency.log)
		b.recordLatency(&m.record, a.startedAt, deviation)
		m.logLatency.add(logLatency, shownLatencyMemory)
		zone.logLatency.add(logLatency, zoneMemory)
		if a.load >= 0 {
			b.handBack.observe(b.now, float64(a.load), deviation, b.latency.usual+latencyPadding)
		}
	}
	b.answered(m, a.serial, failed)
}
