package sim

import (
	"cmp"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

type backendKind uint8

const (
	healthy backendKind = iota
	slow
	dead
	failing
	flapping
)

// reportEvery is the period that a backend's load reports describe.
const reportEvery = time.Second

type backend struct {
	kind backendKind
	// startedAt is zero, except for a backend that a rollout has added.
	startedAt time.Duration
	// flapOffset keeps flapping backends out of step with each other.
	flapOffset time.Duration

	// inFlight counts the requests being served or waiting; first and last are the ends of the queue.
	inFlight, busyWorkers int
	first, last           *request
	// load is what the backend's sidecar counts: the requests that a caller is still waiting for.
	load lb.Load

	// report describes the period before the one that began at periodStart.
	report           lb.LoadReport
	periodStart      time.Duration
	served, failures int
	worked           time.Duration
}

func (w *world) suffers(b *backend, f fault) bool {
	return b.kind == flapping && w.fleet.flapFault == f && w.fleet.flaps.holds(w.now+b.flapOffset)
}

func (w *world) receive(r *request) {
	b := &w.backends[r.backend]
	w.connect(r.caller, r.backend)
	r.arrivedAt, r.loadOnArrival = w.now, b.inFlight
	work, _ := b.load.Count(w.clock())
	switch {
	case r.stage == ended:
		return
	case b.kind == dead || w.suffers(b, refusesConnections):
		w.reply(r, lb.Unreachable)
		return
	case r.busyAbove >= 0 && work > r.busyAbove:
		w.reply(r, lb.HandedBackBusy)
		return
	}
	b.load.Begin(w.clock(), &r.job, r.longLived)
	r.stage = queued
	switch {
	case r.kind == stream:
		w.reply(r, lb.Success)
	case r.kind == poll:
		w.events.push(event{w.now + r.work, pollEnds, r})
	case b.busyWorkers < w.fleet.Workers || w.fleet.NoQueue:
		b.inFlight++
		w.startWork(r)
	default:
		b.inFlight++
		r.next = nil
		if b.first == nil {
			b.first = r
		} else {
			b.last.next = r
		}
		b.last = r
	}
}

func (w *world) startWork(r *request) {
	b, f := &w.backends[r.backend], &w.fleet
	b.busyWorkers++
	if r.stage == queued {
		r.stage = working
	}
	r.serviceTime, r.fails = r.work, r.kind == bad || b.kind == failing || w.suffers(b, answersErrors)
	if b.kind == slow {
		r.serviceTime = time.Duration(float64(r.work) * cmp.Or(f.slowdown, 2))
	}
	if age := w.now - b.startedAt; f.cold && b.startedAt > 0 && age < coldTime {
		r.serviceTime += time.Duration(float64(r.serviceTime) * (coldSlowdown - 1) * (1 - float64(age)/float64(coldTime)))
	}
	if r.fails {
		r.serviceTime = f.FailAfter
	}
	if w.suffers(b, hangs) {
		r.serviceTime += f.flaps.period - (w.now+b.flapOffset)%f.flaps.period
	}
	w.events.push(event{w.now + r.serviceTime, workEnds, r})
}

// freeWorker ends the work on one request, and starts on the next in the queue.
func (w *world) freeWorker(b *backend) {
	b.inFlight--
	b.busyWorkers--
	for b.first != nil && b.first.dropped {
		b.first = b.first.next
	}
	if next := b.first; next != nil {
		b.first = next.next
		w.startWork(next)
	}
}

// cancel tells a backend that nobody is waiting for a request any more.
func (w *world) cancel(r *request) {
	if r.stage != queued && r.stage != working {
		return
	}
	b := &w.backends[r.backend]
	b.load.End(w.clock(), &r.job)
	if w.fleet.onCancel == worksOn || w.fleet.onCancel == skipsQueued && r.stage == working {
		return
	}
	r.dropped = true
	if r.stage == working {
		w.freeWorker(b)
	} else {
		b.inFlight--
	}
}

func (w *world) finishWork(r *request) {
	if r.dropped {
		return
	}
	b := &w.backends[r.backend]
	w.freeWorker(b)
	b.served++
	b.worked += r.serviceTime
	outcome := lb.Success
	if r.fails {
		b.failures++
		outcome = lb.Failure
	}
	if r.stage != ended {
		w.answer(r, outcome)
	}
	if period := (w.now - b.periodStart).Seconds(); period >= reportEvery.Seconds() {
		b.report = lb.LoadReport{
			RequestsPerSecond: float64(b.served) / period,
			ErrorsPerSecond:   float64(b.failures) / period,
			Utilization:       b.worked.Seconds() / period / float64(w.fleet.Workers),
		}
		b.periodStart, b.served, b.failures, b.worked = w.now, 0, 0, 0
	}
	if w.onWorkEnd != nil {
		w.onWorkEnd(r)
	}
}

// answer sends the application's whole reply.
func (w *world) answer(r *request, outcome lb.Outcome) {
	load := &w.backends[r.backend].load
	load.Replied(w.clock(), &r.job)
	load.End(w.clock(), &r.job)
	w.reply(r, outcome)
}

func (w *world) reply(r *request, outcome lb.Outcome) {
	load := &w.backends[r.backend].load
	r.stage, r.outcome = travelling, outcome
	r.load, r.streams = load.Count(w.clock())
	w.events.push(event{w.now + w.fleet.RoundTrip/2, replyArrives, r})
}
