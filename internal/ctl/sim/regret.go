package sim

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
)

// The most by which a rule may be worse than random choice.
const (
	MostGoodputLoss = 0.02
	MostTailRise    = 0.10
)

const (
	// Each scenario is run with firstSeeds seeds, and with allSeeds if the rule then seems to be worse
	// than random choice by half of a bound.
	firstSeeds = 2
	allSeeds   = 16
	// chanceErrors is the number of standard errors that chance is taken to explain.
	chanceErrors = 3
)

// Estimate is a mean over seeds, with its standard error.
type Estimate struct{ Mean, Error float64 }

func estimate(samples []float64) Estimate {
	var sum, squares float64
	for _, x := range samples {
		sum += x
	}
	n := float64(len(samples))
	for _, x := range samples {
		squares += (x - sum/n) * (x - sum/n)
	}
	return Estimate{sum / n, math.Sqrt(squares / (n - 1) / n)}
}

// Regret is how much worse a rule does than random choice, in one scenario and on the same arrivals.
type Regret struct {
	Number   uint64
	Scenario Scenario
	// GoodputLoss is the share by which fewer requests succeed in time, and TailRise the share by which
	// p99 is higher. Both are negative where the rule is better.
	GoodputLoss, TailRise Estimate
	// SuccessTailRise is TailRise with every failed request left out, however many more of them one rule had.
	SuccessTailRise Estimate
}

// Severity is the larger of the two figures, as a multiple of its bound.
func (r *Regret) Severity() float64 {
	return max(r.GoodputLoss.Mean/MostGoodputLoss, r.TailRise.Mean/MostTailRise)
}

// OutOfBounds reports whether a figure is above its bound by more than chance explains.
func (r *Regret) OutOfBounds() bool {
	return r.GoodputLoss.Mean-chanceErrors*r.GoodputLoss.Error > MostGoodputLoss ||
		r.TailRise.Mean-chanceErrors*r.TailRise.Error > MostTailRise
}

// SearchRegret compares a rule with random choice in the scenarios numbered from first on, using every processor.
func SearchRegret(ctx context.Context, rule Rule, first uint64, count int) ([]Regret, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	regrets := make([]Regret, count)
	for i := range regrets {
		group.Go(func() (err error) {
			number := first + uint64(i)
			regrets[i], err = measureRegret(ctx, DrawScenario(number), rule, number)
			return err
		})
	}
	return regrets, group.Wait()
}

func measureRegret(ctx context.Context, scenario Scenario, rule Rule, number uint64) (Regret, error) {
	regret := Regret{Number: number, Scenario: scenario}
	var served, servedAtRandom, rises, successRises []float64
	for n := range uint64(allSeeds) {
		if err := ctx.Err(); err != nil {
			return Regret{}, err
		}
		seed := number*allSeeds + n
		ours, err := runScenario(ctx, scenario, rule, seed)
		if err != nil {
			return Regret{}, err
		}
		random, err := runScenario(ctx, scenario, randomChoice, seed)
		if err != nil {
			return Regret{}, err
		}
		served, servedAtRandom = append(served, float64(ours.succeeded())), append(servedAtRandom, float64(random.succeeded()))
		rises = append(rises, tailRise(&ours, &random, scenario.timeout))
		successRises = append(successRises, float64(ours.Latency(0.99))/float64(max(1, random.Latency(0.99)))-1)
		if n+1 < firstSeeds {
			continue
		}
		regret.GoodputLoss, regret.TailRise = shortfall(served, servedAtRandom), estimate(rises)
		regret.SuccessTailRise = estimate(successRises)
		if n+1 == firstSeeds && regret.Severity() < 0.5 {
			break
		}
	}
	return regret, nil
}

// shortfall estimates the share by which got is below want, from pairs of runs.
func shortfall(got, want []float64) Estimate {
	whole := max(1, estimate(want).Mean)
	shares := make([]float64, len(got))
	for i := range got {
		shares[i] = (want[i] - got[i]) / whole
	}
	return estimate(shares)
}

// tailRise compares a run's p99 with random choice's. If random choice failed requests that the run
// served, they count as having taken the whole timeout. Otherwise a rule would gain by failing the
// requests that it would have served slowly.
func tailRise(ours, random *Result, timeout time.Duration) float64 {
	rank := int(math.Ceil(0.99 * float64(max(ours.succeeded(), random.succeeded()))))
	return float64(cmp.Or(ours.Latency(0.99), timeout))/float64(cmp.Or(random.latencyAt(rank), timeout)) - 1
}

// randomChoice sends each attempt to any listed backend. A request whose connection is refused is sent
// again, which kube-proxy would not do, so this is the stronger peer.
var randomChoice = Rule{Name: "random", install: func(w *world) newChooser {
	return func(_ int, random *rand.Rand) chooser { return randomChooser{w, random} }
}}

type randomChooser struct {
	world  *world
	random *rand.Rand
}

func (c randomChooser) choose(*request) (int, bool) {
	return c.world.listed[c.random.IntN(len(c.world.listed))], true
}

func (randomChooser) learn(*request) bool { return false }
