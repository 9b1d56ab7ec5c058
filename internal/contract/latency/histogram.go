// Package latency counts durations finely enough to read percentiles from, in a form that can be added up across pods.
package latency

import (
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
	"time"
)

// The buckets are part of the admin port's replies, so these never change.
const (
	// Each doubling of the duration is cut into 16 buckets of equal width. The middle of a bucket is
	// then within 1/32 of every duration in it.
	splitBits   = 4
	perDoubling = 1 << splitBits
	// Bucket 0 starts at about a microsecond, and the last ends at about 73 minutes. Durations beyond them count in them.
	shortestBits = 10
	longestBits  = 42
	bucketCount  = (longestBits - shortestBits) * perDoubling
)

// Histogram counts durations. It holds only the doublings between the shortest and the longest that it
// has seen, at 64 bytes each. The zero value is empty. A copy shares its counts; Merge makes one that does not.
type Histogram struct {
	// first is the number of the bucket that counts[0] stands for.
	first  int
	counts []uint32
}

func bucketOf(d time.Duration) int {
	n := uint64(min(max(d, 1<<shortestBits), 1<<longestBits-1))
	doubling := bits.Len64(n) - 1
	return (doubling-shortestBits)*perDoubling + int(n>>(doubling-splitBits))%perDoubling
}

func middleOf(bucket int) time.Duration {
	width := time.Duration(1) << (bucket/perDoubling + shortestBits - splitBits)
	return width*time.Duration(perDoubling+bucket%perDoubling) + width/2
}

// Observe counts one duration. It allocates only for a duration beyond the range of the earlier ones.
func (h *Histogram) Observe(d time.Duration) { h.add(bucketOf(d), 1) }

func (h *Histogram) add(bucket int, n uint32) {
	if bucket < h.first || bucket >= h.first+len(h.counts) {
		h.widen(bucket)
	}
	count := &h.counts[bucket-h.first]
	*count += min(n, math.MaxUint32-*count)
}

func (h *Histogram) widen(bucket int) {
	start := bucket - bucket%perDoubling
	if len(h.counts) == 0 {
		h.first = start
	}
	first, end := min(h.first, start), max(h.first+len(h.counts), start+perDoubling)
	counts := make([]uint32, end-first)
	copy(counts[h.first-first:], h.counts)
	h.first, h.counts = first, counts
}

// Reset empties the histogram and keeps its memory.
func (h *Histogram) Reset() { clear(h.counts) }

// Merge adds the counts of other, which may be nil.
func (h *Histogram) Merge(other *Histogram) {
	if other == nil {
		return
	}
	for i, n := range other.counts {
		if n > 0 {
			h.add(other.first+i, n)
		}
	}
}

// Count returns the number of durations. A nil Histogram has none.
func (h *Histogram) Count() (total uint64) {
	if h == nil {
		return 0
	}
	for _, n := range h.counts {
		total += uint64(n)
	}
	return total
}

// Quantile returns, within 3.2%, the shortest duration that the share q of all do not exceed. It is zero if there are none.
func (h *Histogram) Quantile(q float64) time.Duration {
	total := h.Count()
	if total == 0 {
		return 0
	}
	rank := min(max(uint64(math.Ceil(q*float64(total))), 1), total)
	i := 0
	for ; uint64(h.counts[i]) < rank; i++ {
		rank -= uint64(h.counts[i])
	}
	return middleOf(h.first + i)
}

// MarshalText lists the buckets that are not empty, as in "163:2 164:17".
func (h *Histogram) MarshalText() ([]byte, error) {
	var text []byte
	for i, n := range h.counts {
		if n == 0 {
			continue
		}
		if len(text) > 0 {
			text = append(text, ' ')
		}
		text = fmt.Appendf(text, "%d:%d", h.first+i, n)
	}
	return text, nil
}

// UnmarshalText reads what MarshalText wrote.
func (h *Histogram) UnmarshalText(text []byte) error {
	*h = Histogram{}
	for pair := range strings.FieldsSeq(string(text)) {
		bucketText, countText, _ := strings.Cut(pair, ":")
		bucket, bucketErr := strconv.ParseUint(bucketText, 10, 16)
		count, countErr := strconv.ParseUint(countText, 10, 32)
		if bucketErr != nil || countErr != nil || bucket >= bucketCount {
			return fmt.Errorf("%.40q is not BUCKET:COUNT with a bucket below %d", pair, bucketCount)
		}
		h.add(int(bucket), uint32(count))
	}
	return nil
}
