package sim

import (
	"slices"
	"time"
)

// rolloutBatches is the most steps in which a scenario's rollout replaces the backends.
const rolloutBatches = 4

// scheduleTroubles plans a scenario's streams, polls and rollout.
func (w *world) scheduleTroubles() {
	f := &w.fleet
	for n := range f.streams + f.polls {
		kind := stream
		if n >= f.streams {
			kind = poll
		}
		r := w.newLongLived(kind, w.troubles.IntN(f.Callers), time.Duration(w.troubles.Float64()*float64(f.ServiceTime)))
		r.pinned, r.backend = true, w.troubles.IntN((f.Backends+1)/2)
	}
	if f.rollout > 0 {
		batches := min(rolloutBatches, f.Backends)
		for n := range batches {
			w.events.push(event{at: f.Warmup + f.rollout*time.Duration(n)/time.Duration(batches-1), kind: rolloutSteps})
		}
	}
}

func (w *world) newLongLived(kind requestKind, caller int, at time.Duration) *request {
	r := &request{kind: kind, caller: caller, startedAt: at, work: time.Duration((0.5 + w.troubles.Float64()) * float64(pollTime))}
	w.events.push(event{at, requestStarts, r})
	return r
}

// replaceBatch takes the next step of a rollout. The backends that leave the list finish what they have.
func (w *world) replaceBatch() {
	f := &w.fleet
	batches := min(rolloutBatches, f.Backends)
	w.listed = slices.Clone(w.listed)
	for i := w.batchesDone * f.Backends / batches; i < (w.batchesDone+1)*f.Backends/batches; i++ {
		w.listed[i] = f.Backends + i
		old := &w.backends[i]
		w.backends[f.Backends+i] = backend{kind: old.kind, flapOffset: old.flapOffset, startedAt: w.now}
	}
	w.batchesDone++
	if w.onListChange != nil {
		w.onListChange()
	}
}
