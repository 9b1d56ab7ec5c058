// Package shed learns how much concurrency an application can use, and says which requests to turn
// away. It reads no clock, so a simulation runs the same code as the sidecar.
//
// A Limiter admits everything until it has evidence of overload: a queue that stands and grows
// (curve.go), or clients that all give up (collapse.go). It then limits the backlog (backlog.go) to
// what the application clears in a short time (limit.go), until there is nothing left to turn away or
// the limit is seen to do harm (goodput.go).
package shed

import "time"

// A request that is abandoned sooner than shortestPatience has lost to a hedge, or has a client that always
// closes its side at once.
const shortestPatience = 50 * time.Millisecond

// Limiter guards one port. The zero value is ready for use. It is not safe for concurrent use.
type Limiter struct {
	// Times are kept as offsets from epoch, the first time seen.
	epoch    time.Time
	backlog  backlog
	curve    curve
	collapse collapse
	goodput  goodput
	// limit is nil unless the application is overloaded.
	limit *limit
}

// Ticket stands for a request that was admitted. Give it to Abandoned, to Answered, or to each in that order.
type Ticket struct {
	// serial numbers the admitted requests from one.
	serial uint64
	at     time.Duration
	// backlog is the backlog that the request joined, itself included.
	backlog int
	// abandoned is set once the request has counted as that.
	abandoned bool
}

// sample is a request that no other had overtaken, and the time that it took.
type sample struct {
	Ticket
	latency time.Duration
}

func (l *Limiter) offset(now time.Time) time.Duration {
	if l.epoch.IsZero() {
		l.epoch = now
	}
	return now.Sub(l.epoch)
}

// Admit reports whether the application should get a request that has just arrived.
func (l *Limiter) Admit(now time.Time) (Ticket, bool) {
	at := l.offset(now)
	if l.limit != nil && l.limit.lapsed(at) {
		l.limit, l.curve, l.collapse, l.goodput = nil, curve{}, collapse{}, goodput{since: at}
	}
	if l.limit != nil && !l.limit.admit(at, &l.backlog) {
		return Ticket{}, false
	}
	return l.backlog.add(at), true
}

// Answered says that the application has begun its reply, or has failed the request.
func (l *Limiter) Answered(now time.Time, ticket *Ticket) {
	at := l.offset(now)
	front, advanced := l.backlog.answer(sample{*ticket, at - ticket.at})
	if l.limit != nil {
		l.limit.heardAt = at
		l.limit.round.addAnswer(at - ticket.at)
		if !ticket.abandoned {
			l.limit.harm.answers++
		}
		if advanced && !front.abandoned {
			l.limit.answered(at, front, &l.backlog)
		}
		return
	}
	if !ticket.abandoned {
		l.goodput.add(at)
	}
	l.collapse.answered(at - ticket.at)
	if ticket.serial < l.backlog.front {
		l.curve.addOvertaken(at, at-ticket.at)
	}
	if advanced {
		l.curve.add(at, front)
		if l.curve.showsOverload(at, &l.backlog) {
			l.beginLimit(at, 0)
		}
	}
}

// Abandoned says that the client gave up before a reply. The request stays in the backlog, since the
// application may not have noticed.
func (l *Limiter) Abandoned(now time.Time, ticket *Ticket) {
	at := l.offset(now)
	request := sample{*ticket, at - ticket.at}
	if ticket.abandoned || request.latency < shortestPatience {
		return
	}
	ticket.abandoned = true
	if request.latency <= longestPatience {
		l.countTimeout(at)
	}
	if l.backlog.overtaken(*ticket) {
		return
	}
	if l.limit != nil {
		l.limit.heardAt = at
		l.limit.abandoned(at, request, &l.backlog)
		return
	}
	l.collapse.abandoned(at, request.latency)
	if l.collapse.certain() {
		l.beginLimit(at, l.collapse.patience())
	}
}

func (l *Limiter) beginLimit(now, patience time.Duration) {
	l.limit = newLimit(now, &l.curve, patience, &l.backlog)
	l.limit.harm = harm{before: l.goodput.perSecond, start: now}
}

func (l *Limiter) countTimeout(now time.Duration) {
	if l.limit != nil {
		l.limit.round.timeouts++
		l.limit.harm.timeouts++
	} else {
		l.curve.timeoutAt = now
	}
}

// Limit returns the greatest backlog that is allowed now, or zero if there is no limit.
func (l *Limiter) Limit(now time.Time) int {
	if l.limit == nil || l.limit.lapsed(now.Sub(l.epoch)) {
		return 0
	}
	return l.limit.size()
}
