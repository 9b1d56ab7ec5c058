package meshmap

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

// Build makes the map of a namespace, or of all if that is empty, from a report on each of its pods.
func Build(namespace string, now time.Time, reports []*Report) Map {
	s := newSurvey(slices.SortedFunc(slices.Values(reports), func(a, b *Report) int { return cmp.Compare(a.Name, b.Name) }))
	m := Map{
		Time: now, Namespace: namespace, Silent: []Silence{},
		Origins: s.origins(), Edges: s.edges(), Findings: s.findings(), Workloads: s.workloads(),
	}
	for _, r := range s.reports {
		if r.Meshed {
			m.Asked++
		}
		if r.Err != nil {
			m.Silent = append(m.Silent, Silence{r.Name, r.Err.Error()})
		} else if r.Answer != nil && r.Answer.older != nil {
			m.Older++
		}
	}
	return m
}

// distinct returns, in order, the texts that are not empty.
func distinct[T any](items []T, text func(T) string) []string {
	return slices.Sorted(maps.Keys(group(items, text)))
}

func (s *survey) edges() []Edge {
	edges := []Edge{}
	for ends, flows := range group(s.flows, func(f *flow) [2]string { return [2]string{f.from, f.to} }) {
		e := Edge{From: ends[0], To: ends[1], Figures: sum(flows).figures()}
		e.Destinations = distinct(flows, func(f *flow) string { return f.destination })
		e.SetAside = distinct(where(flows, isSetAside), backend)
		e.Background = !slices.ContainsFunc(flows, isAwaited)
		for _, f := range flows {
			e.MTLS = e.MTLS.and(f.mtls)
			if f.down != nil {
				e.Down = f.down.Cause
			}
		}
		edges = append(edges, e)
	}
	slices.SortFunc(edges, func(a, b Edge) int {
		return cmp.Or(
			cmp.Compare(b.lostShare(), a.lostShare()), cmp.Compare(b.AbandonedShare, a.AbandonedShare),
			cmp.Compare(len(b.SetAside), len(a.SetAside)), cmp.Compare(b.RetriedShare, a.RetriedShare),
			cmp.Compare(b.P99Seconds, a.P99Seconds), cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To))
	})
	return edges
}

func (e Edge) lostShare() float64 {
	if e.Down != "" {
		return 1
	}
	return e.FailedShare
}

func isAwaited(f *flow) bool { return !f.background }

func isSetAside(f *flow) bool { return f.setAside != "" }

func where[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// workloads returns those that are meshed or have an edge, by name.
func (s *survey) workloads() []Workload {
	meshed := distinct(where(s.reports, func(r *Report) bool { return r.Meshed }), func(r *Report) string { return r.Workload })
	names := slices.Concat(meshed, distinct(s.flows, source), distinct(s.flows, target))
	slices.Sort(names)
	into, all := group(s.flows, target), []Workload{}
	for _, name := range slices.Compact(names) {
		w := Workload{Name: name, Kind: Other}
		if slices.Contains(meshed, name) {
			w.Kind = Meshed
		} else if len(s.byWorkload[name]) > 0 {
			w.Kind = Unmeshed
		}
		var own tally
		byPod := group(into[name], backend)
		for _, r := range s.byWorkload[name] {
			inbound := r.inbound()
			own.merge(inbound)
			pod := PodFigures{Name: r.Name, Node: r.Node, Version: cmp.Or(r.Version, r.Revision), Sidecar: r.sidecarVersion(), Figures: callersViewOr(inbound, byPod[r.Name])}
			for _, f := range byPod[r.Name] {
				pod.SetAside = cmp.Or(pod.SetAside, f.setAside)
			}
			w.Pods = append(w.Pods, pod)
		}
		w.Figures = callersViewOr(&own, into[name])
		all = append(all, w)
	}
	return all
}

// callersViewOr prefers what the callers saw, which includes the calls that never arrived.
func callersViewOr(own *tally, flows []*flow) Figures {
	seen := sum(flows)
	if seen.attempts().count == 0 && seen.open == 0 {
		return own.figures()
	}
	figures := seen.figures()
	if figures.P99Seconds == 0 {
		timed := own.figures()
		figures.P50Seconds, figures.P99Seconds, figures.Rough = timed.P50Seconds, timed.P99Seconds, timed.Rough
	}
	return figures
}

// findingKey is equal for findings that say the same of different pods.
type findingKey struct {
	code                               api.Code
	subject, advice, message, workload string
}

func keyOf(f api.Finding, workload string) findingKey {
	key := findingKey{code: f.Code, subject: f.Subject, advice: f.Advice}
	switch f.Code {
	case api.BadAnnotation, api.ConfigProblem, api.RulesMissing, api.NotReady:
		key.message = f.Message // Other messages differ in their counts and times.
	}
	// These subjects mean something else in each workload.
	if strings.HasPrefix(f.Subject, "inbound ") || f.Code == api.WouldRefuse {
		key.workload = workload
	}
	return key
}

func (s *survey) findings() []Finding {
	merged, indexes := []Finding{}, map[findingKey]int{}
	for _, r := range s.reports {
		if r.Answer == nil {
			continue
		}
		for _, f := range r.Answer.Findings {
			key := keyOf(f, r.Workload)
			if _, seen := indexes[key]; !seen {
				indexes[key] = len(merged)
				merged = append(merged, Finding{Finding: f})
			}
			m := &merged[indexes[key]]
			if f.Severity == api.Error {
				m.Severity = api.Error
			}
			m.Pods, m.Workloads = appendNew(m.Pods, r.Name), appendNew(m.Workloads, r.Workload)
		}
	}
	slices.SortStableFunc(merged, func(a, b Finding) int {
		return cmp.Or(worstFirst(a.Severity, b.Severity), cmp.Compare(len(b.Pods), len(a.Pods)))
	})
	return merged
}

func appendNew(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

func worstFirst(a, b api.Severity) int {
	switch a {
	case b:
		return 0
	case api.Error:
		return -1
	}
	return 1
}
