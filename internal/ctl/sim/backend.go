package sim

import (
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

type backendKind uint8

const (
	healthy backendKind = iota
	slow
	dead
	failing
)

// reportEvery is the period that a backend's load reports describe.
const reportEvery = time.Second

type backend struct {
	kind backendKind
	// inFlight counts the requests being served or waiting; first and last are the ends of the queue.
	inFlight    int
	first, last *request

	// report describes the period before the one that began at periodStart.
	report           lb.LoadReport
	periodStart      time.Duration
	served, failures int
	worked           time.Duration
}

func (w *world) receive(r *request) {
	b := &w.backends[r.backend]
	w.connect(r.caller, r.backend)
	r.arrivedAt, r.loadOnArrival = w.now, b.inFlight
	switch {
	case b.kind == dead:
		w.reply(r, lb.Unreachable)
	case r.busyAbove >= 0 && b.inFlight > r.busyAbove:
		w.reply(r, lb.HandedBackBusy)
	case b.inFlight < w.fleet.Workers || w.fleet.NoQueue:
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
	switch w.backends[r.backend].kind {
	case slow:
		r.serviceTime = 2 * r.work
	case failing:
		r.serviceTime = w.fleet.FailAfter
	default:
		r.serviceTime = r.work
	}
	w.events.push(event{w.now + r.serviceTime, workEnds, r})
}

func (w *world) finishWork(r *request) {
	b := &w.backends[r.backend]
	b.inFlight--
	if next := b.first; next != nil {
		b.first = next.next
		w.startWork(next)
	}
	b.served++
	b.worked += r.serviceTime
	if b.kind == failing {
		b.failures++
		w.reply(r, lb.Failure)
	} else {
		w.reply(r, lb.Success)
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

func (w *world) reply(r *request, outcome lb.Outcome) {
	r.outcome, r.load = outcome, w.backends[r.backend].inFlight
	w.events.push(event{w.now + w.fleet.RoundTrip/2, replyArrives, r})
}
