package simulate

import (
	"cmp"
	"fmt"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/outrigger-mesh/outrigger/internal/ctl/sim"
)

const (
	maxScenarios = 100_000
	// worstShown is the number of scenarios that are listed, besides any others that are out of bounds.
	worstShown = 5
)

// searchRegret compares a rule with random choice in drawn scenarios. It fails if the rule is clearly worse in any.
func (o *options) searchRegret(command *cobra.Command, rule sim.Rule) error {
	if o.regret < 1 || o.regret > maxScenarios {
		return fmt.Errorf("--regret must be from 1 to %d", maxScenarios)
	}
	var unused string
	command.LocalNonPersistentFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && !slices.Contains([]string{"regret", "seed", "set"}, flag.Name) {
			unused = flag.Name
		}
	})
	if unused != "" {
		return fmt.Errorf("--regret draws its own fleets, so --%s has no effect; only --set and --seed go with it", unused)
	}
	regrets, err := sim.SearchRegret(command.Context(), rule, o.seed, o.regret)
	if err != nil {
		return err
	}
	slices.SortStableFunc(regrets, func(x, y sim.Regret) int { return cmp.Compare(y.Severity(), x.Severity()) })

	table := tabwriter.NewWriter(command.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Simulated: %d scenarios from number %d, beside random choice on the same arrivals. The worst:\n\n", o.regret, o.seed)
	fmt.Fprintln(table, "NUMBER\tGOODPUT\tP99\tBOUNDS\tSCENARIO")
	var outOfBounds, slowerForMore int
	for i, r := range regrets {
		verdict := "within"
		if r.OutOfBounds() {
			verdict = "beyond"
			outOfBounds++
		}
		if r.SuccessTailRise.Mean > sim.MostTailRise && r.TailRise.Mean <= sim.MostTailRise {
			slowerForMore++
		}
		if i < worstShown || r.OutOfBounds() {
			fmt.Fprintf(table, "%d\t%+.1f%% ± %.1f\t%+.1f%% ± %.1f\t%s\t%s\n", r.Number,
				-100*r.GoodputLoss.Mean, 100*r.GoodputLoss.Error, 100*r.TailRise.Mean, 100*r.TailRise.Error, verdict, &r.Scenario)
		}
	}
	fmt.Fprintf(table, "\nFigures are changes from random choice, with their standard errors. The bounds are -%g%% and +%g%%.\n",
		100*sim.MostGoodputLoss, 100*sim.MostTailRise)
	fmt.Fprintf(table, "Requests that only random choice failed count in its p99 as timeouts. Without them, p99 would be\n"+
		"over the bound in %d more scenarios.\n", slowerForMore)
	if err := table.Flush(); err != nil {
		return err
	}
	if outOfBounds > 0 {
		return fmt.Errorf("in %d of %d scenarios the policy is beyond the bounds by more than chance explains", outOfBounds, o.regret)
	}
	return nil
}
