//go:build soak

package soak

import (
	"fmt"
	"slices"
	"time"
)

const (
	// noticeWithin is how long a caller may go on sending to a backend that has silently gone, from its first call there.
	noticeWithin = 2 * time.Second
	// newsTravels is how long a busy kernel may take to deliver a FIN or a reset.
	newsTravels = 250 * time.Millisecond
)

// A loss is an event that excuses the failure of some calls. It came at some moment between from and until.
type loss struct {
	// With both set, only what ran between the two was lost. With only caller, its sidecar was down from from to until.
	backend, caller string
	// silent means that no caller was told.
	silent bool
	// These narrow it to short calls, or to long streams.
	onlyCalls, onlyStreams bool
	from, until            time.Time
	// over is when all that it struck had ended. It excuses nothing later.
	over time.Time
}

// lose runs act, which causes the loss.
func (l *ledger) lose(lost loss, act func()) {
	lost.from = time.Now()
	act()
	lost.until = time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.losses = append(l.losses, lost)
}

// settle notes that all that the latest fault struck has ended.
func (l *ledger) settle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current().settled = time.Now()
	for i := range l.losses {
		if l.losses[i].over.IsZero() {
			l.losses[i].over = time.Now()
		}
	}
}

func (f failure) met(lost loss) bool {
	samePlace := (lost.backend == "" || f.backend == lost.backend) && (lost.caller == "" || f.caller == lost.caller)
	sameTime := f.end.After(lost.from) && f.end.Before(lost.over)
	spared := lost.onlyStreams
	if f.class == longLived {
		spared = lost.onlyCalls
	}
	return samePlace && sameTime && !spared
}

// struck reports whether a call was open at a loss, or crossed the news of it.
func (f failure) struck(lost loss) bool {
	return f.met(lost) && f.start.Before(lost.until.Add(newsTravels))
}

func (l *ledger) callerWasDown(f failure) bool {
	return slices.ContainsFunc(l.losses, func(lost loss) bool { return lost.backend == "" && f.struck(lost) })
}

// unnoticed reports whether an attempt went to a backend that had silently gone, before its caller could know.
func (l *ledger) unnoticed(f failure, lost loss) bool {
	warning := func(earlier failure) bool {
		return earlier.caller == f.caller && earlier.met(lost) && earlier.start.After(lost.until) && f.start.Sub(earlier.start) > noticeWithin
	}
	return lost.silent && f.met(lost) && !slices.ContainsFunc(l.attempts, warning)
}

// unexcused lists the failures of a meshed site that no loss accounts for.
func (l *ledger) unexcused(began time.Time) (errs []error) {
	for _, f := range l.attempts {
		if !slices.ContainsFunc(l.losses, func(lost loss) bool { return f.struck(lost) || l.unnoticed(f, lost) }) {
			errs = append(errs, f.describe(began))
		}
	}
	for _, f := range l.failures {
		excused := slices.ContainsFunc(l.losses, f.struck)
		if f.class == balancedCall {
			// When it was sent, and where if it reached no backend, is judged above, by its attempt.
			excused = f.backend == "" || slices.ContainsFunc(l.losses, f.met)
		}
		if !excused {
			errs = append(errs, f.describe(began))
		}
	}
	return errs
}

func (f failure) describe(began time.Time) error {
	return fmt.Errorf("during %q: %s from %.2fs to %.2fs, from %s to backend %q: %w",
		f.fault, f.kind, f.start.Sub(began).Seconds(), f.end.Sub(began).Seconds(), f.caller, f.backend, f.err)
}
