package sim

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
)

// Row is one rule's results, by seed.
type Row struct {
	Rule    Rule
	Results []Result
	// Dials is for the first seed.
	Dials Dials
}

// Mean returns the mean of a figure over the seeds.
func (r *Row) Mean(figure func(*Result) float64) float64 {
	var total float64
	for i := range r.Results {
		total += figure(&r.Results[i])
	}
	return total / float64(len(r.Results))
}

// Latency returns the mean over the seeds of a latency quantile.
func (r *Row) Latency(quantile float64) time.Duration {
	return time.Duration(r.Mean(func(result *Result) float64 { return float64(result.Latency(quantile)) }))
}

// Compare runs each rule on the seeds from first on, using every processor.
func Compare(ctx context.Context, fleet Fleet, rules []Rule, first uint64, seeds int) ([]Row, error) {
	if err := fleet.Validate(); err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	rows := make([]Row, len(rules))
	for i, rule := range rules {
		row := &rows[i]
		row.Rule, row.Results = rule, make([]Result, seeds)
		group.Go(func() (err error) {
			row.Dials, err = CountDials(ctx, fleet, rule, first)
			return err
		})
		for n := range seeds {
			group.Go(func() (err error) {
				err = ctx.Err()
				if err == nil {
					row.Results[n], err = Run(ctx, fleet, rule, first+uint64(n))
				}
				return err
			})
		}
	}
	return rows, group.Wait()
}
