package lb_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

// open starts requests that do not end, on the first two backends.
func (r *rig) open(n int, request lb.Request, replied bool) {
	for i := range n {
		request.Only = r.backends[i%2].ID
		if pick := r.pick(request); replied {
			r.Replied(r.now, pick, lb.Reply{Load: -1})
		}
	}
}

func TestIdleStreamsAndLongPollsDoNotDriveShortCallsAway(t *testing.T) {
	for name, c := range map[string]struct {
		request lb.Request
		replied bool
	}{
		"WebSockets": {lb.Request{LongLived: true}, true},
		"watches":    {lb.Request{Path: "/watch"}, true},
		"long polls": {lb.Request{Path: "/poll"}, false},
	} {
		for _, algorithm := range []lb.Algorithm{lb.P2C, lb.LeastRequest} {
			r := newRig(t, with(algorithm), backends(4))
			short, what := lb.Request{Path: "/call"}, fmt.Sprint(name, ", algorithm ", algorithm)
			r.overlapped(100, 3, short, taking(20*time.Millisecond))
			r.open(200, c.request, c.replied)
			r.overlapped(1200, 3, short, taking(20*time.Millisecond))
			wantShare(t, what+": the backends with streams", sum(r.overlapped(1000, 3, short, taking(20*time.Millisecond))[:2]), 1000, 0.5, 0.05)

			// One pair of draws in six has no other choice.
			placed := make([]int, 4)
			for range 120 {
				placed[r.pick(c.request).Index]++
			}
			wantShare(t, what+": of new streams, the same backends", sum(placed[:2]), 120, 1.0/6, 0.1)
		}
	}
}

func TestRequestsThatAreAllLongStayWork(t *testing.T) {
	r := newRig(t, defaults(), backends(4))
	request := lb.Request{Path: "/generate"}
	r.overlapped(200, 20, request, func(index int) (time.Duration, lb.Outcome) {
		return time.Duration(5+index) * time.Second, lb.Success
	})
	if r.pick(request).LongLived {
		t.Error("the Service's only kind of request counts as an idle stream")
	}
}

func TestStreamsOfOtherCallersSteerOnlyNewStreams(t *testing.T) {
	for name, report := range map[string]func(streams int) lb.Reply{
		"apart":    func(streams int) lb.Reply { return lb.Reply{Streams: streams} },
		"combined": func(streams int) lb.Reply { return lb.Reply{Load: streams, Combined: true} },
	} {
		r := newRig(t, defaults(), backends(2))
		call := func(request lb.Request) int {
			pick := r.pick(request)
			r.wait(time.Millisecond)
			r.Replied(r.now, pick, report(100*(1-pick.Index)))
			r.Done(r.now, pick, lb.Success)
			return pick.Index
		}
		counts := make([]int, 2)
		for range 1000 {
			counts[call(lb.Request{})]++
		}
		wantShare(t, name+": the backend with streams", counts[0], 1000, 0.5, 0.05)
		for range 20 {
			if r.pick(lb.Request{LongLived: true}).Index == 0 {
				t.Fatalf("%s: a new stream went to the backend that has most", name)
			}
		}
	}
}

func TestLoadTellsWorkFromStreamsAndQueuesFromPolls(t *testing.T) {
	var load lb.Load
	var socket, watch, poll, later lb.Job
	now := start
	want := func(when string, counts ...int) {
		t.Helper()
		if work, streams := load.Count(now); !slices.Equal([]int{work, streams}, counts) {
			t.Errorf("%s: %d are work and %d streams, want %v", when, work, streams, counts)
		}
	}
	load.Begin(now, &socket, true)
	load.Begin(now, &watch, false)
	load.Replied(now, &watch)
	load.Begin(now, &poll, false)
	want("at first", 2, 1)
	now = now.Add(5 * time.Second)
	want("while the unanswered one may be queued", 1, 2)
	load.Begin(now, &later, false)
	load.Replied(now, &later)
	load.End(now, &later)
	want("once it is overtaken", 0, 3)
	for _, job := range []*lb.Job{&socket, &watch, &poll, &later} {
		load.End(now, job)
	}
	want("at the end", 0, 0)
}
