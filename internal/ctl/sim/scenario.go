package sim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"
)

// workShape is how the work of requests varies about its mean.
type workShape uint8

const (
	exponentialWork workShape = iota
	constantWork
	// mixedWork makes heavyShare of the requests heavyCost times as costly as the others.
	mixedWork
)

const (
	heavyShare = 0.05
	heavyCost  = 20

	// pollTime is the mean time for which a long poll is held.
	pollTime = 20 * time.Second
	// A cold backend starts coldSlowdown times as slow as the others, and catches up over coldTime.
	coldSlowdown = 3
	coldTime     = 10 * time.Second
)

// fault is what is wrong with a flapping backend while it is down.
type fault uint8

const (
	answersErrors fault = iota
	refusesConnections
	hangs
)

// cancelling is what a server does about a request that has been given up.
type cancelling uint8

const (
	worksOn cancelling = iota
	// skipsQueued drops a request that is waiting, but finishes one that it has begun.
	skipsQueued
	stopsWork
)

// spells is a condition that holds for the last part of each period. With no length it never holds.
type spells struct{ period, length time.Duration }

func (s spells) holds(at time.Duration) bool {
	return s.length > 0 && at%s.period >= s.period-s.length
}

func (s spells) String() string { return fmt.Sprintf("%v in every %v", s.length, s.period) }

// Scenario is a fleet and the troubles that it meets. The zero value of each field turns its trouble off.
type Scenario struct {
	Fleet
	work workShape

	// timeout is when a request is given up: by the caller's sidecar if sidecarTimeout is set, or else
	// by the client.
	timeout        time.Duration
	sidecarTimeout bool
	onCancel       cancelling

	// During bursts, requests arrive burstFactor times as often.
	bursts      spells
	burstFactor float64
	// During badSpells, badShare of the requests are for a path that fails on every backend.
	badSpells spells
	badShare  float64

	// Idle streams and long polls occupy no worker. They all begin on half of the backends, as after a
	// scale-up. Streams stay open, and each poll is followed by another.
	streams, polls int

	// slowdown is how many times as long the fleet's slow backends take; zero means two.
	slowdown float64
	// flapping backends have flapFault during flaps.
	flapping  int
	flaps     spells
	flapFault fault

	// rollout is the time over which every backend is replaced, from the end of the warm-up. The new
	// ones start slow if cold is set.
	rollout time.Duration
	cold    bool
}

