package lb

import (
	"math"
	"sort"
	"time"
)

const (
	// eagerWindow is the largest window that is rebuilt as soon as a member changes state. Larger
	// ones wait for the next tick, and draws pass over their unusable members meanwhile.
	eagerWindow = 256

	// demandRise smooths the caller's concurrency, so that a short burst opens no connections.
	demandRise = 2 * time.Second
	demandFall = time.Minute
)

// window is the members of a pool that this caller sends to.
type window struct {
	// entries holds the usable members; excluded holds those that would have an entry if they were usable.
	entries  []entry
	excluded []*member
	total    float64
	// even says that all entries have one weight.
	even bool
	// turn is round robin's counter.
	turn uint64

	// stale says that a member has changed state since the window was built.
	stale bool
	// drifting says that weights change with time, so the window is rebuilt on each tick.
	drifting bool
	// urgent says that the window must be rebuilt before its next use.
	urgent bool
}

// entry is a member of a window. Entries lie end to end on a line from 0 to the window's total weight,
// so a random point on the line is a draw by weight.
type entry struct {
	member      *member
	weight, end float64
}

func (w *window) entryAt(point float64) int {
	if w.even {
		return min(len(w.entries)-1, int(point/w.entries[0].weight))
	}
	return sort.Search(len(w.entries)-1, func(i int) bool { return point < w.entries[i].end })
}

func (b *Balancer) windowed() bool { return b.config.Window > 0 && b.config.Algorithm != Hash }

func (b *Balancer) buildWindow(p *pool) {
	w := &p.window
	*w = window{entries: w.entries[:0], excluded: w.excluded[:0], turn: w.turn, even: true}
	b.mark++

	size := max(b.config.Window, b.demand.backends)
	var missing float64
	switch {
	case !b.windowed() || b.config.Window >= len(p.members):
		for _, m := range p.members {
			b.include(w, m, 1)
		}
	case b.subsetting() == Aperture:
		missing = b.includeAperture(p, size)
	case b.subsetting() == Rounds:
		missing = b.includeRound(p, size)
	default:
		missing = float64(size)
	}
	if missing > 0 && b.subsetting() == Aperture {
		missing = b.includeSubstitutes(p, missing, size)
	}
	// Other substitutes come in an order that is this caller's own. If each caller took the next backend on
	// the circle, all the callers of a dead backend would move to the same neighbours.
	if missing > 1e-9 {
		for _, next := range b.privateOrder(p) {
			if next.member.mark == b.mark {
				continue
			}
			missing -= b.include(w, next.member, min(1, missing))
			if missing < 1e-9 {
				break
			}
		}
	}
	b.applyWeights(w)
}

// include adds the given part of a member to a window. It returns the part that can take requests: all
// of it, or zero if the member is not usable.
func (b *Balancer) include(w *window, m *member, coverage float64) float64 {
	usable := b.usable(m)
	switch {
	case m.mark == b.mark:
		m.coverage += coverage
	case usable:
		m.mark, m.coverage = b.mark, coverage
		m.entry = len(w.entries)
		w.entries = append(w.entries, entry{member: m})
	default:
		m.mark, m.coverage = b.mark, coverage
		w.excluded = append(w.excluded, m)
	}
	if !usable {
		return 0
	}
	return coverage
}

func (b *Balancer) applyWeights(w *window) {
	var usualCapacity float64
	if b.config.Algorithm == Weighted {
		usualCapacity, w.drifting = b.meanCapacity(w), true
	}
	relief := b.slowStartRelief(w)
	for i := range w.entries {
		e := &w.entries[i]
		weight, warmth := e.member.weight, b.warmth(e.member)
		if usualCapacity > 0 {
			weight = e.member.capacity.trusted(b.now)
			if weight == 0 {
				weight = usualCapacity
			}
		}
		e.weight = weight * (warmth + relief*(1-warmth)) * e.member.coverage
		w.total += e.weight
		e.end = w.total
		w.even = w.even && e.weight == w.entries[0].weight
		w.drifting = w.drifting || warmth < 1
	}
}

// demand is the number of backends that the caller's own concurrency asks for.
type demand struct {
	inFlight int
	// busy is the integral of inFlight since adjustedAt, up to at.
	busy           float64
	at, adjustedAt time.Duration
	smooth, held   float64
	backends       int
}

func (d *demand) add(now time.Duration, change int) {
	d.busy += float64(d.inFlight) * float64(now-d.at)
	d.at, d.inFlight = now, d.inFlight+change
}

// adjust reports whether the number of backends changed.
func (d *demand) adjust(now time.Duration) bool {
	d.add(now, 0)
	elapsed := now - d.adjustedAt
	if elapsed <= 0 {
		return false
	}
	d.smooth += (d.busy/float64(elapsed) - d.smooth) * (1 - fade(elapsed, demandRise))
	d.held = max(d.smooth, d.held*fade(elapsed, demandFall))
	before := d.backends
	d.busy, d.adjustedAt, d.backends = 0, now, int(math.Round(d.held))
	return d.backends != before
}

// Window returns the indexes of the backends that are worth checking: those that this caller sends
// to or would if they were usable, and any that a check has put out of use.
func (b *Balancer) Window(now time.Time) []int {
	b.settle(now)
	b.markWindows()
	var indexes []int
	for i, m := range b.members {
		if m.mark == b.mark || m.guards.failedCheck {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// markWindows gives the current mark to the members of every window in use.
func (b *Balancer) markWindows() {
	// The first pool counts even with no share, since it is where traffic will return.
	inUse := func(i int, p *pool) bool {
		return p.share > 0 || i < len(b.levels[0]) && p.healthy == 0
	}
	for i, p := range b.pools {
		if inUse(i, p) {
			p.window.urgent = p.window.urgent || p.window.stale
			b.prepare(p)
		}
	}
	b.mark++
	for i, p := range b.pools {
		if !inUse(i, p) {
			continue
		}
		for _, e := range p.window.entries {
			e.member.mark = b.mark
		}
		for _, m := range p.window.excluded {
			m.mark = b.mark
		}
	}
}
