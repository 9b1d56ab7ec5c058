package admin

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/process/printable"
)

const (
	maxTaps = 4
	// tapRate bounds the records that one tap has the data path make each second. Filters narrow a busy pod down.
	tapRate = 200
	// tapQueue is how many records wait for a slow reader before more are skipped.
	tapQueue = tapRate
)

// Taps streams finished requests to those who ask. The zero value is ready.
type Taps struct {
	// open is never changed in place, so the data path reads it without mu.
	open atomic.Pointer[[]*tap]
	mu   sync.Mutex
}

type tap struct {
	filter tapFilter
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

func (t *tap) offer(r *report.Request) {
	if !t.filter.matches(r) {
		return
	}
	if len(t.lines) == cap(t.lines) || !t.limiter.AllowN(r.Start.Add(r.Duration), 1) {
		t.skipped++
		return
	}
	record := newRecord(r)
	if t.filter.headers {
		record.Headers = viewHeaders(r.Head.Fields)
	}
	record.Skipped, t.skipped = t.skipped, 0
	t.lines <- encodeLine(record) // There is room, and no other sender.
}

func (t *Taps) current() []*tap {
	if open := t.open.Load(); open != nil {
		return slices.Clone(*open)
	}
	return nil
}

func (t *Taps) add(opened *tap) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	open := append(t.current(), opened)
	if len(open) > maxTaps {
		return false
	}
	t.open.Store(&open)
	return true
}

func (t *Taps) remove(closed *tap) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open.Store(new(slices.DeleteFunc(t.current(), func(other *tap) bool { return other == closed })))
}

// ServeHTTP streams one JSON record a line until the client leaves or its limit is reached.
func (t *Taps) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// URL.Query would drop a malformed filter, and the tap would then show everything.
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		refuse(w, http.StatusBadRequest, fmt.Errorf("%.80s: %w", r.URL.RawQuery, err))
		return
	}
	filter, err := parseTapFilter(query)
	if err != nil {
		refuse(w, http.StatusBadRequest, err)
		return
	}
	opened := &tap{filter: filter, lines: make(chan []byte, tapQueue), limiter: rate.NewLimiter(tapRate, tapRate)}
	if !t.add(opened) {
		refuse(w, http.StatusTooManyRequests, fmt.Errorf("%d taps are open already; close one", maxTaps))
		return
	}
	defer t.remove(opened)

	control := http.NewResponseController(w)
	w.Header().Set("Content-Type", "application/x-ndjson")
	if control.Flush() != nil || r.Method == http.MethodHead {
		return
	}
	for sent := 0; filter.limit == 0 || sent < filter.limit; sent++ {
		select {
		case <-r.Context().Done():
			return
		case line := <-opened.lines:
			_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
			if _, err := w.Write(printable.JSON(line)); err != nil || control.Flush() != nil {
				return
			}
			_ = control.SetWriteDeadline(time.Time{})
		}
	}
}
