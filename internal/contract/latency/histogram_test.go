package latency

import (
	"encoding/json"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestPercentilesOfMergedHistogramsAreThoseOfAllTheDurations(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all []time.Duration
		var merged Histogram
		for range rapid.IntRange(1, 4).Draw(t, "pods") {
			var own, received Histogram
			for _, n := range rapid.SliceOfN(rapid.Int64Range(1024, int64(time.Hour)), 1, 200).Draw(t, "durations") {
				own.Observe(time.Duration(n))
				all = append(all, time.Duration(n))
			}
			encoded, err := json.Marshal(&own)
			if err != nil {
				t.Fatal(err)
			}
			if err := json.Unmarshal(encoded, &received); err != nil {
				t.Fatal(err)
			}
			merged.Merge(&received)
		}
		slices.Sort(all)
		for _, q := range []float64{0.01, 0.5, 0.99, 1} {
			exact := all[int(math.Ceil(q*float64(len(all))))-1]
			if got := merged.Quantile(q); math.Abs(float64(got-exact)) > 0.032*float64(exact) {
				t.Fatalf("quantile %v is %v, and %v exactly", q, got, exact)
			}
		}
	})
}

func TestTheEncodingStaysAsItWasReleased(t *testing.T) {
	var h Histogram
	for _, d := range []time.Duration{-time.Second, 0, time.Millisecond, math.MaxInt64} {
		h.Observe(d)
	}
	if text, _ := h.MarshalText(); string(text) != "0:2 158:1 511:1" {
		t.Errorf("%s", text)
	}
}

func TestABrokenEncodingIsRefused(t *testing.T) {
	for _, text := range []string{"512:1", "-1:1", "3", "3:x", "3:4294967296"} {
		if err := new(Histogram).UnmarshalText([]byte(text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestAResetHistogramAllocatesNothing(t *testing.T) {
	var h Histogram
	if allocations := testing.AllocsPerRun(10, func() {
		h.Reset()
		h.Observe(time.Millisecond)
		h.Observe(time.Second)
	}); allocations != 0 || h.Count() != 2 {
		t.Errorf("%v allocations, and a count of %d", allocations, h.Count())
	}
}
