package shed_test

import (
	"cmp"
	"container/heap"
	"math"
	"math/rand/v2"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/shed"
)

const (
	ms     = time.Millisecond
	second = time.Second
)

// cost draws the time that a request takes, given when it starts.
type cost func(random *rand.Rand, now time.Duration) time.Duration

func fixed(d time.Duration) cost { return func(*rand.Rand, time.Duration) time.Duration { return d } }

func exponential(mean time.Duration) cost {
	return func(random *rand.Rand, _ time.Duration) time.Duration {
		return time.Duration(random.ExpFloat64() * float64(mean))
	}
}

func mixed(cheap, costly time.Duration, costlyShare float64) cost {
	return func(random *rand.Rand, _ time.Duration) time.Duration {
		if random.Float64() < costlyShare {
			return costly
		}
		return cheap
	}
}

func changing(before cost, at time.Duration, after cost) cost {
	return func(random *rand.Rand, now time.Duration) time.Duration {
		if now < at {
			return before(random, now)
		}
		return after(random, now)
	}
}

// traffic is one kind of request: random arrivals at a rate, or clients that each send one after another.
type traffic struct {
	perSecond float64
	clients   int
	// until is zero for the whole run.
	from, until time.Duration
	cost        cost
	// timeout is zero for clients that never give up.
	timeout time.Duration
	// needsNoWorker is for requests that the application does not queue.
	needsNoWorker bool
}

// world is an application with a queue before its workers, behind a Limiter, on a simulated clock.
type world struct {
	// workers is zero for an application that serves any number of requests at once.
	workers int
	// slice, if set, is how long a request runs before it goes to the back of the queue, as threads share a processor.
	slice time.Duration
	// dropsAbandoned is set if the application skips the queued requests whose clients have gone.
	dropsAbandoned bool
	// showsLateAnswers is set if answers to abandoned requests are still seen, as they are after an HTTP/1 client's FIN.
	showsLateAnswers bool
	traffic          []traffic
	// The limiter is in use from shedFrom. Requests are counted from countFrom.
	shedFrom, countFrom, length time.Duration
}

// tally counts the requests of a world's first kind of traffic, and the refusals of all kinds.
type tally struct {
	offered, served, refused int
	latency                  time.Duration
	finalLimit               int
}

type event struct {
	at  time.Duration
	run func()
}

type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

type request struct {
	kind  *traffic
	start time.Duration
	// left is the work still to do, once it has begun.
	left           time.Duration
	ticket         shed.Ticket
	guarded, ended bool
}

type simulation struct {
	world
	tally
	random  *rand.Rand
	limiter shed.Limiter
	now     time.Duration
	events  events
	queue   []*request
	busy    int
}

func (w world) run(seed uint64) tally {
	s := &simulation{world: w, random: rand.New(rand.NewPCG(seed, 0))}
	if s.workers == 0 {
		s.workers = math.MaxInt
	}
	for i := range s.traffic {
		kind := &s.traffic[i]
		if kind.perSecond > 0 {
			s.after(kind.from, func() { s.arriveAtRandom(kind) })
		}
		for range kind.clients {
			s.after(kind.from, func() { s.arrive(kind) })
		}
	}
	for len(s.events) > 0 && s.events[0].at < s.length {
		next := heap.Pop(&s.events).(event)
		s.now = next.at
		next.run()
	}
	s.finalLimit = s.limiter.Limit(s.clock())
	return s.tally
}

func (s *simulation) clock() time.Time { return time.Unix(1e9, 0).Add(s.now) }

func (s *simulation) after(d time.Duration, run func()) { heap.Push(&s.events, event{s.now + d, run}) }

func (s *simulation) counts(kind *traffic) bool { return kind == &s.traffic[0] && s.now >= s.countFrom }

func (s *simulation) arriveAtRandom(kind *traffic) {
	s.arrive(kind)
	s.after(time.Duration(s.random.ExpFloat64()/kind.perSecond*float64(second)), func() { s.arriveAtRandom(kind) })
}

func (s *simulation) arrive(kind *traffic) {
	if kind.until > 0 && s.now >= kind.until {
		return
	}
	if s.counts(kind) {
		s.offered++
	}
	r, admitted := &request{kind: kind, start: s.now, guarded: s.now >= s.shedFrom}, true
	if r.guarded {
		r.ticket, admitted = s.limiter.Admit(s.clock())
	}
	if !admitted {
		if s.now >= s.countFrom {
			s.refused++
		}
		s.sendNext(kind, 20*ms)
		return
	}
	if kind.timeout > 0 {
		s.after(kind.timeout, func() { s.end(r, s.limiter.Abandoned) })
	}
	if kind.needsNoWorker {
		s.after(kind.cost(s.random, s.now), func() { s.answer(r) })
		return
	}
	s.queue = append(s.queue, r)
	s.work()
}

func (s *simulation) sendNext(kind *traffic, pause time.Duration) {
	if kind.clients > 0 {
		s.after(pause, func() { s.arrive(kind) })
	}
}

func (s *simulation) work() {
	for s.busy < s.workers && len(s.queue) > 0 {
		r := s.queue[0]
		s.queue = s.queue[1:]
		if r.ended && s.dropsAbandoned {
			continue
		}
		s.busy++
		if r.left == 0 {
			r.left = r.kind.cost(s.random, s.now)
		}
		turn := min(r.left, cmp.Or(s.slice, r.left))
		s.after(turn, func() {
			s.busy--
			r.left -= turn
			if r.left > 0 {
				s.queue = append(s.queue, r)
			} else {
				s.answer(r)
			}
			s.work()
		})
	}
}

func (s *simulation) answer(r *request) {
	if !r.ended && s.counts(r.kind) {
		s.served++
		s.latency += s.now - r.start
	}
	if r.ended && r.guarded && s.showsLateAnswers {
		s.limiter.Answered(s.clock(), &r.ticket)
	}
	s.end(r, s.limiter.Answered)
}

func (s *simulation) end(r *request, tell func(time.Time, *shed.Ticket)) {
	if r.ended {
		return
	}
	r.ended = true
	if r.guarded {
		tell(s.clock(), &r.ticket)
	}
	s.sendNext(r.kind, 100*time.Microsecond)
}
