package main

import (
	"slices"
	"strings"
	"testing"
	"time"
)

const wrkOutput = `Running 1s test @ http://127.0.0.1:7001/
  1 threads and 64 connections
  48210 requests in 1.00s, 5.93MB read
Requests/sec:  48204.12
Transfer/sec:      5.93MB
`

const h2loadOutput = `finished in 1.00s, 1000.00 req/s, 90.00KB/s
requests: 1000 total, 1064 started, 1000 done, 1000 succeeded, 0 failed, 0 errored, 0 timeout
status codes: 1000 2xx, 0 3xx, 0 4xx, 0 5xx
traffic: 90.00KB (92160) total, 4.00KB (4096) headers (space savings 90.00%), 13.67KB (14000) data
`

func TestATurnCountsOnlyIfEveryReplyWasGood(t *testing.T) {
	if s, err := parseWrk(wrkOutput); err != nil || s.requests != 48210 || s.rate != 48204.12 {
		t.Errorf("wrk: got %+v, %v", s, err)
	}
	for _, bad := range []string{"", wrkOutput + "  Non-2xx or 3xx responses: 1\n", wrkOutput + "  Socket errors: connect 0, read 1, write 0, timeout 0\n"} {
		if _, err := parseWrk(bad); err == nil {
			t.Errorf("accepted %q", bad)
		}
	}

	if s, err := parseH2load(h2loadOutput, 14); err != nil || s.requests != 1000 || s.rate != 1000 {
		t.Errorf("h2load: got %+v, %v", s, err)
	}
	for good, bad := range map[string]string{" 0 failed": " 1 failed", "1000 2xx": "999 2xx", "(14000)": "(13986)", "1000.00 req": "0.00 req"} {
		if _, err := parseH2load(strings.Replace(h2loadOutput, good, bad, 1), 14); err == nil {
			t.Errorf("accepted a run with %q", bad)
		}
	}
}

func TestTheRatioIsOfMediansAndToTheBestPeer(t *testing.T) {
	turns := func(c contender, values ...int) row {
		r := row{contender: c}
		for _, v := range values {
			r.samples = append(r.samples, sample{requests: 1, rate: float64(v), cpu: time.Duration(v) * time.Microsecond, latencies: []time.Duration{time.Duration(v) * time.Microsecond}})
		}
		return r
	}
	r := results{rows: []row{turns(noProxy, 10, 10, 10), turns(outriggerPair, 900, 30, 20), turns(nginxPair, 60, 60, 60), turns(haproxyPair, 20, 20, 1)}}
	for _, c := range []struct {
		target target
		want   []string
	}{
		{target{cpuPerRequest, 1.5}, []string{"30.0", "20.0 (HAProxy)", "1.50×", "at most 1.5×: met"}},
		{target{addedP50, 1.2}, []string{"20.0", "10.0 (HAProxy)", "2.00×", "at most 1.2×: missed"}},
		{target{requestRate, 0.8}, []string{"30.0", "60.0 (nginx)", "0.50×", "at least 0.8×: missed"}},
	} {
		if got := r.judge(c.target)[2:]; !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.target.figure.title, got, c.want)
		}
	}
}

func TestTheRatioToTheReleaseIsTakenWithinEachRound(t *testing.T) {
	turns := func(c contender, micros ...int) row {
		r := row{contender: c}
		for _, cpu := range micros {
			r.samples = append(r.samples, sample{requests: 1, cpu: time.Duration(cpu) * time.Microsecond})
		}
		return r
	}
	r := results{rows: []row{turns(outriggerPair, 11, 40, 30), turns(haproxyPair, 1, 1, 1), turns(outriggerPair.asReleased(), 10, 40, 20)}}
	if got, want := r.againstRelease(cpuPerRequest)[2:], []string{"30.0", "20.0", "1.100× (1.000 to 1.500)"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if rival, _, _ := r.best(peer, requestRate); rival != "HAProxy" {
		t.Errorf("the best peer is %s", rival)
	}
}

func TestPiecesOfATurnPoolTheirRequests(t *testing.T) {
	fast := sample{requests: 3, rate: 3, cpu: 1, latencies: []time.Duration{1, 2, 9}}
	slow := sample{requests: 1, rate: 1, cpu: 2, latencies: []time.Duration{5}}
	if sum := fast.add(slow); sum.requests != 4 || sum.rate != 2 || sum.cpu != 3 || sum.percentile(50) != 5 || sum.percentile(99) != 9 {
		t.Errorf("got %+v", sum)
	}
}
