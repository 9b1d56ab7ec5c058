package meshmap

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/ctl/figure"
)

// describe puts a trouble into words.
func (s *survey) describe(t *trouble) Origin {
	o := Origin{Severity: t.severity(), Problem: t.problem, Workload: t.workload}
	if t.suspect != nil {
		o.Pods = t.suspect.names()
		switch t.suspect.trait {
		case versionTrait, revisionTrait:
			o.Version = t.suspect.value
		case nodeTrait:
			o.Node = t.suspect.value
		}
	} else if pods := s.byWorkload[t.workload]; len(pods) == 1 && (t.problem == Failing || t.problem == Hanging) {
		o.Pods = []string{pods[0].Name}
	}
	switch t.problem {
	case Failing:
		s.describeFailing(t, &o)
	case NoEndpoints:
		describeNoEndpoints(t, &o)
	case Refusing:
		s.describeRefusing(t, &o)
	case Hanging:
		describeHanging(t, &o)
	case Slow:
		describeSlow(t, &o)
	}
	if t.unproven {
		o.addEvidence("This may only follow from %s being down.", t.cause.workload)
	}
	if t.background {
		o.addEvidence("No request waits for these calls: they are mirrored copies, or spans.")
	}
	if path := t.path(); o.Severity == api.Error && len(path) > 1 {
		o.Path = path
	}
	return o
}

func (s *survey) describeFailing(t *trouble, o *Origin) {
	subject, seen, flows := "workload "+t.workload, t.seen, t.flows
	if t.suspect != nil {
		subject, seen = t.suspect.String(), total(t.suspect.pods)
		flows = where(flows, func(f *flow) bool {
			return slices.Contains(o.Pods, f.backend) || slices.Contains(o.Pods, callingPod(f))
		})
	} else if len(o.Pods) == 1 {
		subject = "pod " + o.Pods[0]
	}
	faults := seen.faults(Failing)
	share, causes := figure.Percent(seen.faultShare(Failing)), listCauses(faults)
	down := slices.IndexFunc(flows, Failing.isDown)
	avoided := where(flows, isSetAside)
	switch {
	case down >= 0 && t.suspect == nil:
		o.Summary = fmt.Sprintf("%s is down: %s", flows[down].destination, flows[down].down.Detail)
	case t.inCallers:
		o.Summary = fmt.Sprintf("%s of the calls from %s to %s fail with %s", share, subject, t.workload, causes)
	case t.workload == outside || t.workload == unknown:
		o.Summary = fmt.Sprintf("%s of the calls from %s to %s fail with %s", share, figure.List(distinct(flows, source)), strings.Trim(t.workload, "()"), causes)
	case len(faults) > 0:
		o.Summary = fmt.Sprintf("%s fails %s of the calls to it with %s", subject, share, causes)
	default:
		o.Summary = fmt.Sprintf("%s is set aside for failing", subject)
		if last := lastFailure(avoided, Failing.covers); last != nil {
			o.Summary += " with " + string(last.Cause)
		}
	}
	isMain := func(cause api.Cause) bool { return len(faults) == 0 || cause == faults.ranked()[0] }
	if last := lastFailure(flows, isMain); last != nil && last.Detail != "" && down < 0 {
		o.addEvidence("For example: %s", last.Detail)
	}
	if t.suspect != nil {
		others := total(t.suspect.others)
		o.addEvidence("Failed attempts: %.0f of %.0f, against %.0f of %.0f for %s.", faults.sum().count, seen.attempts().count,
			others.faults(Failing).sum().count, others.attempts().count, t.suspect.describeOthers())
	} else if failing := where(s.members(flows, backend), func(m member) bool { return len(m.faults(Failing)) > 0 }); len(failing) > 1 {
		o.addEvidence("The failures are spread over %d of its pods.", len(failing))
	}
	if len(avoided) > 0 && !t.inCallers {
		o.addEvidence("Set aside by %s: %s (%s).", figure.Count(len(distinct(avoided, callingPod)), "calling pod"),
			figure.List(distinct(avoided, backend)), figure.List(distinct(avoided, func(f *flow) string { return f.setAside })))
	}
	if hidden := seen.retried.where(Failing.covers).sum().shareOf(faults.sum()); hidden >= explainingPart {
		o.addEvidence("%s of these attempts were made again.", figure.Percent(hidden))
	}
	o.Next = s.nextForFailing(o, flows, faults)
}

// nextForFailing points at the application's log for its own errors, and else at a caller, which sees every failure.
func (s *survey) nextForFailing(o *Origin, flows []*flow, faults byCause) string {
	pods := o.Pods
	if len(pods) == 0 {
		pods = distinct(where(flows, func(f *flow) bool { return len(f.faults(Failing)) > 0 }), backend)
	}
	if len(pods) > 0 && s.workloadOf(pods[0]) == o.Workload && (len(faults) == 0 || isApplications(faults.ranked()[0])) {
		namespace, name, _ := strings.Cut(pods[0], "/")
		return fmt.Sprintf("kubectl logs -n %s %s", namespace, name)
	}
	for _, f := range flows {
		switch {
		case f.caller == nil:
		case Failing.isDown(f):
			return "outrigger status " + f.caller.Name
		case len(f.faults(Failing)) > 0:
			return "outrigger tap " + f.caller.Name + " --errors"
		}
	}
	return ""
}

