package lb

import (
	"slices"
	"time"
)

// spareChoices bounds the choices that are made in search of a backend with room.
const spareChoices = 4

// PickSpare is Pick for an attempt that is worth making only if another backend has room for it: a hedge,
// or a request that was turned away for overload. It reports false unless it finds a usable backend that
// is not in r.Tried and has not just had the outcome Overloaded.
func (b *Balancer) PickSpare(now time.Time, r Request) (Pick, bool) {
	if len(b.members) < 2 || r.Only != "" {
		return Pick{}, false
	}
	b.settle(now)
	r.Tried = slices.Clip(r.Tried)
	for range spareChoices {
		m, _ := b.choose(&r)
		if m == nil || !b.open(m, &r) {
			break
		}
		if b.now >= m.refusedUntil {
			r.Only = m.ID
			pick, ok := b.Pick(now, r)
			pick.LastResort = false
			if ok {
				markRace(pick, r.Tried)
			}
			return pick, ok
		}
		r.Tried = append(r.Tried, Pick{member: m})
	}
	return Pick{}, false
}

// markRace marks a new attempt, and the earlier ones that are still in flight, as racing each other.
func markRace(pick Pick, earlier []Pick) {
	for i := range earlier {
		if other := &earlier[i]; other.inFlight() {
			other.attempt.raced, pick.attempt.raced = true, true
		}
	}
}
