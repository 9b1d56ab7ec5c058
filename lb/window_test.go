package lb_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/outrigger-mesh/outrigger/lb"
)

func windowOf(size int, subsetting lb.Subsetting) lb.Config {
	config := defaults()
	config.Window, config.Subsetting = size, subsetting
	return config
}

func TestAperturesAddUpToEachBackendsWeight(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		list := backends(rapid.IntRange(1, 60).Draw(rt, "backends"))
		size := rapid.IntRange(1, 20).Draw(rt, "window")
		// With fewer callers than this, light ones leave part of the circle uncovered.
		fewest := (len(list) + 2*size - 1) / (2 * size)
		callers := rapid.IntRange(fewest, fewest+30).Draw(rt, "callers")
		var totalWeight float64
		for i := range list {
			list[i].Weight = rapid.Uint32Min(1).Draw(rt, "weight")
			totalWeight += float64(list[i].Weight)
		}
		load := make([]float64, len(list))
		for i := range callers {
			for j, b := range newCallerRig(t, 1, windowOf(size, lb.Aperture), replica(i, callers), list).Status(start).Backends {
				load[j] += b.Share / float64(callers)
			}
		}
		for j, b := range list {
			if want := float64(b.Weight) / totalWeight; math.Abs(load[j]/want-1) > 1e-6 {
				rt.Fatalf("backend %d gets %v of the load, want %v", j, load[j], want)
			}
		}
	})
}

func TestWindowHasItsSizeWhateverTheOrderOfTheList(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		list := backends(rapid.IntRange(1, 100).Draw(rt, "backends"))
		size := rapid.IntRange(1, 20).Draw(rt, "window")
		config := windowOf(size, lb.Subsetting(rapid.IntRange(0, 2).Draw(rt, "subsetting")))
		callers := rapid.IntRange(0, 100).Draw(rt, "callers")
		caller := replica(rapid.IntRange(0, max(0, callers-1)).Draw(rt, "index"), callers)
		ids := func(list []lb.Backend) (ids []string) {
			for _, i := range newCallerRig(t, 1, config, caller, list).Window(start) {
				ids = append(ids, list[i].ID)
			}
			slices.Sort(ids)
			return ids
		}
		got := ids(list)
		if len(got) < min(size, len(list)) || len(got) > 3*size+1 {
			rt.Fatalf("the window has %d backends", len(got))
		}
		if other := ids(rapid.Permutation(list).Draw(rt, "order")); !slices.Equal(got, other) {
			rt.Fatalf("the window is %v in one order and %v in another", got, other)
		}
	})
}

func TestEachRoundUsesEachBackendOnce(t *testing.T) {
	counts := make([]int, 43)
	windows := make([][]int, 12)
	for i := range windows {
		windows[i] = newCallerRig(t, 1, windowOf(10, lb.Rounds), replica(i, 12), backends(43)).Window(start)
		for _, j := range windows[i] {
			counts[j]++
		}
	}
	if slices.Min(counts) != 3 || slices.Max(counts) != 3 || slices.Equal(windows[0], windows[4]) {
		t.Errorf("three rounds used the backends %v times, in windows %v", counts, windows)
	}
}

func TestCallerWithoutReplicaIndexUsesRendezvous(t *testing.T) {
	for _, caller := range []lb.Caller{replica(0, 0), replica(7, 3), replica(-1, 3)} {
		r := newCallerRig(t, 1, defaults(), caller, backends(100))
		before := r.Window(r.now)
		r.update(backends(101))
		kept := slices.DeleteFunc(r.Window(r.now), func(i int) bool { return !slices.Contains(before, i) })
		if got := r.Status(r.now).Subsetting; got != lb.Rendezvous || len(before) != 12 || len(kept) < 11 {
			t.Errorf("subsetting %d kept %v of %v", got, kept, before)
		}
	}
}

func TestWindowWidensOnFailureAndReturns(t *testing.T) {
	for subsetting := range lb.Rendezvous + 1 {
		r := newCallerRig(t, 1, windowOf(10, subsetting), replica(3, 10), backends(100))
		before := r.Window(r.now)
		for _, i := range before {
			r.end(i, 5, lb.Failure)
		}
		counts := r.calls(500, healthy)
		if used(counts) != 10 || slices.ContainsFunc(before, func(i int) bool { return counts[i] > 0 }) {
			t.Errorf("subsetting %d: with %v ejected, calls went %v", subsetting, before, counts)
		}
		r.wait(30 * time.Second)
		if after := r.Window(r.now); !slices.Equal(before, after) {
			t.Errorf("subsetting %d: the window was %v and came back as %v", subsetting, before, after)
		}
	}
}

func TestWindowWidensOnLoadAndShrinksSlowly(t *testing.T) {
	slow := func(int) (time.Duration, lb.Outcome) { return time.Second, lb.Success }
	for subsetting := range lb.Rendezvous + 1 {
		r := newCallerRig(t, 1, windowOf(10, subsetting), replica(3, 200), backends(200))
		want := func(when string, least, most int) {
			if got := r.Status(r.now).WindowSize; got < least || got > most {
				t.Errorf("subsetting %d: %s the window has %d backends, want %d to %d", subsetting, when, got, least, most)
			}
		}
		r.overlapped(60, 60, lb.Request{}, healthy)
		r.wait(time.Second)
		want("after a burst", 10, 10)
		r.overlapped(1200, 60, lb.Request{}, slow)
		want("under load", 58, 60)
		r.wait(10 * time.Second)
		want("soon after", 45, 55)
		r.wait(5 * time.Minute)
		want("long after", 10, 10)
	}
}

func TestLoneCallerCoversTheCircleOnlyUnderLoad(t *testing.T) {
	r := newRig(t, defaults(), backends(200))
	if got := used(r.calls(2000, healthy)); got != 36 {
		t.Errorf("a light caller used %d backends, want 36", got)
	}
	counts := r.overlapped(6000, 60, lb.Request{}, func(int) (time.Duration, lb.Outcome) { return time.Second, lb.Success })
	if used(counts) != 200 {
		t.Errorf("a busy caller used %d backends, want 200", used(counts))
	}
}

func TestLargeWindowFindsItsLastLivingBackend(t *testing.T) {
	r := newRig(t, windowOf(0, lb.Aperture), backends(1000))
	for i := range 999 {
		r.end(i, 1, lb.Unreachable)
	}
	wantShare(t, "the living backend", r.calls(10, healthy)[999], 10, 1, 0)
}
