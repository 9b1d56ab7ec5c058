package shed_test

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"
)

var seeds = flag.Uint64("seeds", 2, "runs of each simulated world")

// calls is traffic whose clients wait for a second.
func calls(perSecond float64, c cost) traffic {
	return traffic{perSecond: perSecond, cost: c, timeout: second}
}

func between(from, until time.Duration, t traffic) traffic {
	t.from, t.until = from, until
	return t
}

func longPolls(clients int, c cost) traffic {
	return traffic{clients: clients, cost: c, needsNoWorker: true}
}

func TestGoodputStaysNearCapacityUnderOverload(t *testing.T) {
	t.Parallel()
	type overload struct {
		world
		capacity float64
	}
	pool := func(workers int, capacity float64, traffic ...traffic) overload {
		return overload{world{workers: workers, traffic: traffic, countFrom: 20 * second, length: 80 * second}, capacity}
	}
	with := func(o overload, change func(*world)) overload {
		change(&o.world)
		return o
	}
	twice := calls(400, fixed(20*ms))
	for name, o := range map[string]overload{
		"twice the capacity":            pool(4, 200, twice),
		"from the first request on":     with(pool(4, 200, twice), func(w *world) { w.countFrom, w.length = 0, 10*second }),
		"after a quiet time":            pool(4, 200, between(20*second, 0, twice), between(0, 20*second, calls(50, fixed(20*ms)))),
		"a little over the capacity":    pool(4, 200, calls(230, fixed(20*ms))),
		"ten times the capacity":        with(pool(4, 200, calls(2000, fixed(20*ms))), func(w *world) { w.countFrom = 30 * second }),
		"one slow worker":               pool(1, 10, calls(20, fixed(100*ms))),
		"one worker with random costs":  pool(1, 50, calls(100, exponential(20*ms))),
		"many slow workers":             pool(100, 250, calls(500, fixed(400*ms))),
		"many workers with random cost": pool(50, 500, calls(1000, exponential(100*ms))),
		"quick work":                    pool(2, 2000, calls(4000, exponential(ms))),
		"mixed costs":                   pool(8, 8/0.0245, calls(650, mixed(5*ms, 200*ms, 0.1))),
		"impatient clients":             pool(4, 200, traffic{perSecond: 400, cost: fixed(20 * ms), timeout: 150 * ms}),
		"patient clients":               pool(10, 10, traffic{perSecond: 20, cost: fixed(second), timeout: 10 * second}),
		"a server that notices":         with(pool(4, 200, twice), func(w *world) { w.dropsAbandoned = true }),
		"shared processors":             with(pool(4, 200, twice), func(w *world) { w.slice = 2 * ms }),
		// This one can take ten seconds to show, and as long again to be worked off.
		"shared, with random costs": with(pool(4, 200, calls(400, exponential(20*ms))), func(w *world) { w.slice, w.countFrom = 2*ms, 45*second }),
		"shared, with mixed costs":  with(pool(4, 4/0.0145, calls(550, mixed(5*ms, 100*ms, 0.1))), func(w *world) { w.slice = 2 * ms }),
		"beside long polls":         pool(4, 200, twice, longPolls(300, fixed(25*second))),
		"beside polls that clients end": pool(4, 200, twice,
			traffic{perSecond: 40, cost: fixed(time.Hour), timeout: 2 * second, needsNoWorker: true}),
		"beside calls that skip the queue": pool(4, 200, twice,
			traffic{perSecond: 5, cost: fixed(ms), needsNoWorker: true}),
		"turned on after the collapse": with(pool(4, 200, twice), func(w *world) { w.shedFrom, w.countFrom = 8*second, 25*second }),
		"work that becomes slower":     pool(40, 100, calls(1000, changing(fixed(80*ms), 10*second, fixed(400*ms)))),
		"work that becomes quicker":    pool(20, 500, calls(1000, changing(fixed(200*ms), 15*second, fixed(40*ms)))),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range *seeds {
				o.showsLateAnswers = seed%2 == 1
				got := o.run(seed)
				share := float64(got.served) / (o.length - o.countFrom).Seconds() / o.capacity
				if share < 0.9 || got.refused == 0 {
					t.Errorf("seed %d: goodput is %.2f of capacity, with %d refusals", seed, share, got.refused)
				}
			}
		})
	}
}

func TestWithoutTheLimiterTheSameLoadCollapses(t *testing.T) {
	w := world{workers: 4, traffic: []traffic{calls(400, fixed(20*ms))}, shedFrom: time.Hour, countFrom: 5 * second, length: 20 * second}
	if got := w.run(0); got.served > 0 {
		t.Errorf("%d requests were served", got.served)
	}
}

func TestClientsThatNeverGiveUpGetAShortQueue(t *testing.T) {
	for name, load := range map[string]traffic{
		"a rate":            {perSecond: 400, cost: fixed(20 * ms)},
		"a mild excess":     {perSecond: 220, cost: fixed(20 * ms)},
		"a pool of clients": {clients: 200, cost: fixed(20 * ms)},
	} {
		got := world{workers: 4, traffic: []traffic{load}, countFrom: 90 * second, length: 120 * second}.run(0)
		if mean := got.latency / time.Duration(got.served); got.served < 0.95*200*30 || mean > 300*ms {
			t.Errorf("%s: %d were served, in %v on average", name, got.served, mean)
		}
	}
}

