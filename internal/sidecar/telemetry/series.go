package telemetry

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// maxDetailBytes bounds what is kept of a failure's text, which may come from a peer.
const maxDetailBytes = 512

// series is all that is counted for one destination in one direction.
type series struct {
	direction report.Direction
	name      string
	first     time.Time

	// mu is held by readers only to copy or add up, so the data path never waits for a scrape.
	mu sync.Mutex
	counts
	recent recent
}

type counts struct {
	succeeded, failed         [classCount]uint64
	total, sidecar, backend   histogram
	requestBytes, replyBytes  uint64
	retries, resends, ejected uint64
	hedgesWon, hedgesLost     uint64
	reasons                   []reasonCounts
}

// reasonCounts is what is known of one failure reason. Its buffers are reused.
type reasonCounts struct {
	reason            failure.Reason
	errors, handBacks uint64
	lastTime          time.Time
	lastDetail        []byte
	lastCallerID      []byte
	lastCaller        netip.Addr
}

func (s *series) record(r *report.Request) {
	end := r.Start.Add(r.Duration)
	s.mu.Lock()
	defer s.mu.Unlock()

	if isHandedBack(r) {
		s.reason(r.Failure.Reason).handBacks++
		if !Failed(r) {
			return // The pod that serves the request will count it.
		}
	}
	now := s.recent.slotAt(end)
	now.requests++
	if Failed(r) {
		s.failed[classOf(r)]++
		now.failed++
		if r.Failure.Reason == failure.None {
			now.applicationFailed++
		}
	} else {
		s.succeeded[classOf(r)]++
	}
	s.requestBytes += uint64(r.RequestBytes)
	s.replyBytes += uint64(r.ReplyBytes)

	// The length of a connection or tunnel is not a latency.
	if r.Head.Version != message.Opaque && !r.Head.Tunnel {
		s.total.observe(r.Duration)
		s.sidecar.observe(r.SidecarTime)
		now.total.Observe(r.Duration)
		now.sidecar.Observe(r.SidecarTime)
		if r.Duration > r.SidecarTime {
			s.backend.observe(r.Duration - r.SidecarTime)
		}
	}
	if r.Failure.Reason != failure.None {
		s.recordFailure(r, end)
	}
	if r.Direction == report.Outbound {
		s.recordAttempts(r.Attempts)
	}
}

func (c *counts) recordFailure(r *report.Request, at time.Time) {
	entry := c.reason(r.Failure.Reason)
	entry.errors++
	entry.lastTime = at
	entry.lastDetail = append(entry.lastDetail[:0], r.Failure.Detail[:min(len(r.Failure.Detail), maxDetailBytes)]...)
	if r.Direction == report.Inbound {
		entry.lastCallerID = append(entry.lastCallerID[:0], r.ClientID...)
		entry.lastCaller = r.Client.Addr()
	}
}

func (c *counts) recordAttempts(attempts []report.Attempt) {
	for i := range attempts {
		result := &attempts[i].Failure
		if IsHandBack(*result) {
			c.reason(result.Reason).handBacks++
		}
		if attempts[i].Hedge && attempts[i].Lost {
			c.hedgesLost++
		} else if attempts[i].Hedge {
			c.hedgesWon++
		}
		switch {
		case i == len(attempts)-1 || attempts[i].Lost:
		case result.Reason != failure.None && result.Progress.Unprocessed():
			c.resends++
		default:
			c.retries++
		}
	}
}

func (c *counts) reason(reason failure.Reason) *reasonCounts {
	for i := range c.reasons {
		if c.reasons[i].reason == reason {
			return &c.reasons[i]
		}
	}
	c.reasons = append(c.reasons, reasonCounts{reason: reason})
	return &c.reasons[len(c.reasons)-1]
}

func (s *series) snapshot() *counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.counts
	c.reasons = slices.Clone(c.reasons)
	for i := range c.reasons {
		entry := &c.reasons[i]
		entry.lastDetail, entry.lastCallerID = slices.Clone(entry.lastDetail), slices.Clone(entry.lastCallerID)
	}
	return &c
}

func (s *series) sumRecent(now time.Time) api.Recent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.recent.sum(now, s.first)
}

func (s *series) traffic(now time.Time) api.Traffic {
	c := s.snapshot()
	t := api.Traffic{Direction: string(s.direction), Destination: s.name, Recent: s.sumRecent(now)}
	t.Hedges, t.HedgesWon = c.hedgesWon+c.hedgesLost, c.hedgesWon
	for class := range classCount {
		t.Requests += c.succeeded[class] + c.failed[class]
		t.Failed += c.failed[class]
	}
	for _, entry := range c.reasons {
		if entry.errors == 0 {
			continue
		}
		f := DescribeFailure(failure.Failure{Reason: entry.reason, Detail: string(entry.lastDetail)}, entry.lastTime)
		f.Count, f.Caller = entry.errors, string(entry.lastCallerID)
		if f.Caller == "" && entry.lastCaller.IsValid() {
			f.Caller = entry.lastCaller.String()
		}
		t.Failures = append(t.Failures, f)
	}
	slices.SortFunc(t.Failures, func(a, b api.Failure) int { return b.Time.Compare(a.Time) })
	return t
}

// DescribeFailure puts a failure in the admin port's terms.
func DescribeFailure(f failure.Failure, at time.Time) api.Failure {
	if f.Detail == "" {
		f.Detail = f.Reason.Meaning()
	}
	return api.Failure{Reason: f.Reason.String(), Side: string(f.Reason.Side()), Detail: f.Detail, Time: at}
}
