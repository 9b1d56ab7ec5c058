package sidecar

import (
	"testing"
	"time"
)

func TestOnlyASmallHeapThatIsCollectedOftenGetsMoreRoom(t *testing.T) {
	var pace collectorPace
	now := time.Now()
	for _, step := range []struct {
		name    string
		cycles  int
		every   time.Duration
		liveMiB uint64
		want    int
	}{
		{"starting", 20, 10 * time.Millisecond, 1, 50},
		{"ordinary load", 10, 5 * time.Second, 2, 50},
		{"heavy load", 11, 300 * time.Millisecond, 2, 200},
		{"the same load, with more room", 10, 4 * time.Second, 2, 200},
		{"a larger heap", 1, 2 * time.Second, 6, 100},
		{"a heap near its limit", 10, 100 * time.Millisecond, 80, 50},
		{"ordinary load again", 1, 30 * time.Second, 2, 50},
	} {
		var got int
		for range step.cycles {
			now = now.Add(step.every)
			got = pace.next(now, step.liveMiB<<20)
		}
		if got != step.want {
			t.Errorf("%s: GOGC is %d, want %d", step.name, got, step.want)
		}
	}
}
