package lb

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"sort"

	"github.com/cespare/xxhash/v2"
)

const (
	// A workload of few replicas would need wide arcs, and so many connections, to cover the circle.
	// While it sends little it cannot overload the part that it does cover. So an arc is cut to
	// lightCallerWindows windows, or to lightCallerSpread backends for each request in flight if that is more.
	lightCallerWindows = 3
	lightCallerSpread  = 4

	// substitutesEach members share the load of each unusable one. They are looked for in at most
	// substituteRounds times as many rounds as the window has members.
	substitutesEach  = 3
	substituteRounds = 2

	// Together these keep twice the circle's length, times the replicas, within 64 bits.
	maxReplicas = 1 << 21
	circleBits  = 40
)

// ranked is a member with its place in some order.
type ranked struct {
	rank   uint64
	member *member
}

// shuffled orders members by a salted hash, so one that comes or goes moves no other.
func shuffled(members []*member, salt uint64) []ranked {
	order := make([]ranked, len(members))
	for i, m := range members {
		order[i] = ranked{mix(m.idHash ^ salt), m}
	}
	sortRanked(order)
	return order
}

// sortRanked sorts by rank. Ranks are hashes, so dealing them into buckets by their top bits leaves
// almost nothing to compare.
func sortRanked(order []ranked) {
	compare := func(x, y ranked) int {
		if x.rank != y.rank {
			return cmp.Compare(x.rank, y.rank)
		}
		return cmp.Compare(x.member.ID, y.member.ID)
	}
	width := max(0, bits.Len(uint(len(order)))-3)
	bucket := func(r ranked) uint64 { return r.rank >> (64 - width) }
	next := make([]int32, 1<<width+1)
	for _, r := range order {
		next[bucket(r)+1]++
	}
	for i := 1; i < len(next); i++ {
		next[i] += next[i-1]
	}
	for _, r := range slices.Clone(order) {
		order[next[bucket(r)]] = r
		next[bucket(r)]++
	}
	start := int32(0)
	for _, end := range next {
		slices.SortFunc(order[start:end], compare)
		start = end
	}
}

// subsetting is the rule in use: without a replica index only rendezvous can work.
func (b *Balancer) subsetting() Subsetting {
	if b.caller.Replicas <= 0 {
		return Rendezvous
	}
	return b.config.Subsetting
}

func (b *Balancer) workloadSalt() uint64 {
	return xxhash.Sum64String(b.service + "\x00" + b.caller.Workload)
}

// privateOrder is the rendezvous order, which no other caller shares.
func (b *Balancer) privateOrder(p *pool) []ranked {
	if p.private == nil {
		p.private = shuffled(p.members, xxhash.Sum64String(b.service+"\x01"+b.caller.ID))
	}
	return p.private
}

// circle is an order of members that the replicas of a workload share. For Aperture, each member
// has an arc in proportion to its weight.
type circle struct {
	order []ranked
	ends  []uint64
}

func (c *circle) start(i int) uint64 {
	if i == 0 {
		return 0
	}
	return c.ends[i-1]
}

func (b *Balancer) layCircle(p *pool) *circle {
	c := &p.circle
	if c.ends == nil {
		c.order = shuffled(p.members, b.workloadSalt())
		c.ends = make([]uint64, len(c.order))
		shift := max(0, bits.Len64(uint64(p.weight))-circleBits)
		for i, r := range c.order {
			c.ends[i] = c.start(i) + max(1, uint64(r.member.Weight)>>shift)
		}
	}
	return c
}

// includeAperture adds the caller's arc to the window, and returns how many members' worth of it is unusable.
// Replica i of n covers u/n of the circle from i/n on, so exactly u arcs cover each point. Lengths are
// multiplied by n to keep them whole.
func (b *Balancer) includeAperture(p *pool, size int) (missing float64) {
	c := b.layCircle(p)
	count, replicas := uint64(len(c.order)), uint64(b.caller.Replicas)
	length := c.ends[count-1]
	units := (min(uint64(size), count)*replicas + count - 1) / count
	left := units * length
	if most := uint64(max(lightCallerWindows*b.config.Window, lightCallerSpread*b.demand.backends)); most < count {
		high, low := bits.Mul64(most, length*replicas)
		cut, _ := bits.Div64(high, low, count)
		left = min(left, cut)
	}

	at := uint64(b.caller.Index) * length
	i := sort.Search(len(c.ends), func(i int) bool { return at < c.ends[i]*replicas })
	for left > 0 {
		overlap := min(left, c.ends[i]*replicas-at)
		coverage := float64(overlap) / float64((c.ends[i]-c.start(i))*replicas)
		missing += coverage - b.include(&p.window, c.order[i].member, coverage)
		at, left = at+overlap, left-overlap
		i++
		if i == len(c.order) {
			i, at = 0, 0
		}
	}
	return missing
}

// includeRound adds the caller's slice of its round's shuffle to the window, and returns how many members it lacks.
func (b *Balancer) includeRound(p *pool, size int) (missing float64) {
	count := len(p.members)
	perRound := count / b.config.Window
	if p.circle.order == nil {
		p.circle.order = shuffled(p.members, b.workloadSalt()^mix(uint64(b.caller.Index/perRound)+1))
	}
	slot := b.caller.Index % perRound
	slice := p.circle.order[slot*count/perRound : (slot+1)*count/perRound]
	missing = float64(max(size, len(slice)))
	for _, r := range slice {
		missing -= b.include(&p.window, r.member, 1)
	}
	return missing
}

// includeSubstitutes spreads the part of a window that is unusable over other members, and returns what it
// could not place.
//
// In each round the replicas are dealt evenly over all members, in an order that differs from round to
// round. So every member is a substitute for about as many replicas as any other, which independent draws
// would not give. Each takes only a part of a share, to smooth what unevenness is left.
func (b *Balancer) includeSubstitutes(p *pool, missing float64, size int) float64 {
	order := b.layCircle(p).order
	replicas := uint64(b.caller.Replicas)
	each := float64(substitutesEach)
	if slices.ContainsFunc(p.window.excluded, func(m *member) bool { return m.state == StateEjected }) {
		// Others may be broken in the same way, and finding that out costs several failed requests for each.
		each = 1
	}
	left := min(size, int(math.Ceil(each*missing)))
	for round := uint64(1); round <= uint64(substituteRounds*size) && left > 0; round++ {
		salt := mix(round)
		step := salt % replicas
		for gcd(step, replicas) != 1 {
			step++
		}
		slot := (uint64(b.caller.Index)*step + salt>>32) % replicas
		m := order[int((float64(slot)+fraction(mix(salt)))/float64(replicas)*float64(len(order)))%len(order)].member
		if m.mark != b.mark && b.usable(m) {
			missing -= b.include(&p.window, m, missing/float64(left))
			left--
		}
	}
	return missing
}

func gcd(x, y uint64) uint64 {
	for y != 0 {
		x, y = y, x%y
	}
	return x
}
