package link

import (
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
)

func TestAShedRequestTravelsAsSomethingThatReleasedSidecarsDoNotMultiply(t *testing.T) {
	shed := failure.Failure{Reason: failure.Shed, Progress: failure.HandedBack, Load: 9}
	for refusable, wire := range map[bool]string{
		true:  "\x14\x01\x02\x09\x00\x00", // busy, handed back
		false: "\x0a\x03\x02\x09\x00\x00", // overloaded, sent
	} {
		why := shed
		why.Refusable = refusable
		if got := string(new(Dialect).AppendFailure(nil, why)); got != wire {
			t.Errorf("got %q, want %q", got, wire)
		}
		if got := new(Dialect).DecodeFailure([]byte(wire + future)); got != shed {
			t.Errorf("%q: got %+v", wire, got)
		}
		if got := new(Dialect).DecodeFailure([]byte(wire[:4])); got.Progress.Unprocessed() {
			t.Errorf("%q, cut short: got %+v", wire, got)
		}
	}
}
