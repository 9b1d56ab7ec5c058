package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

const (
	// maxResends bounds the attempts of a request that no backend has processed.
	maxResends = 16
	// hashKeys is the number of equally popular keys that requests have.
	hashKeys = 100_000
	// checkEvery is the number of requests between looks at the context.
	checkEvery = 1 << 14
)

// The streams of randomness of one seed. Traffic has its own, so that every rule gets the same requests.
const (
	trafficStream = iota
	layoutStream
	firstCallerStream

	troubleStream = -1
	// scenarioStream draws a scenario from its number.
	scenarioStream = 1 << 32
)

type requestKind uint8

const (
	ordinary requestKind = iota
	// A bad request fails on every backend. Like streams and polls, it is left out of the results.
	bad
	stream
	poll
)

// stage is where a request is.
type stage uint8

const (
	travelling stage = iota
	queued
	working
	ended
)

// request is one call, and its current attempt.
type request struct {
	kind      requestKind
	stage     stage
	caller    int
	key       uint64
	work      time.Duration
	startedAt time.Duration

	backend int
	// pinned says that the next attempt must go to backend.
	pinned bool
	job    lb.Job
	// fails says that the work will end in an error, and dropped that the backend has given it up.
	fails, dropped bool
	sentAt         time.Duration
	arrivedAt      time.Duration
	// busyAbove is the hand-back limit, or -1.
	busyAbove int
	// longLived is what the caller tells the backend.
	longLived bool
	outcome   lb.Outcome
	// load is the number of other requests at the backend when it replied, and loadOnArrival when this one came.
	load, loadOnArrival int
	// streams is the number of long-lived requests at the backend when it replied.
	streams     int
	serviceTime time.Duration

	resends, retries int
	picks            []lb.Pick
	// next links a backend's queue, or the free list.
	next *request
}

// A chooser is one caller's balancer.
type chooser interface {
	// choose returns the backend for a request's next attempt, or false if there is none.
	choose(r *request) (int, bool)
	// learn is told how an attempt ended, and reports whether a failed request is to be retried.
	learn(r *request) bool
}

// world is one run.
type world struct {
	fleet    Scenario
	seed     uint64
	now      time.Duration
	events   eventQueue
	traffic  *rand.Rand
	troubles *rand.Rand
	backends []backend
	// listed holds the backends that callers know of. A rollout makes a new slice for each step.
	listed      []int
	batchesDone int
	callers     []chooser
	// onWorkEnd, if set, is told of each request that a backend has just served.
	onWorkEnd func(r *request)
	// onListChange, if set, is called when listed has changed.
	onListChange func()

	free    *request
	backlog int
	tally   tally
}

func newWorld(fleet Scenario, seed uint64) *world {
	w := &world{fleet: fleet, seed: seed, backends: make([]backend, fleet.Backends), listed: make([]int, fleet.Backends)}
	if fleet.rollout > 0 {
		w.backends = make([]backend, 2*fleet.Backends)
	}
	w.tally = newTally(fleet.Callers, len(w.backends))
	w.traffic, w.troubles = w.random(trafficStream), w.random(troubleStream)
	for n, i := range w.random(layoutStream).Perm(fleet.Backends) {
		w.listed[i] = i
		switch {
		case n < fleet.Slow:
			w.backends[i].kind = slow
		case n < fleet.Slow+fleet.Dead:
			w.backends[i].kind = dead
		case n < fleet.Slow+fleet.Dead+fleet.Failing:
			w.backends[i].kind = failing
		case n < fleet.Slow+fleet.Dead+fleet.Failing+fleet.flapping:
			w.backends[i].kind = flapping
			w.backends[i].flapOffset = time.Duration(w.troubles.Int64N(int64(fleet.flaps.period)))
		}
	}
	return w
}

func (w *world) random(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(w.seed, lb.HashKey(fmt.Sprint(stream))))
}

func (w *world) clock() time.Time { return epoch.Add(w.now) }

// Run simulates one rule on a fleet. The same arguments give the same result.
func Run(ctx context.Context, fleet Fleet, rule Rule, seed uint64) (Result, error) {
	if err := fleet.Validate(); err != nil {
		return Result{}, err
	}
	return runScenario(ctx, Scenario{Fleet: fleet}, rule, seed)
}

