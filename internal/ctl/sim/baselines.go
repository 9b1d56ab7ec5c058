package sim

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

// Baselines returns models of other balancers' rules. Those that use a subset get one of the given
// size (zero: all backends), in place of their own default. Each stops using a backend that refused a
// connection; none ejects or retries.
func Baselines(window int) []Rule {
	aperture, lots := finagleAperture(window), rocksteadier(window)
	return []Rule{
		baseline("random", "kube-proxy, were each request a connection: one draw from all backends.",
			fullMesh, func(p *peer) int { return p.draw().backend }),
		baseline("envoy", "Least request: two draws with replacement from all backends.",
			fullMesh, envoyLeastRequest),
		baseline("haproxy", "leastconn: the fewest in flight of all backends, ties in turn.",
			fullMesh, leastConnections),
		baseline("linkerd", "Peak EWMA × (in flight + 1) on two of all backends; 10 s decay, starting at 30 ms.",
			fullMesh, func(p *peer) int { return p.cheaperOfTwo(p.linkerdCost) }),
		baseline("finagle", "Deterministic aperture, fewer in flight of two.",
			aperture, func(p *peer) int { return p.cheaperOfTwo(leastLoaded) }),
		baseline("finagle-ewma", "Deterministic aperture, peak EWMA of two; 10 s decay.",
			aperture, func(p *peer) int { return p.cheaperOfTwo(p.finagleCost) }),
		baseline("netflix", "Two of all backends, compared on error rate, own in-flight count and reported utilisation, "+
			"which decay over 30 s; a new backend gets one request at a time. The scoring is unpublished: here each factor has one vote.",
			fullMesh, netflix),
		baseline("c3", "The cubic score over a replica group of three, drawn from an aperture to keep feedback fresh. No rate control.",
			aperture, c3),
		{
			Name: "prequal", subset: fullMesh.places, install: installPrequal,
			About: "3 probes a request into a pool of 16, good for 1 s; hot above the 0.84 quantile; one removal a request. " +
				"Probes are free, and the latency estimate is a moving mean at the backend's present load.",
		},
		{
			Name: "join-idle-queue", subset: fullMesh.places, install: installIdleQueue,
			About: "A backend with a free worker tells the one of two callers that knows of fewer. Notices are free and instant.",
		},
		baseline("rocksteadier", "Lots of ten on dense indices that survive restarts, then fewer in flight of two. "+
			"Rebuilt from a description of the paper.",
			lots, func(p *peer) int { return p.cheaperOfTwo(leastLoaded) }),
		baseline("oracle", "Two of all backends, knowing their true load at that instant. No real balancer can.",
			fullMesh, func(p *peer) int {
				return p.cheaperOfTwo(func(k *known) float64 { return float64(p.world.backends[k.backend].inFlight) })
			}),
	}
}

func baseline(name, about string, subset subsetter, pick func(*peer) int) Rule {
	return Rule{Name: name, About: about, subset: subset.places, install: func(w *world) newChooser {
		list := pods(w.seed, w.fleet.Backends)
		return func(caller int, random *rand.Rand) chooser {
			return newPeer(w, random, subset(w.place(caller), list), pick)
		}
	}}
}

// known is what a baseline's caller knows of one backend. Times are in nanoseconds.
type known struct {
	share
	inFlight int
	answered bool
	heardAt  time.Duration

	peak   float64
	peakAt time.Duration

	errors, lastLoad             float64
	queue, serviceTime, response float64
}

// peer is one caller of a baseline. It keeps every baseline's statistics; pick reads those of its own.
type peer struct {
	world  *world
	random *rand.Rand
	// live holds the backends of the subset that have not refused a connection.
	live      []*known
	byBackend map[int]*known
	pick      func(*peer) int
}

func newPeer(w *world, random *rand.Rand, subset []share, pick func(*peer) int) *peer {
	p := &peer{world: w, random: random, pick: pick, byBackend: make(map[int]*known, len(subset))}
	all := make([]known, len(subset))
	for i, s := range subset {
		all[i].share = s
		p.live, p.byBackend[s.backend] = append(p.live, &all[i]), &all[i]
	}
	return p
}

func (p *peer) choose(*request) (int, bool) {
	if len(p.live) == 0 {
		return 0, false
	}
	backend := p.pick(p)
	p.byBackend[backend].inFlight++
	return backend, true
}