func describeNoEndpoints(t *trouble, o *Origin) {
	flows := where(t.flows, func(f *flow) bool { return NoEndpoints.isDown(f) || len(f.faults(NoEndpoints)) > 0 })
	destinations := distinct(flows, func(f *flow) string { return f.destination })
	o.Summary = fmt.Sprintf("Service %s has no endpoints", figure.List(destinations))
	if !slices.ContainsFunc(flows, NoEndpoints.isDown) {
		o.Summary = fmt.Sprintf("Service %s had no usable endpoint for %s of the calls to it", figure.List(destinations), figure.Percent(t.seen.faultShare(NoEndpoints)))
	}
	o.addEvidence("It is called by %s.", figure.List(distinct(flows, source)))
	if namespace, name, found := strings.Cut(nameAfter(flows[0].destination), "/"); found {
		o.Next = fmt.Sprintf("kubectl describe service -n %s %s", namespace, name)
	}
}

func (s *survey) describeRefusing(t *trouble, o *Origin) {
	o.Summary = fmt.Sprintf("%s refuses %s of the calls from %s with %s", t.workload,
		figure.Percent(t.seen.failed.where(Refusing.covers).sum().shareOf(t.seen.calls)), figure.List(distinct(t.flows, source)), listCauses(t.seen.faults(Refusing)))
	if last := lastFailure(t.flows, Refusing.covers); last != nil && last.Detail != "" {
		o.addEvidence("For example: %s", last.Detail)
	}
	for _, f := range t.flows {
		if s.byName[f.backend] != nil && len(f.faults(Refusing)) > 0 {
			o.Next = "outrigger status " + f.backend
			return
		}
	}
}

func describeHanging(t *trouble, o *Origin) {
	subject, seen := "workload "+t.workload, t.seen
	if t.suspect != nil {
		subject, seen = t.suspect.String(), total(t.suspect.pods)
	} else if len(o.Pods) == 1 {
		subject = "pod " + o.Pods[0]
	}
	o.Summary = fmt.Sprintf("%s does not answer %s of the calls to it before the caller gives up", subject, figure.Percent(seen.faultShare(Hanging)))
	o.addEvidence("Its calls end after p50 %s, p99 %s.", figure.Latency(seen.figures().P50Seconds), figure.Latency(seen.figures().P99Seconds))
	if callers := distinct(t.flows, callingPod); len(callers) > 0 {
		o.Next = "outrigger tap " + callers[0] + " --direction outbound"
	}
}

func describeSlow(t *trouble, o *Origin) {
	own, others := total(t.suspect.pods).figures(), total(t.suspect.others).figures()
	o.Summary = fmt.Sprintf("%s is slow: p50 %s, p99 %s", t.suspect, figure.Latency(own.P50Seconds), figure.Latency(own.P99Seconds))
	o.addEvidence("That is against p50 %s, p99 %s for %s.", figure.Latency(others.P50Seconds), figure.Latency(others.P99Seconds), t.suspect.describeOthers())
	if t.suspect.pods[0].pod.Meshed {
		o.Next = "outrigger top " + o.Pods[0]
	}
}

func (o *Origin) addEvidence(format string, args ...any) {
	o.Evidence = append(o.Evidence, fmt.Sprintf(format, args...))
}

func lastFailure(flows []*flow, wanted func(api.Cause) bool) *api.CauseDetail {
	for _, f := range flows {
		if f.last != nil && wanted(f.last.Cause) {
			return f.last
		}
	}
	return nil
}

func listCauses(faults byCause) string {
	var names []string
	for _, cause := range faults.ranked() {
		names = append(names, string(cause))
	}
	return figure.List(names)
}

// String names the suspect as the subject of a sentence.
func (s *suspect) String() string {
	workloads := figure.List(distinct(s.pods, func(m member) string { return m.pod.Workload }))
	pods := figure.Count(len(s.pods), "pod")
	switch s.trait {
	case podTrait:
		if !strings.Contains(s.value, "/") {
			return "backend " + s.value
		}
		return "pod " + s.value
	case versionTrait, revisionTrait:
		return fmt.Sprintf("%s %s of %s (%s)", s.trait, s.value, workloads, pods)
	case nodeTrait:
		return fmt.Sprintf("%s on node %s (%s)", workloads, s.value, pods)
	case sidecarTrait:
		return fmt.Sprintf("%s with sidecar %s (%s)", workloads, s.value, pods)
	}
	return fmt.Sprintf("a set of %s (%s)", pods, figure.List(s.names()))
}

func (s *suspect) describeOthers() string {
	if len(s.others) == 1 {
		return "the other pod"
	}
	return fmt.Sprintf("the other %d pods", len(s.others))
}

// withNodeFirst puts a node before the origins, if it has the pods at fault of several workloads and few sound ones.
func (s *survey) withNodeFirst(origins []Origin) []Origin {
	nodeOf := func(pod string) string { return cmp.Or(s.byName[pod], &Report{}).Node }
	byNode := group(origins, func(o Origin) string {
		if nodes := distinct(o.Pods, nodeOf); len(nodes) == 1 {
			return nodes[0]
		}
		return ""
	})
	called := distinct(s.flows, backend)
	for _, node := range distinct(called, nodeOf) {
		var pods []string
		for _, o := range byNode[node] {
			pods = append(pods, o.Pods...)
		}
		slices.Sort(pods)
		pods = slices.Compact(pods)
		workloads := distinct(pods, s.workloadOf)
		neighbours := where(called, func(pod string) bool { return nodeOf(pod) == node })
		if len(workloads) < 2 || len(neighbours) == len(called) || 2*len(pods) <= len(neighbours) {
			continue
		}
		worst := byNode[node][0]
		first := Origin{
			Severity: worst.Severity, Problem: worst.Problem, Pods: pods, Node: node, Next: "kubectl describe node " + node,
			Summary: fmt.Sprintf("node %s has the pods at fault of %s", node, figure.List(workloads)),
		}
		at := slices.IndexFunc(origins, func(o Origin) bool { return o.Summary == worst.Summary })
		origins = slices.Insert(origins, at, first)
	}
	return origins
}
