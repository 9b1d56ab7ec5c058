package inspect

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/ctl/figure"
)

// Tap returns the tap command.
func Tap() *cobra.Command {
	// A tap of one pod among several would miss most requests, and nothing would show that.
	t := target{allPods: true}
	// Each of these flags is the parameter of /tap with the same name.
	filters := pflag.NewFlagSet("filters", pflag.ContinueOnError)
	filters.String("direction", "", "only `inbound` or outbound requests")
	filters.String("destination", "", "only calls to this address, or to a destination whose name contains `TEXT`")
	filters.String("backend", "", "only calls that tried this address, or a pod whose name contains `TEXT`")
	filters.String("method", "", "only requests with this `METHOD`")
	filters.String("path", "", "only paths that start with `PREFIX`")
	filters.String("status", "", "only replies with this `STATUS`, such as 503 or 5xx")
	filters.Bool("errors", false, "only calls that failed")
	filters.Duration("slower-than", 0, "only calls that took at least this long")
	filters.Bool("headers", false, "show request headers, with credentials redacted")
	filters.String("query", "", "show the values of the query parameters with these `NAMES`, such as page,sort")
	limit := filters.Int("limit", 0, "stop after `N` requests")

	cmd := &cobra.Command{
		Use:     "tap TARGET",
		Short:   "Print the requests of a pod, or of a workload's pods, as they finish",
		Example: "  outrigger tap -n shop deploy/web --errors\n  outrigger tap --admin localhost:15000 --path /api --slower-than 250ms -o json",
		RunE: func(cmd *cobra.Command, args []string) error {
			sidecars, _, err := t.connect(cmd.Context(), args, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			defer sidecars.close()
			if len(sidecars) > maxTappedPods {
				return fmt.Errorf("that is %d pods, and at most %d are tapped at once; narrow it with -l, or give --all-pods=false", len(sidecars), maxTappedPods)
			}
			query := url.Values{}
			filters.VisitAll(func(flag *pflag.Flag) {
				if flag.Changed {
					query.Set(flag.Name, flag.Value.String())
				}
			})
			return unlessInterrupted(cmd.Context(), t.printTaps(cmd, sidecars, query, *limit))
		},
	}
	t.attach(cmd, 0, 0)
	cmd.Flags().AddFlagSet(filters)
	completeFlag(cmd, "direction", "inbound", "outbound")
	return cmd
}

// record prints one. pod is empty unless several pods are tapped.
func (s *printer) record(r api.Record, pod string) {
	if r.Skipped > 0 {
		s.line(fmt.Sprintf("(%d skipped to keep up; filters narrow the stream)", r.Skipped))
	}
	direction, peer := "out", "to "+r.Dialed.String()
	if r.Direction == "inbound" {
		direction, peer = "in", "from "+cmp.Or(r.ClientID, r.Client.Addr().String())
	} else if n := len(r.Attempts); n > 0 && r.Attempts[n-1].Address.IsValid() {
		peer = "to " + attemptTarget(r.Attempts[n-1])
	}
	call := strings.TrimSpace(r.Method + " " + r.Path)
	when := strings.TrimSpace(r.Time.Local().Format("15:04:05.000") + "  " + pod)
	s.line(fmt.Sprintf("%s  %-3s  %-3s  %6s  %s  %s  %s", when, direction,
		cmp.Or(r.GRPCStatus, statusText(r.Status)), figure.Latency(r.Seconds), r.Destination, cmp.Or(call, r.Protocol), peer))
	if routing := routingText(r); routing != "" {
		s.line("    " + routing)
	}
	for i, a := range r.Attempts[:max(len(r.Attempts)-1, 0)] {
		// Inbound and passed-through attempts have no backend of their own.
		a.Address = cmp.Or(a.Address, r.Dialed)
		result := cmp.Or(a.Error, statusText(a.Status))
		if a.HandedBack {
			result = "handed back, " + result
		}
		if a.Lost && a.Error == failure.ClientGone.String() {
			result = "cancelled"
		}
		s.line(fmt.Sprintf("    %s to %s: %s after %s", attemptName(i, a), attemptTarget(a), result, figure.Latency(a.Seconds)))
	}
	if n := len(r.Attempts); n > 0 && r.Attempts[n-1].Hedge {
		last := r.Attempts[n-1]
		s.line(fmt.Sprintf("    hedge to %s: %s after %s", attemptTarget(last), cmp.Or(last.Error, statusText(last.Status)), figure.Latency(last.Seconds)))
	}
	if r.Error != "" {
		s.line("    " + strings.TrimSpace(fmt.Sprintf("outrigger-error: %s (%s) %s", r.Error, r.Side, r.Detail)))
	}
	for _, header := range r.Headers {
		s.line("    " + header.Name + ": " + header.Value)
	}
}

// routingText says what chose a request's backend. It is empty if that is simply the Service that was dialled.
func routingText(r api.Record) string {
	var parts []string
	if r.Route != "" {
		parts = append(parts, "rule "+r.Rule+" of "+r.Route)
	}
	switch {
	case r.MirrorOf != "":
		parts = append(parts, "a copy of a call to "+r.MirrorOf)
	case r.Backend != "" && r.Route == "":
		parts = append(parts, "fallback "+r.Backend)
	case r.Backend != "":
		parts = append(parts, "backend "+r.Backend)
	}
	return strings.Join(parts, ", ")
}

func attemptName(index int, a api.Attempt) string {
	if a.Hedge {
		return "hedge"
	}
	return fmt.Sprint("attempt ", index+1)
}

func statusText(status int) string {
	if status == 0 {
		return none
	}
	return strconv.Itoa(status)
}

func attemptTarget(a api.Attempt) string {
	if a.Node == "" {
		return cmp.Or(a.Pod, a.Address.String())
	}
	return cmp.Or(a.Pod, a.Address.String()) + " on " + a.Node
}