func runScenario(ctx context.Context, fleet Scenario, rule Rule, seed uint64) (Result, error) {
	w := newWorld(fleet, seed)
	newChooser := rule.install(w)
	for i := range fleet.Callers {
		w.callers = append(w.callers, newChooser(i, w.random(firstCallerStream+i)))
	}
	w.scheduleTroubles()
	w.scheduleRequest()
	for started := 0; len(w.events) > 0; {
		e := w.events.pop()
		w.now = e.at
		switch e.kind {
		case requestStarts:
			started++
			if started%checkEvery == 0 && ctx.Err() != nil {
				return Result{}, ctx.Err()
			}
			w.backlog++
			if w.backlog > maxBacklog {
				return Result{}, fmt.Errorf("%s: over %d requests are waiting after %v; lower the load or shorten the run",
					rule.Name, maxBacklog, w.now.Round(time.Second))
			}
			w.start(e.request)
		case attemptArrives:
			w.receive(e.request)
		case workEnds:
			w.finishWork(e.request)
		case replyArrives:
			w.receiveReply(e.request)
		case pollEnds:
			w.answer(e.request, lb.Success)
		case timeoutExpires:
			w.giveUp(e.request)
		case rolloutSteps:
			w.replaceBatch()
		}
	}
	return w.result(), nil
}

func (w *world) scheduleRequest() {
	f := &w.fleet
	rate := f.Rate()
	if f.bursts.holds(w.now) {
		rate *= f.burstFactor
	}
	at := w.now + time.Duration(w.traffic.ExpFloat64()/rate*float64(time.Second))
	if at >= f.Warmup+f.Duration {
		return
	}
	r := w.free
	if r == nil {
		r = new(request)
	}
	w.free = r.next
	extra := f.BusyCaller - 1
	*r = request{
		caller:    min(f.Callers-1, int(max(0, w.traffic.Float64()*(float64(f.Callers)+extra)-extra))),
		key:       w.traffic.Uint64N(hashKeys),
		work:      f.drawWork(w.traffic),
		startedAt: at,
		picks:     r.picks[:0],
	}
	if f.badSpells.holds(at) && w.traffic.Float64() < f.badShare {
		r.kind = bad
	}
	w.events.push(event{at, requestStarts, r})
}

func (w *world) start(r *request) {
	if r.kind == ordinary || r.kind == bad {
		w.scheduleRequest()
		if w.fleet.timeout > 0 {
			w.events.push(event{w.now + w.fleet.timeout, timeoutExpires, r})
		}
	}
	w.send(r)
}

func (w *world) giveUp(r *request) {
	if r.stage == ended {
		return
	}
	w.cancel(r)
	r.outcome = lb.Cancelled
	if w.fleet.sidecarTimeout {
		r.outcome = lb.TimedOut
	}
	w.callers[r.caller].learn(r)
	w.end(r)
}

func (w *world) send(r *request) {
	r.busyAbove, r.sentAt = -1, w.now
	var found bool
	r.backend, found = w.callers[r.caller].choose(r)
	if !found {
		r.outcome = lb.Unreachable
		w.end(r)
		return
	}
	w.events.push(event{w.now + w.fleet.RoundTrip/2, attemptArrives, r})
}

func (w *world) receiveReply(r *request) {
	if r.stage == ended {
		return
	}
	if w.measures(r) {
		w.tally.addAttempt(r, w.backends[r.backend].kind)
	}
	retry := w.callers[r.caller].learn(r)
	switch {
	case retry:
		r.retries++
		w.send(r)
	case (r.outcome == lb.Unreachable || r.outcome == lb.HandedBackBusy) && r.resends < maxResends:
		r.resends++
		w.send(r)
	default:
		w.end(r)
	}
}

func (w *world) end(r *request) {
	if w.measures(r) {
		w.tally.addRequest(r, w.now-r.startedAt)
	}
	w.backlog--
	r.stage = ended
	switch {
	case r.kind == poll && w.now < w.fleet.Warmup+w.fleet.Duration:
		w.newLongLived(poll, r.caller, w.now+w.fleet.RoundTrip)
	case w.fleet.timeout == 0 && r.kind == ordinary:
		// Any other request may still be referred to by an event or a backend.
		r.next, w.free = w.free, r
	}
}

func (w *world) measures(r *request) bool { return r.kind == ordinary && r.startedAt >= w.fleet.Warmup }

func (w *world) connect(caller, backend int) {
	if w.backends[backend].kind != dead {
		w.tally.connected[caller*len(w.backends)+backend] = true
	}
}
