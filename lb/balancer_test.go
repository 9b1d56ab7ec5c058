package lb_test

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/outrigger-mesh/outrigger/lb"
)

// Property tests draw the same cases on every run, unless -rapid.seed says otherwise (0: at random).
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

var (
	zones = rapid.SampledFrom([]string{"", "a", "b"})

	anyConfig = rapid.Custom(func(t *rapid.T) lb.Config {
		return lb.Config{
			Algorithm:      lb.Algorithm(rapid.IntRange(0, 5).Draw(t, "algorithm")),
			Subsetting:     lb.Subsetting(rapid.IntRange(0, 2).Draw(t, "subsetting")),
			Window:         rapid.IntRange(0, 5).Draw(t, "window"),
			HandBack:       true,
			Ring:           lb.Ring(rapid.IntRange(0, 1).Draw(t, "ring")),
			MinRingSize:    16,
			HashLoadFactor: rapid.SampledFrom([]float64{0, 1, 1.25}).Draw(t, "factor"),
			SlowStart:      rapid.SampledFrom([]time.Duration{0, time.Second, math.MaxInt64}).Draw(t, "slow start"),
			EjectAfter:     rapid.IntRange(0, 2).Draw(t, "eject after"),
			PanicThreshold: rapid.SampledFrom([]float64{0, 0.5, 1}).Draw(t, "panic"),
			PreferZone:     rapid.Bool().Draw(t, "zone"),
		}
	})

	anyBackend = rapid.Custom(func(t *rapid.T) lb.Backend {
		b := backend(rapid.IntRange(0, 15).Draw(t, "n"))
		b.Weight = rapid.Uint32Range(0, 20).Draw(t, "weight")
		b.Priority = rapid.Uint32Range(0, 2).Draw(t, "priority")
		b.Health = lb.Health(rapid.IntRange(0, 3).Draw(t, "health"))
		b.Zone = zones.Draw(t, "zone")
		b.ReadySince = rapid.SampledFrom([]time.Time{{}, start, b.ReadySince, time.Unix(0, 0), start.AddDate(500, 0, 0)}).Draw(t, "ready")
		return b
	})
)

func isHealthy(b lb.BackendStatus) bool {
	return b.State == lb.StateActive || b.State == lb.StateSlowStart || b.State == lb.StateProbation
}

func TestAnyHistoryLeavesASoundBalancer(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		r := newRig(t, defaults(), nil)
		var open []lb.Pick
		update := func(rt *rapid.T) {
			r.config = anyConfig.Draw(rt, "config")
			r.caller = replica(rapid.IntRange(0, 3).Draw(rt, "index"), rapid.IntRange(0, 6).Draw(rt, "replicas"))
			r.caller.Zone = zones.Draw(rt, "zone")
			r.caller.ZoneReplicas = rapid.MapOf(zones, rapid.IntRange(0, 3)).Draw(rt, "zone replicas")
			r.update(rapid.SliceOfN(anyBackend, 0, 16).Draw(rt, "backends"))
		}
		pick := func(rt *rapid.T) {
			before := r.Status(r.now)
			pick, ok := r.Pick(r.now, lb.Request{
				Hash: rapid.Uint64().Draw(rt, "hash"), HasHash: rapid.Bool().Draw(rt, "hashed"),
				Uniform: rapid.Bool().Draw(rt, "uniform"), Refusable: true,
				LongLived: rapid.Bool().Draw(rt, "long-lived"), Path: rapid.SampledFrom([]string{"", "/a", "/b"}).Draw(rt, "path"),
			})
			if slices.ContainsFunc(before.Backends, isHealthy) && (!ok || !before.Panicking && !isHealthy(before.Backends[pick.Index])) {
				rt.Fatalf("picked %+v (%v) from %+v", pick, ok, before)
			}
			if ok {
				open = append(open, pick)
			}
		}
		update(rt)
		rt.Repeat(map[string]func(*rapid.T){
			"update": update,
			"pick":   pick,
			"wait":   func(rt *rapid.T) { r.wait(time.Duration(rapid.Int64Range(-1e9, 4e10).Draw(rt, "wait"))) },
			"check": func(rt *rapid.T) {
				r.SetChecked(r.now, backend(rapid.IntRange(0, 15).Draw(rt, "n")).ID, rapid.Bool().Draw(rt, "passed"))
			},
			"calls": func(rt *rapid.T) {
				for range 5 {
					pick(rt)
					if len(open) == 0 {
						return
					}
					if rapid.Bool().Draw(rt, "replied") {
						r.Replied(r.now, open[0], lb.Reply{Load: rapid.IntRange(-1, 9).Draw(rt, "load")})
						r.Report(r.now, open[0], lb.LoadReport{RequestsPerSecond: rapid.Float64().Draw(rt, "rate"), Utilization: rapid.Float64().Draw(rt, "use")})
					}
					r.Done(r.now, open[0], lb.Outcome(rapid.IntRange(0, 7).Draw(rt, "outcome")))
					open = open[1:]
				}
			},
			"": func(rt *rapid.T) {
				status, total := r.Status(r.now), 0.0
				for _, b := range status.Backends {
					total += b.Share
					if !(b.Share >= 0 && b.Cost >= 0 && b.InFlight >= 0) {
						rt.Fatalf("a backend is %+v", b)
					}
				}
				if slices.ContainsFunc(status.Backends, isHealthy) && math.Abs(total-1) > 1e-9 {
					rt.Fatalf("shares add up to %v in %+v", total, status)
				}
			},
		})
		for _, pick := range open {
			r.Done(r.now, pick, lb.Cancelled)
		}
		if slices.ContainsFunc(r.Status(r.now).Backends, func(b lb.BackendStatus) bool { return b.InFlight != 0 }) {
			rt.Fatal("requests are still in flight")
		}
	})
}

