package meshmap

import (
	"cmp"
	"maps"
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

const (
	// noticeableShare is the part of an edge's calls that must fail for an origin to be sought.
	noticeableShare = 0.01
	// hiddenShare is the same for failures that retries hide, or that the other pods' calls dilute.
	hiddenShare = 0.05
	// hangingShare is the part of the calls that callers must give up for that alone to be an origin.
	hangingShare = 0.5
	// explainingPart is how much of a workload's failures those of its own calls must amount to, to be taken for their cause.
	explainingPart = 0.5
)

// trouble is one problem in the calls to one workload.
type trouble struct {
	problem  Problem
	workload string
	// flows is those of the edges that have the problem, and seen their sum.
	flows []*flow
	seen  *tally
	// visible is set if callers' applications notice.
	visible bool
	// background is set if no request waits for the calls. It is then neither visible nor a cause.
	background bool
	// suspect is the backends in which it gathers or, if inCallers is set, the calling pods. It may be nil.
	suspect   *suspect
	inCallers bool
	// cause is the trouble further down that probably brings this one about, and effects the reverse.
	cause   *trouble
	effects []*trouble
	// unproven is set if no count links it to its cause, so that it may be an origin of its own.
	unproven bool
}

// origins returns the troubles that no other explains.
func (s *survey) origins() []Origin {
	troubles := s.troubles()
	for _, t := range troubles {
		t.cause, t.unproven = t.findCause(troubles)
		if t.cause != nil {
			t.cause.effects = append(t.cause.effects, t)
		}
	}
	roots := where(troubles, func(t *trouble) bool { return t.isOrigin() })
	depths := s.depths()
	slices.SortStableFunc(roots, func(a, b *trouble) int {
		return cmp.Or(worstFirst(a.severity(), b.severity()), cmp.Compare(b.harm(), a.harm()), cmp.Compare(depths[b.workload], depths[a.workload]))
	})
	origins := []Origin{}
	for _, t := range roots {
		origins = append(origins, s.describe(t))
	}
	return s.withNodeFirst(origins)
}

// depths returns how many calls away from a first caller each workload is, at the least.
func (s *survey) depths() map[string]int {
	depths, from, into := map[string]int{}, group(s.flows, source), group(s.flows, target)
	queue := where(distinct(s.flows, source), func(name string) bool { return len(into[name]) == 0 })
	for ; len(queue) > 0; queue = queue[1:] {
		for _, f := range from[queue[0]] {
			if _, seen := depths[f.to]; !seen {
				depths[f.to] = depths[queue[0]] + 1
				queue = append(queue, f.to)
			}
		}
	}
	return depths
}

func (s *survey) troubles() (all []*trouble) {
	into := group(s.flows, target)
	names := slices.Concat(slices.Collect(maps.Keys(into)), slices.Collect(maps.Keys(s.byWorkload)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		flows := where(into[name], isAwaited)
		background := len(flows) == 0 && len(into[name]) > 0
		if background {
			flows = into[name]
		}
		found := []*trouble{s.failing(name, flows), s.hanging(name, flows), onEdges(NoEndpoints, name, flows), onEdges(Refusing, name, flows)}
		if found[0] == nil {
			found = append(found, s.slow(name, flows))
		}
		for _, t := range found {
			if t != nil {
				t.background, t.visible = background, t.visible && !background
				all = append(all, t)
			}
		}
	}
	return all
}

func (t *trouble) isOrigin() bool {
	// Callers give up a few calls for reasons of their own.
	if t.problem == Hanging && len(t.effects) == 0 && t.seen.faultShare(Hanging) < hangingShare {
		return false
	}
	return t.cause == nil || t.unproven
}

// hanging returns the trouble of callers that give up. Whether that does harm shows only in its effects.
func (s *survey) hanging(workload string, flows []*flow) *trouble {
	t := onEdges(Hanging, workload, flows)
	if t != nil {
		t.visible, t.suspect = false, findFailing(Hanging, s.members(flows, backend))
	}
	return t
}

func (p Problem) isDown(f *flow) bool { return f.down != nil && p.covers(f.down.Cause) }

// onEdges returns the trouble of the edges into a workload on which a problem is noticeable, or nil.
func onEdges(p Problem, workload string, flows []*flow) *trouble {
	t := &trouble{problem: p, workload: workload, visible: true}
	edges := group(flows, source)
	for _, from := range slices.Sorted(maps.Keys(edges)) {
		edge := sum(edges[from])
		if edge.failed.where(p.covers).sum().shareOf(edge.calls) >= noticeableShare || slices.ContainsFunc(edges[from], p.isDown) {
			t.flows = append(t.flows, edges[from]...)
		}
	}
	if len(t.flows) == 0 {
		return nil
	}
	t.seen = sum(t.flows)
	return t
}

func (s *survey) failing(workload string, flows []*flow) *trouble {
	own := s.ownMembers(workload)
	// Older callers do not say which backend failed, and some callers are not on the map. The backends themselves know.
	suspect := findFailing(Failing, s.members(flows, backend))
	if suspect == nil {
		suspect = findFailing(Failing, own)
	}
	t := onEdges(Failing, workload, flows)
	if t == nil {
		t = &trouble{problem: Failing, workload: workload, flows: flows, seen: sum(flows)}
		if t.seen.attempts().count == 0 {
			t.seen = total(own)
			t.visible = t.seen.faultShare(Failing) >= noticeableShare
		}
		diluted := suspect != nil && total(suspect.pods).faultShare(Failing) >= hiddenShare
		if !t.visible && !diluted && t.seen.faultShare(Failing) < hiddenShare && !slices.ContainsFunc(flows, isSetAside) {
			return nil
		}
	}
	t.suspect = suspect
	if suspect == nil {
		t.suspect = findFailing(Failing, s.members(t.flows, callingPod))
		t.inCallers = t.suspect != nil
	}
	return t
}

func (s *survey) slow(workload string, flows []*flow) *trouble {
	suspect := findSlow(s.members(flows, backend))
	if suspect == nil {
		return nil
	}
	return &trouble{problem: Slow, workload: workload, flows: flows, seen: sum(flows), suspect: suspect}
}

// findCause returns the trouble, in the calls that t's workload makes, that is large enough to explain t.
func (t *trouble) findCause(all []*trouble) (best *trouble, unproven bool) {
	faults := t.seen.faults(t.problem)
	passedOn := faults.where(mayBePassedOn).sum().perSecond
	if t.inCallers || passedOn == 0 || passedOn < explainingPart*faults.sum().perSecond {
		return nil, false
	}
	var down *trouble
	most := explainingPart * passedOn
	for _, other := range all {
		if other.problem == Slow || other.background || other.leadsTo(t) {
			continue
		}
		flows := where(other.flows, func(f *flow) bool { return f.from == t.workload })
		if t.suspect != nil {
			flows = t.suspect.ownFlows(flows, other.problem)
		}
		if lost := sum(flows).failed.where(other.problem.covers).sum().perSecond; lost >= most {
			best, most = other, lost
		}
		// Connections that the kernel refuses are in no count, so there may be any number of them.
		if slices.ContainsFunc(flows, other.problem.isDown) {
			down = other
		}
	}
	return cmp.Or(best, down), best == nil && down != nil
}

// ownFlows returns the flows that the suspect's pods made, unless the other pods have the problem as much.
// It then cannot be why only the suspect fails.
func (s *suspect) ownFlows(flows []*flow, p Problem) []*flow {
	names := s.names()
	own := where(flows, func(f *flow) bool { return slices.Contains(names, callingPod(f)) })
	others := where(flows, func(f *flow) bool { return !slices.Contains(names, callingPod(f)) })
	if slices.ContainsFunc(others, p.isDown) || sum(others).faultShare(p) > explainingPart*sum(own).faultShare(p) {
		return nil
	}
	return own
}

// leadsTo reports whether following the causes from t comes to other. Workloads may call each other in a circle.
func (t *trouble) leadsTo(other *trouble) bool {
	return t == other || t.cause != nil && t.cause.leadsTo(other)
}

func (t *trouble) severity() api.Severity {
	if t.visible || slices.ContainsFunc(t.effects, func(e *trouble) bool { return e.severity() == api.Error }) {
		return api.Error
	}
	return api.Warning
}

// harm is the calls a second that fail, here and in the effects.
func (t *trouble) harm() float64 {
	harm := t.seen.failed.where(t.problem.covers).sum().perSecond
	for _, effect := range t.effects {
		harm += effect.harm()
	}
	return harm
}

// path returns the longest chain of workloads that the failures travel up, ending at t's.
func (t *trouble) path() (longest []string) {
	most := -1.0
	edges := group(t.flows, source)
	for _, from := range slices.Sorted(maps.Keys(edges)) {
		if lost := sum(edges[from]).faults(t.problem).sum().perSecond; lost > most {
			longest, most = []string{from}, lost
		}
	}
	for _, effect := range t.effects {
		if path := effect.path(); len(path) > len(longest) {
			longest = path
		}
	}
	return append(longest, t.workload)
}
