package lb

import (
	"math"
	"slices"
	"time"
)

const (
	// errorStep is the weight of the latest outcome in a member's recent share of errors.
	errorStep = 0.15
	// errorTie is above errorStep, so one failure alone costs nothing.
	errorTie     = 0.2
	errorPenalty = 50
	// Errors count against a member once they are errorTie above sharedMargin times those that all
	// members share. The margin covers chance.
	sharedMargin = 1.75
	// Errors fade this many times as fast while the other members are strained.
	strainedErrorFade = 8
)

func (r *record) addOutcome(failed bool) {
	r.errors, r.lastFailed = r.errors*(1-errorStep), failed
	if failed {
		r.errors += errorStep
	}
}

// expectedErrors presumes that the attempts made since a failure will fail too, or a burst would
// all go to the member before the first of them came back.
func (r *record) expectedErrors(waiting int) float64 {
	if r.lastFailed {
		return min(1, r.errors+errorStep*float64(waiting))
	}
	return r.errors
}

// sharedErrors is the share of errors that even the better members have had lately. It comes from the
// requests, and not from the backends. It fades as a member's record does, so that a member that met
// more of a burst of bad requests than the others is not avoided when the burst is over.
type sharedErrors struct {
	peak    float64
	at      time.Duration
	atRound float64
}

func (b *Balancer) sharedErrorsNow() float64 {
	s := &b.sharedErrors
	return s.peak * math.Exp(-float64(b.now-s.at)/float64(recordMemory)-(b.rounds-s.atRound)/recordRounds)
}

// noteSharedErrors is called after a failure. It takes the lower quartile of the members' errors.
func (b *Balancer) noteSharedErrors(m *member) {
	if m.pool == nil || len(m.pool.window.entries) < 2 {
		return
	}
	entries := m.pool.window.entries
	var sample [peerSample]float64
	errors := sample[:min(peerSample, len(entries))]
	for i := range errors {
		peer := entries[i*len(entries)/len(errors)].member
		b.ageRecord(peer)
		errors[i] = peer.record.errors
		if b.timingOut(peer) {
			// It has few errors only because it answers little.
			errors[i] = max(errors[i], m.record.errors)
		}
	}
	slices.Sort(errors)
	if quartile := errors[(len(errors)-1)/4]; quartile > b.sharedErrorsNow() {
		b.sharedErrors = sharedErrors{quartile, b.now, b.rounds}
	}
}

// excessErrors returns a member's expected share of errors if that stands out from its peers', or else zero.
func (b *Balancer) excessErrors(m *member) float64 {
	errors := m.record.expectedErrors(m.waiting)
	if errors <= errorTie {
		return 0
	}
	if shared := b.sharedErrorsNow(); shared > errorStep/4 && m.record.errors <= errorTie+sharedMargin*shared {
		return 0
	}
	return errors
}