func (p *peer) learn(r *request) bool {
	k, now := p.byBackend[r.backend], p.world.now
	k.inFlight--
	if r.outcome == lb.Unreachable {
		p.live = slices.DeleteFunc(p.live, func(other *known) bool { return other == k })
		return false
	}
	response := float64(now - r.sentAt)
	if left := p.peakLeft(k); response > k.peak*left {
		k.peak = response
	} else {
		k.peak = k.peak*left + response*(1-left)
	}
	k.peakAt = now

	const step = 0.1
	k.errors *= p.netflixLeft(k) * (1 - step)
	if r.outcome == lb.Failure {
		k.errors += step
	}
	k.lastLoad = float64(r.load)

	weight := step
	if !k.answered {
		weight = 1
	}
	k.queue += weight * (float64(r.load) - k.queue)
	k.serviceTime += weight * (float64(r.serviceTime) - k.serviceTime)
	k.response += weight * (response - k.response)
	k.answered, k.heardAt = true, now
	return false
}

func (p *peer) draw() *known {
	for {
		if k := p.live[p.random.IntN(len(p.live))]; k.weight == 1 || p.random.Float64() < k.weight {
			return k
		}
	}
}

func (p *peer) drawTwo() (first, second *known) {
	first, second = p.draw(), p.draw()
	for first == second && len(p.live) > 1 {
		second = p.draw()
	}
	return first, second
}

func (p *peer) cheaperOfTwo(cost func(*known) float64) int {
	first, second := p.drawTwo()
	if cost(second)/second.weight < cost(first)/first.weight {
		return second.backend
	}
	return first.backend
}

func leastLoaded(k *known) float64 { return float64(k.inFlight) }

func envoyLeastRequest(p *peer) int {
	first, second := p.draw(), p.draw()
	if second.inFlight < first.inFlight {
		return second.backend
	}
	return first.backend
}

func leastConnections(p *peer) int {
	best := slices.MinFunc(p.live, func(x, y *known) int {
		return cmp.Or(cmp.Compare(x.inFlight, y.inFlight), cmp.Compare(x.heardAt, y.heardAt))
	})
	if !best.answered {
		// Callers that all began with the first backend would move in step.
		return p.cheaperOfTwo(func(k *known) float64 { return float64(k.inFlight) + float64(k.heardAt) })
	}
	return best.backend
}

func (p *peer) peakLeft(k *known) float64 {
	return math.Exp(-(p.world.now - k.peakAt).Seconds() / 10)
}

// decayedPeak is a reading of the peak EWMA, which counts as a sample of zero.
func (p *peer) decayedPeak(k *known) float64 {
	k.peak, k.peakAt = k.peak*p.peakLeft(k), p.world.now
	return k.peak
}

func (p *peer) linkerdCost(k *known) float64 {
	if k.peak == 0 {
		k.peak = float64(30 * time.Millisecond)
	}
	return p.decayedPeak(k) * float64(k.inFlight+1)
}

// finagleCost gives a backend that has never answered one request, and no more until it does.
func (p *peer) finagleCost(k *known) float64 {
	if !k.answered && k.inFlight > 0 {
		return float64(maxTime) + float64(k.inFlight)
	}
	return p.decayedPeak(k) * float64(k.inFlight+1)
}

func (p *peer) netflixLeft(k *known) float64 { return max(0, 1-(p.world.now-k.heardAt).Seconds()/30) }

func netflix(p *peer) int {
	const filterTries = 5
	onProbation := func(k *known) bool { return !k.answered && k.inFlight > 0 }
	first, second := p.drawTwo()
	for try := 0; try < filterTries && (onProbation(first) || onProbation(second)); try++ {
		first, second = p.drawTwo()
	}
	factors := func(k *known) [3]float64 {
		left := p.netflixLeft(k)
		return [3]float64{k.errors * left, float64(k.inFlight), k.lastLoad * left}
	}
	votes, theirs := 0, factors(second)
	for i, ours := range factors(first) {
		switch {
		case ours < theirs[i]:
			votes++
		case ours > theirs[i]:
			votes--
		}
	}
	if votes < 0 {
		return second.backend
	}
	return first.backend
}

func c3(p *peer) int {
	const groupSize = 3
	var group [groupSize]*known
	best, bestScore := 0, math.Inf(1)
	for i := range min(groupSize, len(p.live)) {
		k := p.draw()
		for slices.Contains(group[:i], k) {
			k = p.draw()
		}
		group[i] = k
		queue := 1 + k.queue + float64(p.world.fleet.Callers*k.inFlight)
		if score := k.response - k.serviceTime + queue*queue*queue*max(1, k.serviceTime); score < bestScore {
			best, bestScore = k.backend, score
		}
	}
	return best
}
