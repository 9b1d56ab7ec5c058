package simulate

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/ctl/sim"
)

const legend = "Latency is in ms, of the requests that succeeded. Busiest is that backend's requests over the mean.\n" +
	"Dials are the new connections when all backends are replaced, a twentieth at a time; when backends\n" +
	"grow by a tenth; and when callers do."

type report struct {
	fleet    sim.Fleet
	settings []string
	seeds    int
	// rows holds the default, then as many as compared says from --compare, then the baselines.
	rows     []sim.Row
	compared int
}

func (r *report) summary() string {
	policy, runs := "default policy", "1 seed"
	if len(r.settings) > 0 {
		policy = strings.Join(r.settings, ", ")
	}
	if r.seeds > 1 {
		runs = fmt.Sprintf("mean of %d seeds", r.seeds)
	}
	return fmt.Sprintf("%s; %d requests measured; %s", policy, r.rows[0].Results[0].Requests, runs)
}

func milliseconds(d time.Duration) string {
	switch ms := d.Seconds() * 1000; {
	case d == 0:
		return "-"
	case ms < 1:
		return fmt.Sprintf("%.2f", ms)
	case ms < 100:
		return fmt.Sprintf("%.1f", ms)
	default:
		return fmt.Sprintf("%.0f", ms)
	}
}

// cells returns the table, headings first.
func (r *report) cells() [][]string {
	headings := []string{"RULE", "P50", "P99", "P99.9", "BUSIEST", "CONNECTIONS", "HANDED BACK"}
	failures := r.fleet.Failing+r.fleet.Dead > 0
	if failures {
		headings = append(headings, "FAILED", "TO FAILING", "RETRIED")
	}
	table := [][]string{append(headings, "DIALS: ROLLOUT", "+BACKENDS", "+CALLERS")}
	for _, row := range r.rows {
		share := func(figure func(*sim.Result) float64) string { return fmt.Sprintf("%.1f%%", 100*row.Mean(figure)) }
		line := []string{
			row.Rule.Name, milliseconds(row.Latency(0.5)), milliseconds(row.Latency(0.99)), milliseconds(row.Latency(0.999)),
			fmt.Sprintf("%.2f", row.Mean((*sim.Result).Busiest)),
			fmt.Sprintf("%.0f", row.Mean(func(r *sim.Result) float64 { return float64(r.Connections) })),
			share(func(r *sim.Result) float64 { return r.HandedBack }),
		}
		if failures {
			line = append(line,
				share(func(r *sim.Result) float64 { return r.Failed }),
				share(func(r *sim.Result) float64 { return r.ToFailing }),
				share(func(r *sim.Result) float64 { return r.Retried }))
		}
		table = append(table, append(line,
			strconv.Itoa(row.Dials.Rollout), strconv.Itoa(row.Dials.MoreBackends), strconv.Itoa(row.Dials.MoreCallers)))
	}
	return table
}

func (r *report) writeTable(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Simulated: %s\n%s\n\n", &r.fleet, r.summary())
	for _, line := range r.cells() {
		fmt.Fprintln(table, strings.Join(line, "\t"))
	}
	fmt.Fprintf(table, "\n%s\n", legend)
	return table.Flush()
}
