package telemetry

import "time"

// bounds are the upper ends of the metrics' buckets. They start low because the sidecar's own
// share of a request is tens of microseconds.
var bounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 10 * time.Second, time.Minute,
}

// buckets counts durations by bucket; the last is for those above every bound.
type buckets [len(bounds) + 1]uint64

func bucketOf(d time.Duration) int {
	for i, bound := range &bounds {
		if d <= bound {
			return i
		}
	}
	return len(bounds)
}

func (b *buckets) count() (total uint64) {
	for _, n := range b {
		total += n
	}
	return total
}

type histogram struct {
	buckets buckets
	// nanoseconds is a float because many long streams overflow a Duration within weeks.
	nanoseconds float64
}

func (h *histogram) observe(d time.Duration) {
	h.buckets[bucketOf(d)]++
	h.nanoseconds += float64(d)
}

func (h *histogram) cumulative() map[float64]uint64 {
	counts := make(map[float64]uint64, len(bounds))
	var total uint64
	for i, bound := range &bounds {
		total += h.buckets[i]
		counts[bound.Seconds()] = total
	}
	return counts
}
