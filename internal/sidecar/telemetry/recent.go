package telemetry

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/latency"
)

// Recent figures come from slotCount slots of slotSeconds each, the last of them still filling.
const (
	slotSeconds = 2
	slotCount   = 6
)

// recent counts the requests that ended in the last few seconds.
type recent [slotCount]slot

type slot struct {
	number                              int64
	requests, failed, applicationFailed uint64
	total, sidecar                      latency.Histogram
}

func (r *recent) slotAt(t time.Time) *slot {
	number := t.Unix() / slotSeconds
	s := &r[uint64(number)%slotCount]
	if s.number != number {
		s.number, s.requests, s.failed, s.applicationFailed = number, 0, 0, 0
		s.total.Reset()
		s.sidecar.Reset()
	}
	return s
}

func oldestSlot(now time.Time) int64 { return now.Unix()/slotSeconds - (slotCount - 1) }

// recentSpan is the time that the slots cover. Counting began at first, so a rate is not spread over the time before it.
func recentSpan(now, first time.Time) time.Duration {
	return max(min(now.Sub(time.Unix(oldestSlot(now)*slotSeconds, 0)), now.Sub(first)), time.Second)
}

func (r *recent) sum(now, first time.Time) api.Recent {
	oldest := oldestSlot(now)
	var sum slot
	for i := range r {
		if s := &r[i]; s.number >= oldest {
			sum.requests += s.requests
			sum.failed += s.failed
			sum.applicationFailed += s.applicationFailed
			sum.total.Merge(&s.total)
			sum.sidecar.Merge(&s.sidecar)
		}
	}
	if sum.requests == 0 {
		return api.Recent{}
	}
	span := recentSpan(now, first)
	requests := float64(sum.requests)
	view := api.Recent{
		Requests: sum.requests, Seconds: span.Seconds(),
		PerSecond:         requests / span.Seconds(),
		FailedShare:       float64(sum.failed) / requests,
		ApplicationShare:  float64(sum.applicationFailed) / requests,
		P50Seconds:        sum.total.Quantile(0.5).Seconds(),
		P99Seconds:        sum.total.Quantile(0.99).Seconds(),
		SidecarP99Seconds: sum.sidecar.Quantile(0.99).Seconds(),
	}
	if sum.total.Count() > 0 {
		view.Latency = &sum.total
	}
	return view
}
