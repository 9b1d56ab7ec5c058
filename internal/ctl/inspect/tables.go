package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/ctl/figure"
	"github.com/outrigger-mesh/outrigger/lb"
)

func (s *printer) findings(findings []api.Finding) {
	s.gap()
	if len(findings) == 0 {
		s.line("No problems found.")
	}
	for _, f := range findings {
		s.line(strings.TrimSpace(fmt.Sprintf("%s [%s] %s", strings.ToUpper(string(f.Severity)), f.Code, f.Subject)))
		s.line("  " + f.Message)
		if f.Advice != "" {
			s.line("  " + f.Advice)
		}
	}
}

var trafficHeadings = []string{"PER SECOND", "FAILED", "P50", "P99", "SIDECAR P99", "TOTAL"}

func trafficCells(t api.Traffic) []string {
	r, total := t.Recent, strconv.FormatUint(t.Requests, 10)
	if r.PerSecond == 0 {
		return []string{none, none, none, none, none, total}
	}
	return []string{figure.Short(r.PerSecond), figure.Percent(r.FailedShare), figure.Latency(r.P50Seconds), figure.Latency(r.P99Seconds), figure.Latency(r.SidecarP99Seconds), total}
}

// traffic lists destinations and the pod's own ports, the busiest first.
func (s *printer) traffic(status api.Status) {
	known := api.SumByName(slices.DeleteFunc(slices.Clone(status.Destinations), func(d api.Summary) bool { return d.Handling != "proxied" }))
	var outbound, inbound []api.Traffic
	for _, t := range status.Traffic {
		if t.Direction == "inbound" {
			inbound = append(inbound, t)
		} else {
			outbound = append(outbound, t)
		}
	}
	for _, d := range status.Destinations {
		if d.Handling == "proxied" && !slices.ContainsFunc(outbound, func(t api.Traffic) bool { return t.Destination == d.Name }) {
			outbound = append(outbound, api.Traffic{Destination: d.Name})
		}
	}
	busiest := func(a, b api.Traffic) int { return cmp.Compare(b.Recent.PerSecond, a.Recent.PerSecond) }

	s.gap()
	if len(outbound) == 0 {
		s.line("No outbound calls lately.")
	} else {
		s.row(slices.Concat([]string{"DESTINATION"}, trafficHeadings, []string{"USABLE", "WINDOW"})...)
	}
	for _, t := range slices.SortedStableFunc(slices.Values(outbound), busiest) {
		backends := []string{none, none}
		if d, ok := known[t.Destination]; ok {
			backends = []string{fmt.Sprintf("%d/%d", d.UsableCount, d.BackendCount), strconv.Itoa(d.WindowCount)}
		}
		s.row(slices.Concat([]string{t.Destination}, trafficCells(t), backends)...)
	}
	if len(inbound) > 0 {
		s.gap()
		s.row(append([]string{"INBOUND PORT"}, trafficHeadings...)...)
	}
	for _, t := range slices.SortedStableFunc(slices.Values(inbound), busiest) {
		s.row(append([]string{t.Destination}, trafficCells(t)...)...)
	}
}

// backends lists a destination's backends: all, or only those in the window or in trouble.
func (s *printer) backends(d api.Destination, now time.Time, all bool) {
	for _, c := range d.Clusters {
		if len(c.Backends) == 0 {
			continue
		}
		s.gap()
		if len(d.Clusters) > 1 {
			s.line("Cluster " + c.Name)
		}
		s.row("BACKEND", "ADDRESS", "NODE", "STATE", "SHARE", "IN FLIGHT", "LOAD", "COST", "LATENCY", "ATTEMPTS", "FAILED")
		unlisted := 0
		for _, b := range slices.SortedStableFunc(slices.Values(c.Backends), func(a, b api.Backend) int { return cmp.Compare(a.Name(), b.Name()) }) {
			if all || !isOutside(b) {
				s.backend(b, now)
			} else {
				unlisted++
			}
		}
		if unlisted > 0 {
			s.line(fmt.Sprintf("and %d outside this pod's window; --all lists them", unlisted))
		}
	}
}

func isOutside(b api.Backend) bool {
	return !b.InWindow && (b.State == string(lb.StateActive) || b.State == string(lb.StateSlowStart))
}

func (s *printer) backend(b api.Backend, now time.Time) {
	state, load, cost := b.State, none, none
	if b.EjectedUntil.After(now) {
		state += ", back in " + formatAge(b.EjectedUntil.Sub(now))
	} else if isOutside(b) {
		state = "outside"
	}
	if b.Requests > 0 && b.ReportedLoad >= 0 {
		load = strconv.Itoa(b.ReportedLoad)
	}
	if b.Cost > 0 {
		cost = fmt.Sprintf("%.2f", b.Cost)
	}
	s.row(cmp.Or(b.Pod, none), b.Address.String(), cmp.Or(b.Node, none), state, figure.Percent(b.Share), strconv.Itoa(b.InFlight), load, cost,
		figure.Latency(b.LatencySeconds), strconv.FormatUint(b.Requests, 10), strconv.FormatUint(b.Failures, 10))
}
