package lb

const (
	// drawTries bounds the random draws for one candidate; after them the entries are searched in order.
	drawTries = 4
	// lastResortSample bounds the members that are looked at when none is usable.
	lastResortSample = 64
	// goldenStep spreads successive turns evenly over a line, whatever its divisions.
	goldenStep = 0x9e3779b97f4a7c15
)

// Request is what the balancer needs to know about one attempt.
type Request struct {
	// Hash is the request's key, from HashKey. Only the Hash algorithm reads it.
	Hash    uint64
	HasHash bool
	// Refusable says that the request could be sent again if a busy backend handed it back.
	Refusable bool
	// Tried holds the request's earlier attempts, oldest first. Their backends are avoided.
	Tried []Pick
	// Only is the ID of the backend that the request must go to, for affinity. Verdicts on its replies
	// do not apply, but the pick fails if it is gone, unready, draining or unreachable.
	Only string
	// Uniform asks for a backend at random, with no window and no regard to load.
	Uniform bool
	// LongLived says that the request opens a stream, such as a WebSocket or a TCP connection. Streams
	// are spread by their own number, and do not count as load against other requests.
	LongLived bool
	// Path is the request's path, without its query. From it the balancer learns which other requests
	// are long-lived. It must stay valid until Done.
	Path string
}

// Pick is one attempt at one backend. It stays valid across calls to Update.
type Pick struct {
	// Index is the backend's place in the slice given to the last Update before the pick.
	Index int
	// BusyAbove asks the receiver to hand the request back if it already has more than this many in
	// flight. It is -1 if the request may not be refused.
	BusyAbove int
	// LastResort asks the receiver to serve the request even if it is draining.
	LastResort bool
	// LongLived says that the request is expected to be long-lived, and the receiver should count it so.
	LongLived bool

	member  *member
	attempt *attempt
	// serial numbers the member's attempts from one.
	serial uint64
}

func (r *Request) tried(m *member) bool {
	for i := range r.Tried {
		if r.Tried[i].member == m {
			return true
		}
	}
	return false
}

func (b *Balancer) hashes(r *Request) bool {
	return b.config.Algorithm == Hash && r.HasHash && !r.Uniform
}

// open reports whether a member can take the request in the ordinary way.
func (b *Balancer) open(m *member, r *Request) bool {
	return b.usable(m) && !b.onTrial(m) && !b.awaitsPeers(m) && !r.tried(m)
}

// choose returns a request's backend, or nil, and whether it won a comparison of costs.
//
// A request that was handed back gets two new draws. The backend that lost the first comparison looked
// busier than the one that handed it back, so it is a worse choice than a new draw.
func (b *Balancer) choose(r *Request) (winner *member, compared bool) {
	first := b.choosePool(r)
	if first != nil {
		winner, compared = b.chooseIn(first, r)
		if winner != nil {
			return winner, compared
		}
	}
	for _, p := range b.pools {
		if p.reachable == 0 || p == first && !p.window.stale {
			continue
		}
		p.window.urgent = p.window.urgent || p.window.stale
		winner, compared = b.chooseIn(p, r)
		if winner != nil {
			return winner, compared
		}
	}
	return b.lastResort(r), false
}

func (b *Balancer) chooseIn(p *pool, r *Request) (winner *member, compared bool) {
	b.prepare(p)
	w := &p.window
	if len(w.entries) == 0 {
		return nil, false
	}
	if len(r.Tried) == 0 {
		b.rounds += 1 / float64(len(w.entries))
	}
	switch {
	case b.hashes(r):
		m := b.chooseOnRing(p, r)
		if m != nil {
			return m, false
		}
	case r.Uniform:
		for range lastResortSample {
			if m := p.members[b.random.IntN(len(p.members))]; b.open(m, r) {
				return m, false
			}
		}
	case b.config.Algorithm == RoundRobin:
		for range drawTries {
			if m := w.nextTurn(); b.open(m, r) {
				return m, false
			}
		}
	}
	first := b.draw(w, r, nil)
	switch {
	case first == nil:
		return nil, false
	case b.config.Algorithm == Random || b.config.Algorithm == Weighted || b.config.Algorithm == RoundRobin:
		return first.member, false
	}
	return b.betterOfTwo(w, r, first)
}

