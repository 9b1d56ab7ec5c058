package telemetry

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const (
	// MaxTaps is how many taps may be open at once.
	MaxTaps = 4
	// tapRate bounds the records that one tap has the data path make each second. Filters narrow a busy pod down.
	tapRate = 200
	// tapQueue is how many records wait for a slow reader before more are skipped.
	tapQueue = tapRate
)

// Taps streams finished requests to those who ask. The zero value is ready.
type Taps struct {
	// open is never changed in place, so the data path reads it without mu.
	open atomic.Pointer[[]*Tap]
	mu   sync.Mutex
}

// Tap is one reader's stream of records.
type Tap struct {
	filter TapFilter
	lines  chan []byte

	// Only the data path touches these.
	limiter *rate.Limiter
	skipped uint64
}

// Request offers r to each open tap. It never blocks, and with no tap open it costs one load.
func (t *Taps) Request(r *report.Request) {
	if open := t.open.Load(); open != nil {
		for _, tap := range *open {
			tap.offer(r)
		}
	}
}

func (t *Tap) offer(r *report.Request) {
	if !t.filter.matches(r) {
		return
	}
	if len(t.lines) == cap(t.lines) || !t.limiter.AllowN(r.Start.Add(r.Duration), 1) {
		t.skipped++
		return
	}
	record := newRecord(r, t.filter.shownQuery)
	if t.filter.headers {
		record.Headers = viewHeaders(r.Head.Fields, t.filter.shownQuery)
	}
	record.Skipped, t.skipped = t.skipped, 0
	t.lines <- encodeLine(record) // There is room, and no other sender.
}

// Lines returns the tap's records, each one line of JSON.
func (t *Tap) Lines() <-chan []byte { return t.lines }

// Open starts a tap, unless MaxTaps are open already. Pass it to Close when done.
func (t *Taps) Open(filter TapFilter) (*Tap, error) {
	opened := &Tap{filter: filter, lines: make(chan []byte, tapQueue), limiter: rate.NewLimiter(tapRate, tapRate)}
	if !t.add(opened) {
		return nil, fmt.Errorf("%d taps are open already; close one", MaxTaps)
	}
	return opened, nil
}

// Count returns the number of open taps.
func (t *Taps) Count() int { return len(t.current()) }

func (t *Taps) current() []*Tap {
	if open := t.open.Load(); open != nil {
		return slices.Clone(*open)
	}
	return nil
}

func (t *Taps) add(opened *Tap) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	open := append(t.current(), opened)
	if len(open) > MaxTaps {
		return false
	}
	t.open.Store(&open)
	return true
}

// Close ends a tap.
func (t *Taps) Close(closed *Tap) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open.Store(new(slices.DeleteFunc(t.current(), func(other *Tap) bool { return other == closed })))
}
