package inspect

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/ctl/figure"
	"github.com/outrigger-mesh/outrigger/internal/ctl/meshmap"
	"github.com/outrigger-mesh/outrigger/internal/kube"
)

// shownOrigins is how many origins map prints. The JSON has them all.
const shownOrigins = 5

// scope holds the flags that say which sidecars are on a map.
type scope struct {
	place
	allNamespaces bool
	timeout       time.Duration
}

func (s *scope) attach(cmd *cobra.Command) {
	s.place.attach(cmd)
	cmd.Flags().BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "cover every namespace")
	cmd.Flags().DurationVar(&s.timeout, "timeout", DefaultFleetTimeout, "how long each sidecar has to answer")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) > 0:
			return fmt.Errorf("%q is one argument too many; name a namespace with -n", args[0])
		case s.timeout <= 0:
			return errors.New("--timeout must be more than zero")
		}
		return nil
	}
}

// connect returns a Fleet with at least one sidecar, which the caller must close.
func (s *scope) connect(ctx context.Context) (*Fleet, error) {
	cluster, err := kube.Connect(s.kubeconfig, s.kubeContext)
	if err != nil {
		return nil, err
	}
	namespace := cmp.Or(s.namespace, cluster.Namespace)
	if s.allNamespaces {
		namespace = ""
	}
	fleet := NewFleet(clusterSource{cluster, namespace}, namespace, s.timeout)
	_, sidecars, err := fleet.list(ctx)
	switch {
	case err != nil:
		return nil, err
	case len(sidecars) > 0:
		return fleet, nil
	case s.allNamespaces:
		return nil, errors.New("no running pod has a sidecar; `outrigger check` says why")
	}
	return nil, fmt.Errorf("no running pod in namespace %s has a sidecar; name another with -n, or all with -A", namespace)
}

// Map returns the map command.
func Map() *cobra.Command {
	var s scope
	var output format
	cmd := &cobra.Command{
		Use:   "map",
		Short: "Show which workloads call which, how those calls go, and where failures begin",
		Long: `Map asks every sidecar in a namespace about its last half minute. It prints where failures probably
begin, then each edge between two workloads, the worst first, and then the sidecars' findings.

It exits with status 1 only if no sidecar answered.`,
		Example: "  outrigger map -n shop\n  outrigger map -A -o json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			fleet, err := s.connect(cmd.Context())
			if err != nil {
				return err
			}
			defer fleet.Close()
			m, err := fleet.Map(cmd.Context())
			if err != nil {
				return err
			}
			if len(m.Silent) == m.Asked {
				return fmt.Errorf("none of the sidecars answered; %s: %s", m.Silent[0].Pod, plain(m.Silent[0].Error))
			}
			if output == jsonFormat {
				encoded, err := json.MarshalIndent(m, "", "  ")
				if err != nil {
					return err
				}
				return printJSON(cmd.OutOrStdout(), append(encoded, '\n'))
			}
			var p printer
			p.origins(m.Origins)
			p.silent(m)
			p.edges(m)
			p.mergedFindings(m.Findings)
			return p.print(cmd.OutOrStdout())
		},
	}
	s.attach(cmd)
	output.attach(cmd)
	return cmd
}

func (s *printer) origins(origins []meshmap.Origin) {
	if len(origins) == 0 {
		s.line("No edge fails 1% of its calls, and no pod stands out.")
	}
	for i, o := range origins[:min(len(origins), shownOrigins)] {
		heading := "Also"
		if i == 0 {
			heading = "Likely origin"
		}
		s.gap()
		s.line(heading + ": " + o.Summary)
		for _, evidence := range o.Evidence {
			s.line("  " + evidence)
		}
		if len(o.Path) > 2 {
			s.line("  The failures travel up " + strings.Join(o.Path, " -> ") + ".")
		}
		if o.Next != "" {
			s.line("  Next: " + o.Next)
		}
	}
	if more := len(origins) - shownOrigins; more > 0 {
		s.gap()
		s.line(fmt.Sprintf("And %d more, which -o json lists.", more))
	}
}

func (s *printer) silent(m meshmap.Map) {
	if len(m.Silent) == 0 {
		return
	}
	s.gap()
	s.line(fmt.Sprintf("%d of %d sidecars did not answer, so calls by their pods may be missing:", len(m.Silent), m.Asked))
	byError := map[string][]string{}
	for _, silence := range m.Silent {
		byError[silence.Error] = append(byError[silence.Error], silence.Pod)
	}
	for _, message := range slices.Sorted(maps.Keys(byError)) {
		s.line("  " + strings.Join(byError[message], ", ") + ": " + message)
	}
}

func (s *printer) edges(m meshmap.Map) {
	s.gap()
	if len(m.Edges) == 0 {
		s.line("No calls in the last half minute.")
		return
	}
	short := func(name string) string { return strings.TrimPrefix(name, m.Namespace+"/") }
	s.row("FROM", "TO", "PER SECOND", "FAILED", "P50", "P99", "MTLS", "NOTES")
	for _, e := range m.Edges {
		rate, failed, rough := figure.None, figure.None, ""
		if e.PerSecond > 0 {
			rate, failed = figure.Rate(e.PerSecond), figure.Percent(e.FailedShare)
		}
		if e.Rough {
			rough = "~"
		}
		s.row(short(e.From), short(e.To), rate, failed, rough+figure.Latency(e.P50Seconds), rough+figure.Latency(e.P99Seconds),
			cmp.Or(string(e.MTLS), figure.None), edgeNotes(e))
	}
	if m.Older > 0 {
		s.line(fmt.Sprintf("~ marks the highest of coarse percentiles, which are all that an older sidecar gives (%s).", figure.Count(m.Older, "pod")))
	}
}

func edgeNotes(e meshmap.Edge) string {
	var notes []string
	if e.Down != "" {
		notes = append(notes, "down: "+string(e.Down))
	}
	for _, f := range e.Failures {
		if len(e.Failures) > 1 {
			notes = append(notes, fmt.Sprintf("%s (%s)", f.Cause, figure.Percent(f.Share)))
		} else if f.Cause != e.Down {
			notes = append(notes, string(f.Cause))
		}
	}
	if e.AbandonedShare > 0 {
		notes = append(notes, figure.Percent(e.AbandonedShare)+" abandoned")
	}
	if e.Background {
		notes = append(notes, "in the background")
	}
	if e.RetriedShare > 0 {
		notes = append(notes, figure.Percent(e.RetriedShare)+" retried")
	}
	if len(e.SetAside) > 0 {
		notes = append(notes, figure.Count(len(e.SetAside), "backend")+" set aside")
	}
	if e.PerSecond == 0 && e.Open > 0 {
		notes = append(notes, fmt.Sprint(e.Open, " open"))
	}
	if len(e.Destinations) == 0 {
		notes = append(notes, "as the receiver saw it")
	}
	return cmp.Or(strings.Join(notes, ", "), figure.None)
}

func (s *printer) mergedFindings(merged []meshmap.Finding) {
	if len(merged) == 0 {
		return
	}
	findings, advised := make([]api.Finding, len(merged)), map[string]bool{}
	for i, f := range merged {
		where := "in " + f.Pods[0]
		if len(f.Pods) > 1 {
			where = fmt.Sprintf("in %d pods of %s, such as %s", len(f.Pods), figure.List(f.Workloads), f.Pods[0])
		}
		findings[i] = f.Finding
		findings[i].Subject = strings.TrimSpace(f.Subject + " (" + where + ")")
		if advised[f.Advice] {
			findings[i].Advice = ""
		}
		advised[f.Advice] = true
	}
	s.findings(findings)
}
