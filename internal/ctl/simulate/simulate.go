// Package simulate is the `outrigger simulate` command.
package simulate

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/outrigger-mesh/outrigger/internal/ctl/sim"
)

const maxSeeds = 100

type options struct {
	fleet                  sim.Fleet
	set, compare, baseline []string
	seed                   uint64
	seeds, regret          int
	page                   string
}

// New returns the command.
func New() *cobra.Command {
	o := options{fleet: sim.Reference()}
	command := &cobra.Command{
		Use:   "simulate",
		Short: "Try a fleet size and a balancing policy on a virtual clock",
		Long: `Run the sidecar's balancing code on a simulated fleet, beside models of other balancers.

Requests arrive at random, take exponentially distributed work, and queue at each backend.
The same flags give the same figures. The other balancers' rows model their published rules;
they are not measurements of those programs.

Baselines:
` + describeBaselines(),
		Example: `  outrigger simulate --callers 50 --backends 30 --workers 4 --load 90%
  outrigger simulate --set window=20 --compare hand-back=off --baselines envoy,oracle
  outrigger simulate --slow 20 --html plots.html
  outrigger simulate --regret 100 --set slow-start=2m`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return o.run(command) },
	}
	flags, f := command.Flags(), &o.fleet
	flags.SortFlags = false
	flags.IntVar(&f.Callers, "callers", f.Callers, "replicas of the calling workload")
	flags.IntVar(&f.Backends, "backends", f.Backends, "backends of the Service")
	flags.IntVar(&f.Workers, "workers", f.Workers, "requests that a backend serves at once; more wait in its queue")
	flags.BoolVar(&f.NoQueue, "no-queue", false, "let backends serve any number at once; --workers only scales the load")
	flags.Var((*percent)(&f.Load), "load", "offered work, as a share of what the serving backends can do")
	flags.DurationVar(&f.ServiceTime, "service-time", f.ServiceTime, "mean work of a request")
	flags.DurationVar(&f.RoundTrip, "round-trip", f.RoundTrip, "network round trip")
	flags.IntVar(&f.Slow, "slow", 0, "backends that run at half speed")
	flags.IntVar(&f.Dead, "dead", 0, "backends that stay listed but refuse connections")
	flags.IntVar(&f.Failing, "failing", 0, "backends that answer every request with 503")
	flags.DurationVar(&f.FailAfter, "fail-after", f.FailAfter, "time that a failing backend takes to answer")
	flags.Float64Var(&f.BusyCaller, "busy-caller", f.BusyCaller, "make one caller send this many `times` as much as each other")
	flags.DurationVar(&f.Warmup, "warmup", f.Warmup, "simulated time before measuring")
	flags.DurationVar(&f.Duration, "duration", f.Duration, "simulated time that is measured")
	flags.StringArrayVar(&o.set, "set", nil, "a call-policy annotation, as `name=value`; may be repeated")
	flags.StringArrayVar(&o.compare, "compare", nil, "add a row with this one annotation changed, as `name=value`; may be repeated")
	flags.StringSliceVar(&o.baseline, "baselines", []string{"all"}, "the other balancers to run: `names`, all or none")
	flags.Uint64Var(&o.seed, "seed", 1, "first seed")
	flags.IntVar(&o.seeds, "seeds", 1, "runs of each rule; the table shows their mean")
	flags.StringVar(&o.page, "html", "", "also write a page of plots to this `file`")
	flags.IntVar(&o.regret, "regret", 0, "compare the policy with random choice in this many drawn `scenarios`, numbered from --seed")
	return command
}

func (o *options) run(command *cobra.Command) error {
	if o.seeds < 1 || o.seeds > maxSeeds {
		return fmt.Errorf("--seeds must be from 1 to %d", maxSeeds)
	}
	rules, err := o.rules()
	if err != nil {
		return err
	}
	if command.Flags().Changed("regret") {
		return o.searchRegret(command, rules[0])
	}
	if o.page != "" {
		// Better to say so now than after minutes of simulation.
		if _, err := os.Stat(filepath.Dir(o.page)); err != nil {
			return fmt.Errorf("--html: %w", err)
		}
	}
	rows, err := sim.Compare(command.Context(), o.fleet, rules, o.seed, o.seeds)
	if err != nil {
		return err
	}
	r := report{fleet: o.fleet, settings: o.set, seeds: o.seeds, rows: rows, compared: len(o.compare)}
	if err := r.writeTable(command.OutOrStdout()); err != nil || o.page == "" {
		return err
	}
	var page bytes.Buffer
	if err := r.writePage(&page); err != nil {
		return err
	}
	return os.WriteFile(o.page, page.Bytes(), 0o666)
}

// percent is a share that is typed as 80% or 80.
type percent float64

func (p *percent) Type() string   { return "percent" }
func (p *percent) String() string { return fmt.Sprintf("%.4g%%", float64(*p)*100) }

func (p *percent) Set(text string) error {
	digits, marked := strings.CutSuffix(strings.TrimSpace(text), "%")
	value, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if err != nil {
		return errors.New("want a percentage, as in 80%")
	}
	if !marked && value > 0 && value <= 2 {
		return fmt.Errorf("write %g%% or %.4g%%, whichever is meant", value, value*100)
	}
	*p = percent(value / 100)
	return nil
}