func TestNothingIsRefusedWithoutOverload(t *testing.T) {
	t.Parallel()
	patient := func(perSecond float64, c cost) traffic { return traffic{perSecond: perSecond, cost: c} }
	only := func(workers int, traffic ...traffic) world { return world{workers: workers, traffic: traffic} }
	quick := calls(100, fixed(5*ms))
	untilNextEvent := func(_ *rand.Rand, now time.Duration) time.Duration { return 7*second - now%(7*second) }
	slowingDown := func(_ *rand.Rand, now time.Duration) time.Duration { return 10*ms + now/50 }
	pausing := func(_ *rand.Rand, now time.Duration) time.Duration { return 5*ms + max(0, 600*ms-now%(10*second)) }
	for name, w := range map[string]world{
		"one worker at 70%":                 only(1, calls(35, exponential(20*ms))),
		"four workers at 90%":               only(4, calls(180, exponential(20*ms))),
		"many workers at 95%":               only(100, calls(950, exponential(100*ms))),
		"mixed costs, 8 workers, 60%":       only(8, patient(160, mixed(5*ms, 500*ms, 0.05))),
		"mixed costs":                       only(0, patient(300, mixed(ms, 3*second, 0.5))),
		"shared processors at 80%":          {workers: 2, slice: 2 * ms, traffic: []traffic{calls(80, exponential(20*ms))}},
		"nearly all costly":                 only(0, patient(300, mixed(ms, 3*second, 0.95))),
		"a slow application":                only(0, patient(200, fixed(5*second))),
		"a slow and uneven one":             only(0, patient(200, exponential(5*second))),
		"a slow one with few calls":         only(0, patient(5, exponential(3*second))),
		"a slow one with 500 clients":       only(0, traffic{clients: 500, cost: fixed(2 * second)}),
		"a slow one that gets busier":       only(0, patient(20, fixed(2*second)), between(30*second, 0, patient(400, fixed(2*second)))),
		"one that becomes slow":             only(0, patient(200, changing(fixed(10*ms), 30*second, fixed(2*second)))),
		"one that becomes 4x slower":        only(0, patient(200, changing(fixed(200*ms), 30*second, fixed(800*ms)))),
		"one that becomes uneven":           only(0, patient(200, changing(fixed(10*ms), 30*second, exponential(2*second)))),
		"one that slows down slowly":        only(0, patient(200, slowingDown)),
		"a shift to costly calls":           only(0, patient(200, changing(mixed(5*ms, second, 0.1), 30*second, mixed(5*ms, second, 0.9)))),
		"pauses":                            only(8, calls(400, pausing)),
		"a burst that clears":               only(4, quick, between(30*second, 30*second+ms, traffic{clients: 500, cost: fixed(5 * ms)})),
		"slow calls of which many time out": only(0, traffic{perSecond: 200, cost: exponential(4 * second), timeout: 5 * second}),
		"some calls time out":               only(0, calls(200, exponential(second))),
		"long polls and calls":              only(4, quick, between(10*second, 0, longPolls(2000, fixed(30*second)))),
		"long polls alone":                  only(0, longPolls(1000, exponential(20*second))),
		"long polls that end at once":       only(0, longPolls(1000, untilNextEvent), patient(20, untilNextEvent)),
		"streams that pile up":              only(4, quick, traffic{perSecond: 50, cost: fixed(time.Hour), needsNoWorker: true}),
		"polls that clients end":            only(0, traffic{perSecond: 50, cost: fixed(time.Hour), timeout: 10 * second}),
		"short polls that clients end": only(4, calls(5, fixed(5*ms)),
			traffic{perSecond: 200, cost: fixed(time.Hour), timeout: 2 * second, needsNoWorker: true}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w.length = 2 * time.Minute
			for seed := range *seeds {
				if got := w.run(seed); got.refused > 0 {
					t.Errorf("seed %d: %d refusals in %d requests", seed, got.refused, got.offered)
				}
			}
		})
	}
}

func TestTheLimitGoesWhenTheOverloadDoes(t *testing.T) {
	overload := between(0, 20*second, calls(400, fixed(20*ms)))
	for name, after := range map[string]traffic{
		"a load that fits": calls(160, exponential(20*ms)),
		"only long polls":  {perSecond: 100, cost: fixed(time.Hour), needsNoWorker: true},
	} {
		w := world{workers: 4, traffic: []traffic{between(20*second, 0, after), overload}, countFrom: 30 * second, length: 60 * second}
		if got := w.run(0); got.refused > 0 || got.finalLimit != 0 {
			t.Errorf("%s: %d refusals, and a limit of %d", name, got.refused, got.finalLimit)
		}
	}
}

// Latency that climbs this quickly looks just like a queue, until a limit fails to lower it.
func TestAMistakenLimitIsSoonLifted(t *testing.T) {
	climbing := func(_ *rand.Rand, now time.Duration) time.Duration { return min(2*second, 10*ms+now/2) }
	w := world{traffic: []traffic{{perSecond: 200, cost: climbing}}, countFrom: 20 * second, length: 60 * second}
	for seed := range *seeds {
		if got := w.run(seed); got.refused > 0 || got.finalLimit != 0 {
			t.Errorf("seed %d: %d refusals, and a limit of %d", seed, got.refused, got.finalLimit)
		}
	}
}

func TestALimitThatOnlyCostsGoodputIsLifted(t *testing.T) {
	// A moment of overload sets the limit. It is followed by slow and uneven work that needs no queue.
	for _, timeout := range []time.Duration{0, 3 * second} {
		slow := traffic{from: 5 * second, perSecond: 200, cost: exponential(2 * second), timeout: timeout, needsNoWorker: true}
		w := world{workers: 4, traffic: []traffic{slow, between(0, 5*second, calls(400, fixed(20*ms)))}, countFrom: 70 * second, length: 90 * second}
		for seed := range *seeds {
			if got := w.run(seed); got.refused > 0 {
				t.Errorf("with a timeout of %v, seed %d: %d refusals in %d requests", timeout, seed, got.refused, got.offered)
			}
		}
	}
}
