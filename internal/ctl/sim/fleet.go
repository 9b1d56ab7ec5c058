// Package sim is a seeded discrete-event model of callers and backends. It runs package lb on a virtual
// clock, beside models of other balancers' published rules.
//
// Requests arrive at random (Poisson), take exponentially distributed work, and wait in one first-in,
// first-out queue at each backend. The network has one fixed round trip, and connections cost nothing.
package sim

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// Bounds that keep a run within a workstation's memory and an operator's patience.
const (
	maxPairs    = 2_000_000
	maxRequests = 200_000_000
	maxBacklog  = 2_000_000
	maxLoad     = 2
	maxTime     = 24 * time.Hour
)

// Fleet describes callers of one workload, the backends of one Service, and the traffic between them.
type Fleet struct {
	Callers, Backends int
	// Workers is how many requests a backend serves at once at full speed.
	Workers int
	// NoQueue lets a backend serve any number at once. Workers then only sets the scale of Load.
	NoQueue bool
	// Load is the offered work as a share of what the backends that serve can do.
	Load float64
	// ServiceTime is the mean work of a request.
	ServiceTime time.Duration
	RoundTrip   time.Duration

	// Slow backends run at half speed. Dead ones stay listed but refuse connections. Failing ones
	// answer with an error after FailAfter.
	Slow, Dead, Failing int
	FailAfter           time.Duration
	// BusyCaller is how many times as much as each of the others the first caller sends.
	BusyCaller float64

	// Requests that start during Warmup are not measured; those during the Duration after it are.
	Warmup, Duration time.Duration
}

// Reference returns the fleet that the documentation's figures are for.
func Reference() Fleet {
	return Fleet{
		Callers: 400, Backends: 200, Workers: 1, Load: 0.8,
		ServiceTime: 20 * time.Millisecond, RoundTrip: 400 * time.Microsecond,
		FailAfter: 2 * time.Millisecond, BusyCaller: 1,
		Warmup: 20 * time.Second, Duration: 20 * time.Second,
	}
}

// Validate says what is wrong with a fleet, if anything.
func (f *Fleet) Validate() error {
	switch {
	case f.Callers < 1 || f.Backends < 1 || f.Workers < 1:
		return errors.New("callers, backends and workers must each be at least 1")
	case f.Callers > maxPairs/f.Backends:
		return fmt.Errorf("callers × backends must be at most %d; scale both down together", maxPairs)
	case !(f.Load > 0 && f.Load <= maxLoad):
		return fmt.Errorf("load must be above 0%% and at most %d%%", maxLoad*100)
	case f.ServiceTime <= 0 || f.Duration <= 0:
		return errors.New("service time and duration must be above zero")
	case min(f.RoundTrip, f.Warmup, f.FailAfter) < 0:
		return errors.New("round trip, warm-up and time to fail cannot be negative")
	case max(f.ServiceTime, f.RoundTrip, f.FailAfter, f.Warmup, f.Duration) > maxTime:
		return fmt.Errorf("no time can be above %v", maxTime)
	case min(f.Slow, f.Dead, f.Failing) < 0 || max(f.Slow, f.Dead, f.Failing) > f.Backends || f.Slow+f.Dead+f.Failing > f.Backends:
		return fmt.Errorf("slow, dead and failing backends must number from 0 to %d together", f.Backends)
	case !(f.BusyCaller >= 1) || math.IsInf(f.BusyCaller, 0):
		return errors.New("the busy caller's factor must be at least 1")
	}
	switch requests := f.Rate() * (f.Warmup + f.Duration).Seconds(); {
	case requests > maxRequests:
		return fmt.Errorf("that is %.0f million requests a run, and the most is %d million; shorten the duration", requests/1e6, maxRequests/1_000_000)
	case f.Rate()*f.Duration.Seconds() < 100:
		return errors.New("that is under 100 measured requests; lengthen the duration")
	}
	return nil
}

// Rate returns the requests per second of all callers together.
func (f *Fleet) Rate() float64 {
	speed := float64(f.Backends-f.Dead-f.Failing) - float64(f.Slow)/2
	if speed == 0 {
		speed = float64(f.Backends)
	}
	return f.Load * speed * float64(f.Workers) / f.ServiceTime.Seconds()
}

// String describes the fleet in one line.
func (f *Fleet) String() string {
	workers := fmt.Sprintf("%d workers each", f.Workers)
	switch {
	case f.NoQueue:
		workers = "no queues"
	case f.Workers == 1:
		workers = "1 worker each"
	}
	text := fmt.Sprintf("%d callers, %d backends (%s", f.Callers, f.Backends, workers)
	for i, n := range []int{f.Slow, f.Dead, f.Failing} {
		if n > 0 {
			text += fmt.Sprintf(", %d %s", n, []string{"at half speed", "dead", "failing"}[i])
		}
	}
	text += fmt.Sprintf("), %.4g%% load, %v a request", f.Load*100, f.ServiceTime)
	if f.BusyCaller > 1 {
		text += fmt.Sprintf(", one caller %g times as busy", f.BusyCaller)
	}
	return text
}