func (w *window) nextTurn() *member {
	w.turn++
	if w.even {
		return w.entries[w.turn%uint64(len(w.entries))].member
	}
	return w.entries[w.entryAt(fraction(w.turn*goldenStep)*w.total)].member
}

// draw picks an open entry by weight, other than except. It returns nil if there is none.
func (b *Balancer) draw(w *window, r *Request, except *entry) *entry {
	var i int
	for range drawTries {
		point := b.random.Float64()
		if except == nil {
			point *= w.total
		} else {
			// Draw on a line without except's stretch, and step over the gap.
			point *= w.total - except.weight
			if point >= except.end-except.weight {
				point += except.weight
			}
		}
		i = w.entryAt(point)
		if e := &w.entries[i]; e != except && b.open(e.member, r) {
			return e
		}
	}
	for step := range w.entries {
		if e := &w.entries[(i+step)%len(w.entries)]; e != except && b.open(e.member, r) {
			return e
		}
	}
	return nil
}

func (b *Balancer) betterOfTwo(w *window, r *Request, first *entry) (winner *member, compared bool) {
	if len(w.entries) == 1 {
		return first.member, false
	}
	second := b.draw(w, r, first)
	if second == nil {
		return first.member, false
	}
	// The two draws must differ, so an entry of low weight is drawn second more often than its weight
	// warrants: with two backends, nearly always. Marking the excess draws as surplus, by the
	// Metropolis-Hastings rule, keeps its share in proportion to its weight.
	surplus := second.weight < first.weight && b.random.Float64()*(w.total-second.weight) > w.total-first.weight
	if b.config.Algorithm == LeastRequest {
		if !surplus && b.ownWork(second.member, r)/second.weight < b.ownWork(first.member, r)/first.weight {
			return second.member, false
		}
		return first.member, false
	}
	if b.overload.on && !r.LongLived {
		if m := b.triage(first.member, second.member); m != nil {
			return m, false
		}
	}
	best := first
	if b.beats(w, r, second, first, surplus) {
		best = second
	}
	if third := b.takeIdle(w, r); third != nil && b.beats(w, r, third, best, third.weight < best.weight) {
		best = third
	}
	return best.member, true
}

// takeIdle returns the entry of the member that last reported a short queue, if it has not been used since.
// A report is worth most while it is new, and two random draws would seldom find it in time.
func (b *Balancer) takeIdle(w *window, r *Request) *entry {
	m := b.lastIdle
	b.lastIdle = nil
	if m == nil || m.entry >= len(w.entries) || w.entries[m.entry].member != m || !b.open(m, r) {
		return nil
	}
	return &w.entries[m.entry]
}

// lastResort finds the least bad member when no window has an open one.
func (b *Balancer) lastResort(r *Request) *member {
	var best *member
	bestRank := ineligible
	consider := func(m *member) {
		rank := b.lastResortRank(m, r)
		if rank < bestRank || rank == bestRank && best != nil && m.sooner(best, rank) {
			best, bestRank = m, rank
		}
	}
	sample := func(members []*member) {
		if len(members) > 0 {
			start := b.random.IntN(len(members))
			for i := range min(len(members), lastResortSample) {
				consider(members[(start+i)%len(members)])
			}
		}
	}
	for _, p := range b.pools {
		if len(p.window.entries) > 0 {
			consider(p.window.entries[0].member)
		}
	}
	sample(b.members)
	sample(b.terminating)
	return best
}

// sooner reports whether a member should be tried before another of the same rank.
func (m *member) sooner(other *member, rank int) bool {
	if rank == triedUnreachable {
		// A request that keeps trying must go round them all.
		return m.newestAttempt < other.newestAttempt
	}
	if m.state == StateBackoff {
		return m.guards.backoffUntil < other.guards.backoffUntil
	}
	return m.inFlight < other.inFlight
}

// The kinds of last resort, best first.
const (
	untriedUsable = iota
	triedUsable
	untriedDraining
	triedDraining
	untriedUnreachable
	triedUnreachable
	ineligible
)

func (b *Balancer) lastResortRank(m *member, r *Request) int {
	var rank int
	switch {
	case b.usable(m):
		rank = untriedUsable
	case m.reachable(), m.Health == Unhealthy && !b.panicking:
		return ineligible
	case m.state == StateDraining:
		rank = untriedDraining
	default:
		rank = untriedUnreachable
	}
	if r.tried(m) {
		rank++
	}
	return rank
}