// A drawn scenario has about scenarioRequests requests, and lasts from shortestScenario to longestScenario.
const (
	scenarioRequests = 15_000
	shortestScenario = 45 * time.Second
	longestScenario  = 180 * time.Second
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// DrawScenario returns the scenario that has the given number.
func DrawScenario(number uint64) Scenario {
	random := rand.New(rand.NewPCG(number, scenarioStream))
	s := Scenario{Fleet: drawFleet(random), work: oneOf(random, exponentialWork, exponentialWork, constantWork, mixedWork)}
	s.timeout = s.ServiceTime * time.Duration(oneOf(random, 10, 30, 100))
	if s.work == mixedWork {
		s.timeout *= 5
	}
	s.sidecarTimeout, s.onCancel = oneOf(random, true, false), oneOf(random, worksOn, worksOn, skipsQueued, stopsWork)
	for range oneOf(random, 0, 1, 1, 1, 1, 2, 2, 2, 3) {
		s.addTrouble(random)
	}
	return s
}

func drawFleet(random *rand.Rand) Fleet {
	for {
		f := Reference()
		f.Backends = oneOf(random, 2, 2, 3, 4, 4, 6, 10, 20, 50)
		f.Callers = oneOf(random, 1, 1, 2, 5, 20, 100)
		f.Workers = oneOf(random, 1, 1, 4, 16)
		f.Load = oneOf(random, 0.2, 0.5, 0.7, 0.7, 0.85)
		f.ServiceTime = time.Millisecond * time.Duration(oneOf(random, 5, 20, 50, 100, 300))
		if f.Callers > 1 {
			f.BusyCaller = oneOf(random, 1.0, 1, 1, 10)
		}
		length := time.Duration(scenarioRequests/f.Rate()) * time.Second
		if length >= shortestScenario/2 {
			f.Warmup, f.Duration = 5*time.Second, max(shortestScenario, min(longestScenario, length))
			return f
		}
	}
}

func (s *Scenario) addTrouble(random *rand.Rand) {
	seconds := func(choices ...int) time.Duration { return time.Second * time.Duration(oneOf(random, choices...)) }
	some := max(1, int(float64(s.Backends)*oneOf(random, 0.1, 0.25, 0.5)))
	switch random.IntN(8) {
	case 0:
		s.badSpells = oneOf(random, spells{time.Second, time.Second}, spells{20 * time.Second, time.Second}, spells{30 * time.Second, 10 * time.Second})
		s.badShare = oneOf(random, 0.05, 0.3, 0.6, 0.9)
	case 1:
		s.streams = s.Backends * oneOf(random, 5, 50)
	case 2:
		s.polls = s.Backends * oneOf(random, 5, 50)
	case 3:
		s.bursts, s.burstFactor = spells{seconds(5, 15), time.Second / 2}, oneOf(random, 2.0, 4)
	case 4:
		s.bursts, s.burstFactor = spells{35 * time.Second, seconds(5, 15)}, oneOf(random, 1.1, 1.5, 2)/s.Load
	case 5:
		s.Slow, s.slowdown = min(some, s.Backends-s.flapping), oneOf(random, 2.0, 3, 10)
	case 6:
		s.flapping, s.flapFault = min(some, s.Backends-s.Slow), oneOf(random, answersErrors, answersErrors, refusesConnections, hangs)
		s.flaps.period = seconds(4, 15, 40)
		s.flaps.length = s.flaps.period / oneOf[time.Duration](random, 2, 4, 10)
	case 7:
		s.rollout, s.cold = seconds(10, 30), oneOf(random, true, false)
	}
}

// drawWork returns the work of one request.
func (s *Scenario) drawWork(random *rand.Rand) time.Duration {
	scale := 1.0
	switch s.work {
	case exponentialWork:
		scale = random.ExpFloat64()
	case mixedWork:
		scale = random.ExpFloat64() / (1 + heavyShare*(heavyCost-1))
		if random.Float64() < heavyShare {
			scale *= heavyCost
		}
	case constantWork:
	}
	return time.Duration(scale * float64(s.ServiceTime))
}

// String describes the scenario in one line.
func (s *Scenario) String() string {
	fleet := s.Fleet
	fleet.Slow = 0
	parts := []string{fleet.String() + []string{"", " (constant)", " (mixed costs)"}[s.work]}
	add := func(applies bool, format string, args ...any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	add(s.sidecarTimeout, "timeout: %v", s.timeout)
	add(!s.sidecarTimeout && s.timeout > 0, "clients give up after %v", s.timeout)
	add(s.onCancel == skipsQueued, "servers skip cancelled requests")
	add(s.onCancel == stopsWork, "servers stop cancelled work")
	add(s.bursts.length > 0, "%.0f%% load for %v", math.Round(100*s.Load*s.burstFactor), s.bursts)
	add(s.badShare > 0, "%.0f%% bad requests for %v", 100*s.badShare, s.badSpells)
	add(s.streams > 0, "%d idle streams", s.streams)
	add(s.polls > 0, "%d long polls", s.polls)
	add(s.Slow > 0, "%d backends %g times as slow", s.Slow, s.slowdown)
	add(s.flapping > 0, "%d backends %s for %v", s.flapping, []string{"fail", "refuse connections", "hang"}[s.flapFault], s.flaps)
	add(s.rollout > 0 && !s.cold, "a rollout over %v", s.rollout)
	add(s.rollout > 0 && s.cold, "a rollout over %v to cold backends", s.rollout)
	return strings.Join(parts, "; ")
}
