package sim

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// Prequal's settings.
const (
	probesPerRequest = 3
	probePoolSize    = 16
	probeLifetime    = time.Second
	hotQuantile      = 0.84
	// loadHistory is the number of recent probes from which the quantile is taken.
	loadHistory = 64
	// trackedLoads is the number of loads for which a backend keeps a latency of its own.
	trackedLoads = 64
)

type probe struct {
	backend, load int
	latency       float64
	// at is when the answer reaches the caller.
	at   time.Duration
	uses int
}

// latencyTable is a backend's recent latency, by the load that the request found there.
type latencyTable [trackedLoads]struct {
	mean, samples float64
	at            time.Duration
}

func (t *latencyTable) add(now time.Duration, load int, latency time.Duration) {
	const memory = 32
	e := &t[min(load, trackedLoads-1)]
	e.samples, e.at = min(e.samples+1, memory), now
	e.mean += (float64(latency) - e.mean) / e.samples
}

// estimate lets an old figure fade, or an idle backend with an unlucky one would never be chosen again.
func (t *latencyTable) estimate(now time.Duration, load int) float64 {
	e := &t[min(load, trackedLoads-1)]
	if load == 0 && now-e.at > probeLifetime {
		return e.mean * float64(probeLifetime) / float64(now-e.at)
	}
	return e.mean
}

type prequal struct {
	*peer
	caller        int
	latencies     []latencyTable
	pool, pending []probe
	loads         []int
	heard         int
	removeOldest  bool
}

func installPrequal(w *world) newChooser {
	latencies := make([]latencyTable, w.fleet.Backends)
	w.onWorkEnd = func(r *request) {
		latencies[r.backend].add(w.now, r.loadOnArrival, w.now-r.arrivedAt)
	}
	list := pods(w.seed, w.fleet.Backends)
	return func(caller int, random *rand.Rand) chooser {
		q := &prequal{caller: caller, latencies: latencies}
		q.peer = newPeer(w, random, fullMesh(w.place(caller), list), q.pick)
		return q
	}
}

func (q *prequal) pick(*peer) int {
	q.collect()
	defer q.sendProbes()
	if len(q.pool) < 2 {
		return q.draw().backend
	}
	var sorted [loadHistory]int
	loads := sorted[:copy(sorted[:], q.loads)]
	slices.Sort(loads)
	hotAbove := loads[int(hotQuantile*float64(len(loads)))]
	order := func(x, y probe) int {
		if x.load > hotAbove || y.load > hotAbove {
			return cmp.Compare(x.load, y.load)
		}
		return cmp.Compare(x.latency, y.latency)
	}

	best := slices.Index(q.pool, slices.MinFunc(q.pool, order))
	chosen := &q.pool[best]
	backend := chosen.backend
	chosen.load++
	chosen.uses--
	if chosen.uses <= 0 {
		q.pool = slices.Delete(q.pool, best, best+1)
	}
	drop := 0
	q.removeOldest = !q.removeOldest
	if !q.removeOldest {
		drop = slices.Index(q.pool, slices.MaxFunc(q.pool, order))
	}
	q.pool = slices.Delete(q.pool, drop, drop+1)
	return backend
}

// collect moves the probes that have come back into the pool, which is kept oldest first.
func (q *prequal) collect() {
	now, arrived := q.world.now, 0
	for ; arrived < len(q.pending) && q.pending[arrived].at <= now; arrived++ {
		answer := q.pending[arrived]
		q.pool = append(slices.DeleteFunc(q.pool, func(p probe) bool { return p.backend == answer.backend }), answer)
		if len(q.loads) < loadHistory {
			q.loads = append(q.loads, answer.load)
		}
		q.loads[q.heard%loadHistory] = answer.load
		q.heard++
	}
	q.pending = slices.Delete(q.pending, 0, arrived)
	q.pool = slices.DeleteFunc(q.pool, func(p probe) bool { return now-p.at > probeLifetime })
	q.pool = slices.Delete(q.pool, 0, max(0, len(q.pool)-probePoolSize))
}

func (q *prequal) sendProbes() {
	w := q.world
	// A probe is reused just often enough to keep the pool from draining.
	reuse := max(1, min(probePoolSize, 2/((1-float64(probePoolSize)/float64(w.fleet.Backends))*probesPerRequest-1)))
	for range probesPerRequest {
		backend := q.draw().backend
		if w.backends[backend].kind == dead {
			continue
		}
		w.connect(q.caller, backend)
		load := w.backends[backend].inFlight
		q.pending = append(q.pending, probe{
			backend: backend, load: load, latency: q.latencies[backend].estimate(w.now, load),
			at: w.now + w.fleet.RoundTrip, uses: int(reuse + q.random.Float64()),
		})
	}
}

func installIdleQueue(w *world) newChooser {
	idle := make([][]int, w.fleet.Callers)
	notices := make([]int, w.fleet.Backends)
	random := w.random(firstCallerStream + w.fleet.Callers)
	w.onWorkEnd = func(r *request) {
		if notices[r.backend] >= w.fleet.Workers-w.backends[r.backend].inFlight {
			return
		}
		caller, other := random.IntN(len(idle)), random.IntN(len(idle))
		if len(idle[other]) < len(idle[caller]) {
			caller = other
		}
		w.connect(caller, r.backend)
		idle[caller] = append(idle[caller], r.backend)
		notices[r.backend]++
	}
	list := pods(w.seed, w.fleet.Backends)
	return func(caller int, random *rand.Rand) chooser {
		return newPeer(w, random, fullMesh(w.place(caller), list), func(p *peer) int {
			if len(idle[caller]) == 0 {
				return p.draw().backend
			}
			backend := idle[caller][0]
			idle[caller] = idle[caller][1:]
			notices[backend]--
			return backend
		})
	}
}
