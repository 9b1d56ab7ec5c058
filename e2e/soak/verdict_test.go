//go:build soak

package soak

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

const maxReported = 10

// A comparison is what one kind of fault cost each copy, over all the times that it struck.
type comparison struct {
	fault            fault
	times            int
	meshed, unmeshed cost
}

// total adds up the episodes of one kind of fault.
func (l *ledger) total(fault string) (times int, sum cost) {
	for _, e := range l.episodes {
		if e.fault == fault {
			times++
			sum.calls += e.calls
			sum.streams += e.streams
		}
	}
	return times, sum
}

// verdict returns an error if the mesh made the fault cost more. Calls sent into a silent cut are left out:
// unexcused checks that the meshed copy's failures were all of that sort.
func (c comparison) verdict() error {
	switch {
	case c.fault.meshOnly:
		return nil
	case c.fault.breaksStreams && c.unmeshed.streams < c.times:
		return fmt.Errorf("%q struck %d times and cost the unmeshed copy %d streams, so it does not work on this machine", c.fault.name, c.times, c.unmeshed.streams)
	case c.meshed.streams > c.unmeshed.streams || !c.fault.silent && c.meshed.calls > c.unmeshed.calls:
		return fmt.Errorf("%q cost the meshed copy %s, and the unmeshed one %s", c.fault.name, c.meshed, c.unmeshed)
	}
	return nil
}

// row is a line of the Markdown table.
func (c comparison) row() string {
	pair := func(meshed, unmeshed int) string {
		if c.fault.meshOnly {
			return fmt.Sprint(meshed)
		}
		return fmt.Sprintf("%d / %d", meshed, unmeshed)
	}
	calls, intoCut := pair(c.meshed.calls, c.unmeshed.calls), ""
	if c.fault.silent {
		calls, intoCut = "", calls
	}
	return fmt.Sprintf("| %s | %d | %s | %s | %s |\n", c.fault.name, c.times, calls, pair(c.meshed.streams, c.unmeshed.streams), intoCut)
}

func (s *soak) judge() {
	for _, site := range []*site{s.meshed, s.unmeshed} {
		site.ledger.mu.Lock()
		defer site.ledger.mu.Unlock()
		s.t.Logf("%s: %d requests; succeeded: %v", site, len(site.ledger.ranAt), site.ledger.succeeded)
	}
	s.report("meshed: corrupt, misdelivered, cut short, hung or run twice", s.meshed.ledger.wrongs)
	// Plain TCP may hang, which counts as a failed call. The rest would be mistakes of this test's own.
	mistakes := slices.DeleteFunc(s.unmeshed.ledger.wrongs, func(err error) bool { return errors.Is(err, errHung) })
	s.report("unmeshed: corrupt, misdelivered, cut short or run twice", mistakes)
	s.report("meshed: failures that no fault excuses", s.meshed.ledger.unexcused(s.began))

	var table strings.Builder
	table.WriteString("| Fault | Times | Failed calls | Failed streams | Calls failed in a silent cut |\n|---|---|---|---|---|\n")
	for _, f := range s.faults {
		c := comparison{fault: f}
		c.times, c.meshed = s.meshed.ledger.total(f.name)
		_, c.unmeshed = s.unmeshed.ledger.total(f.name)
		table.WriteString(c.row())
		if err := c.verdict(); err != nil {
			s.t.Error(err)
		}
	}
	s.t.Logf("meshed / unmeshed:\n%s", &table)
}

func (s *soak) report(what string, errs []error) {
	s.t.Logf("%s: %d", what, len(errs))
	for _, err := range errs[:min(len(errs), maxReported)] {
		s.t.Error(err)
	}
}

func TestTheVerdictComparesCallsAndStreamsApart(t *testing.T) {
	for _, c := range []struct {
		comparison
		fails bool
	}{
		{comparison{meshed: cost{2, 2}, unmeshed: cost{2, 2}}, false},
		{comparison{meshed: cost{3, 0}, unmeshed: cost{2, 2}}, true},
		{comparison{meshed: cost{0, 3}, unmeshed: cost{9, 2}}, true},
		{comparison{fault: fault{silent: true}, meshed: cost{3, 0}}, false},
		{comparison{fault: fault{silent: true}, meshed: cost{0, 1}}, true},
		{comparison{fault: fault{breaksStreams: true}, times: 1}, true},
	} {
		if err := c.verdict(); (err != nil) != c.fails {
			t.Errorf("%+v: got %v", c.comparison, err)
		}
	}
}
