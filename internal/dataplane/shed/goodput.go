package shed

import "time"

// goodputPeriod is shorter than leastStanding, so that there is a figure by the time of the earliest limit.
const goodputPeriod = 500 * time.Millisecond

// A limit is lifted after harmfulPeriods of harmPeriod each. One is not enough, since the abandoned requests from
// before a limit, for which it is not to blame, keep goodput low for a while.
const (
	harmPeriod     = 8 * time.Second
	harmfulPeriods = 2
	// With fewer than leastRounds in a period, samples are too rare to steer the limit by.
	leastRounds = 4
)

// goodput measures the answers in each second that came before their clients gave up.
type goodput struct {
	since   time.Duration
	answers int
	// perSecond is that of the last whole period.
	perSecond float64
}

func (g *goodput) add(now time.Duration) {
	g.answers++
	if elapsed := now - g.since; elapsed >= goodputPeriod {
		*g = goodput{since: now, perSecond: float64(g.answers) / elapsed.Seconds()}
	}
}

// harm finds a limit that serves far fewer requests than were served before it, and has nothing to show for that:
// clients still time out, or there is too little to steer it by. The application is answering, so the
// cause is work that is slow and uneven, and no queue.
type harm struct {
	// before is the goodput from before the limit.
	before float64
	// periods counts the harmful ones since goodput was last good.
	periods int

	// These describe the present period.
	start                     time.Duration
	answers, timeouts, rounds int
}

// review ends the present period, if it is time to.
func (h *harm) review(now time.Duration) {
	elapsed := now - h.start
	if elapsed < harmPeriod {
		return
	}
	periods := h.periods
	switch {
	case 2*float64(h.answers) >= h.before*elapsed.Seconds():
		periods = 0
	case h.answers <= h.timeouts:
		// The application is still working off abandoned requests.
	case timeoutRarity*h.timeouts > h.answers || h.rounds < leastRounds:
		periods++
	}
	*h = harm{before: h.before, periods: periods, start: now}
}

func (h *harm) lasting() bool { return h.periods >= harmfulPeriods }
