//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/lab"
)

// noFault names the time before the first fault.
const noFault = "no fault"

// ledger knows what became of every request in one site. An ID is an index into ranAt.
type ledger struct {
	mu sync.Mutex
	// ranAt holds the backend that began to read each request, or "".
	ranAt []string
	// last holds the requests after which a client ended its TCP connection.
	last      map[uint64]bool
	succeeded map[string]int
	// failures are what clients saw, and attempts what their sidecars say of the balanced calls among them.
	failures, attempts []failure
	// wrongs are what no fault excuses.
	wrongs []error
	losses []loss
	// episodes has what each fault cost, in order. The last is still being counted.
	episodes []episode
}

// A class says how a call found its backend, and how long it was meant to last.
type class int

const (
	balancedCall class = iota
	directCall
	longLived
)

type failure struct {
	kind       string
	class      class
	start, end time.Time
	caller     string
	// backend is the one that the call had reached, if any.
	backend string
	// fault is the one under way when the call ended.
	fault string
	err   error
}

// An episode is the time from one fault to the next.
type episode struct {
	fault string
	// settled is when all that the fault struck had ended.
	began, settled time.Time
	cost
}

// A cost counts failed short calls and long streams.
type cost struct{ calls, streams int }

func (c cost) String() string { return fmt.Sprintf("%d calls and %d streams", c.calls, c.streams) }

func newLedger() *ledger {
	return &ledger{last: map[uint64]bool{}, succeeded: map[string]int{}, episodes: []episode{{fault: noFault}}}
}

func (l *ledger) newID() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ranAt = append(l.ranAt, "")
	return uint64(len(l.ranAt) - 1)
}

func (l *ledger) requests() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.ranAt)
}

func (l *ledger) ran(id uint64, backend string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case id >= uint64(len(l.ranAt)):
		l.addWrong(fmt.Errorf("%s got request %d, which nobody sent", backend, id))
	case l.ranAt[id] != "":
		l.addWrong(fmt.Errorf("request %d ran on %s and again on %s", id, l.ranAt[id], backend))
	default:
		l.ranAt[id] = backend
	}
}

func (l *ledger) backendOf(id uint64) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ranAt[id]
}

func (l *ledger) markLast(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last[id] = true
}

func (l *ledger) isLast(id uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last[id]
}

func (l *ledger) wrong(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addWrong(err)
}

func (l *ledger) addWrong(err error) {
	l.wrongs = append(l.wrongs, fmt.Errorf("during %q: %w", l.current().fault, err))
}

func (l *ledger) current() *episode { return &l.episodes[len(l.episodes)-1] }

// begin charges the failures that follow to a fault.
func (l *ledger) begin(fault string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.episodes = append(l.episodes, episode{fault: fault, began: time.Now()})
}

// latest says what the latest fault has cost.
func (l *ledger) latest() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.current()
	summary := fmt.Sprintf("%s in %.1fs", e.cost, e.settled.Sub(e.began).Seconds())
	if e.cost != (cost{}) {
		last := l.failures[len(l.failures)-1]
		summary += fmt.Sprintf(", last a %s: %.200s", last.kind, last.err)
	}
	return summary
}

func (l *ledger) succeed(kind string, requests int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.succeeded[kind] += requests
}

// fail records a call or a stream that has just failed.
func (l *ledger) fail(f failure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f.class == longLived {
		l.current().streams++
	} else {
		l.current().calls++
	}
	if errors.Is(f.err, errCorrupt) || errors.Is(f.err, errCutShort) {
		l.addWrong(fmt.Errorf("%s from %s: %w", f.kind, f.caller, f.err))
	}
	f.end, f.fault = time.Now(), l.current().fault
	l.failures = append(l.failures, f)
}

// attemptFailed records the last attempt of a call that its sidecar saw fail.
func (l *ledger) attemptFailed(f failure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.fault = l.current().fault
	l.attempts = append(l.attempts, f)
}

// awaitAttempts waits until the sidecars have reported as many failures as the clients. It is wrong if they never do.
func (l *ledger) awaitAttempts(ctx context.Context) {
	err := lab.Poll(ctx, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		expected := 0
		for _, f := range l.failures {
			if f.class == balancedCall && !l.callerWasDown(f) {
				expected++
			}
		}
		if len(l.attempts) < expected {
			return fmt.Errorf("%d calls failed, and the sidecars reported %d", expected, len(l.attempts))
		}
		return nil
	})
	if err != nil {
		l.wrong(err)
	}
}