func TestRequestsAllocateNothing(t *testing.T) {
	for algorithm := range lb.Hash + 1 {
		config := with(algorithm)
		config.PreferZone = true
		list := backends(200)
		for i := range list {
			list[i].Zone = fmt.Sprint(i % 3)
		}
		caller := replica(1, 20)
		caller.Zone, caller.ZoneReplicas = "0", map[string]int{"0": 15, "1": 5}
		r := newCallerRig(t, 1, config, caller, list)
		request := lb.Request{HasHash: true, Refusable: true}
		// Some backends fail throughout, so guards and window rebuilds are included.
		answer := ending(lb.Unreachable, 20)
		calls := func() {
			for range 5000 {
				request.Hash += 0x9e3779b97f4a7c15
				r.Report(r.now, r.call(request, answer), lb.LoadReport{RequestsPerSecond: 1, Utilization: 1})
				r.AllowRetry(r.now)
			}
		}
		calls()
		// The count is the whole process's, and is rounded down, so several runs leave out a stray allocation of the runtime's.
		if got := testing.AllocsPerRun(4, calls); got != 0 {
			t.Errorf("algorithm %d: %v allocations in 5000 calls", algorithm, got)
		}
	}
}

func benchmarkSizes(b *testing.B, run func(*testing.B, *rig)) {
	for _, c := range []struct {
		name      string
		algorithm lb.Algorithm
	}{{"p2c", lb.P2C}, {"hash", lb.Hash}} {
		for _, count := range []int{100, 10000} {
			b.Run(fmt.Sprint(c.name, "/", count), func(b *testing.B) {
				b.ReportAllocs()
				run(b, newCallerRig(b, 1, with(c.algorithm), replica(1, count), backends(count)))
			})
		}
	}
}

func BenchmarkRequest(b *testing.B) {
	benchmarkSizes(b, func(b *testing.B, r *rig) {
		request := lb.Request{HasHash: true, Refusable: true}
		for b.Loop() {
			request.Hash += 0x9e3779b97f4a7c15
			r.call(request, healthy)
		}
	})
}

func BenchmarkReplaceOneBackend(b *testing.B) {
	benchmarkSizes(b, func(b *testing.B, r *rig) {
		spare := backend(len(r.backends))
		for b.Loop() {
			r.backends[0], spare = spare, r.backends[0]
			r.update(r.backends)
		}
	})
}

func BenchmarkFirstUpdate(b *testing.B) {
	benchmarkSizes(b, func(b *testing.B, r *rig) {
		for b.Loop() {
			newCallerRig(b, 1, r.config, r.caller, r.backends)
		}
	})
}
