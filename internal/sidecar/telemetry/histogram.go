package telemetry

import "time"

// bounds are the buckets' upper ends. They start low because the sidecar's own share of a
// request is tens of microseconds.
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

func (b *buckets) add(other *buckets) {
	for i := range b {
		b[i] += other[i]
	}
}

func (b *buckets) count() (total uint64) {
	for _, n := range b {
		total += n
	}
	return total
}

// quantile interpolates as Prometheus's histogram_quantile does, so that the two agree.
func (b *buckets) quantile(q float64) float64 {
	rank := q * float64(b.count())
	if rank == 0 {
		return 0
	}
	lower := 0.0
	for i, bound := range &bounds {
		n := float64(b[i])
		if rank <= n {
			return lower + (bound.Seconds()-lower)*rank/n
		}
		rank -= n
		lower = bound.Seconds()
	}
	return lower
}

type histogram struct {
	buckets buckets
	// nanoseconds is a float because many long streams overflow a Duration within weeks.
	nanoseconds float64
}

func (h *histogram) observe(d time.Duration) (bucket int) {
	bucket = bucketOf(d)
	h.buckets[bucket]++
	h.nanoseconds += float64(d)
	return bucket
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
