package meshmap

import (
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// Failures gather in some pods if those have gatheredPart of them, fail gatheredFactor times as often as the others,
	// and have chanceDeviations standard deviations more than their share of the attempts would give them.
	gatheredPart     = 0.9
	gatheredFactor   = 5
	chanceDeviations = 3
	// fewestSamples is the least number of failures, or of slow calls, for which a pod is blamed.
	fewestSamples = 3

	// Pods are slow if their median is slowFactor times the others', and longer by slowMargin than the others' p90.
	slowFactor = 3
	slowMargin = 20 * time.Millisecond
	// fewestPeerSamples is the least number of calls that says what the others' latency is.
	fewestPeerSamples = 10
)

// member is one of the pods among which a suspect is sought, with its calls.
type member struct {
	name string
	// pod is empty if it was not listed.
	pod Report
	*tally
	setAside bool
}

// A trait is something that the pods at fault may have in common.
type trait struct {
	name string
	of   func(member) string
}

// The names of traits.
const (
	podTrait      = "pod"
	versionTrait  = "version"
	revisionTrait = "revision"
	nodeTrait     = "node"
	sidecarTrait  = "sidecar"
)

// traits is in the order in which they are tried.
var traits = []trait{
	{podTrait, func(m member) string { return m.name }},
	{versionTrait, func(m member) string { return m.pod.Version }},
	{revisionTrait, func(m member) string { return m.pod.Revision }},
	{nodeTrait, func(m member) string { return m.pod.Node }},
	{sidecarTrait, func(m member) string { return m.pod.sidecarVersion() }},
}

// suspect is the pods in which trouble gathers, beside the others.
type suspect struct {
	// trait is empty if the pods have nothing in common but their trouble.
	trait, value string
	pods, others []member
}

func total(members []member) *tally {
	var all tally
	for _, m := range members {
		all.merge(m.tally)
	}
	return &all
}

func (s *suspect) names() []string { return distinct(s.pods, func(m member) string { return m.name }) }

func split(members []member, isSuspect func(member) bool) *suspect {
	return &suspect{pods: where(members, isSuspect), others: where(members, func(m member) bool { return !isSuspect(m) })}
}

// findSuspect returns the first set of members that share a trait and stand out, or nil. Only sets that are
// promising are compared with the others, since that takes a pass over all members.
func findSuspect(members []member, promising func([]member) bool, standsOut func(*suspect) bool) *suspect {
	for _, t := range traits {
		groups := group(members, t.of)
		for _, value := range slices.Sorted(maps.Keys(groups)) {
			if len(groups[value]) == len(members) || !promising(groups[value]) {
				continue
			}
			s := split(members, func(m member) bool { return t.of(m) == value })
			s.trait, s.value = t.name, value
			if standsOut(s) {
				return s
			}
		}
	}
	return nil
}

// findFailing returns the members in which a problem's failures gather, or nil.
func findFailing(p Problem, members []member) *suspect {
	all := total(members)
	failures := all.faults(p).sum().count
	hasMost := func(pods []member) bool {
		own := total(pods).faults(p).sum().count
		return own >= fewestSamples && own >= gatheredPart*failures
	}
	beyondChance := func(s *suspect) bool {
		own := total(s.pods)
		part := own.attempts().count / all.attempts().count
		excess := own.faults(p).sum().count - failures*part
		return part < 1 && excess >= chanceDeviations*math.Sqrt(failures*part*(1-part)) && s.failsFarMore(p) && s.isUniform(p)
	}
	if s := findSuspect(members, hasMost, beyondChance); s != nil {
		return s
	}
	// A balancer soon avoids a pod that fails every call, so it may have only one or two to show.
	failsAlone := func(s *suspect) bool {
		others := total(s.others)
		return len(others.faults(p)) == 0 && others.attempts().count >= fewestPeerSamples*failures
	}
	if s := findSuspect(members, func(pods []member) bool { return total(pods).faultShare(p) == 1 }, failsAlone); s != nil {
		return s
	}
	// Several pods may fail with nothing in common. And a pod that is set aside gets too few calls to be judged by them.
	s := split(members, func(m member) bool { return m.setAside || m.faults(p).sum().count >= fewestSamples })
	others := total(s.others)
	if len(s.pods) == 0 || others.attempts().count < fewestPeerSamples || !s.failsFarMore(p) {
		return nil
	}
	convincing := slices.ContainsFunc(s.pods, func(m member) bool { return m.setAside }) || hasMost(s.pods) && beyondChance(s)
	if !convincing {
		return nil
	}
	sameSet := func(pods []member) bool { return len(pods) == len(s.pods) }
	if named := findSuspect(members, sameSet, func(other *suspect) bool { return slices.Equal(other.names(), s.names()) }); named != nil {
		return named
	}
	return s
}

func (s *suspect) failsFarMore(p Problem) bool {
	return total(s.pods).faultShare(p) >= gatheredFactor*total(s.others).faultShare(p)
}

// isUniform reports whether most of the pods have failures. Otherwise their trait is not to blame.
func (s *suspect) isUniform(p Problem) bool {
	failing := where(s.pods, func(m member) bool { return m.setAside || len(m.faults(p)) > 0 })
	return 2*len(failing) > len(s.pods)
}

// findSlow returns the members that are much slower than the others, or nil.
func findSlow(members []member) *suspect {
	members = where(members, func(m member) bool { return m.latency.Count() > 0 })
	fastest := time.Duration(math.MaxInt64)
	for _, m := range members {
		fastest = min(fastest, m.latency.Quantile(0.5))
	}
	allSlow := func(pods []member) bool {
		return !slices.ContainsFunc(pods, func(m member) bool { return m.latency.Quantile(0.5) < max(slowFactor*fastest, slowMargin) })
	}
	return findSuspect(members, allSlow, func(s *suspect) bool {
		own, others := &total(s.pods).latency, &total(s.others).latency
		return own.Count() >= fewestSamples && others.Count() >= fewestPeerSamples &&
			own.Quantile(0.5) >= max(slowFactor*others.Quantile(0.5), others.Quantile(0.9)+slowMargin)
	})
}

// members divides flows by the pod that key names.
func (s *survey) members(flows []*flow, key func(*flow) string) (members []member) {
	groups := group(flows, key)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		m := member{name: name, tally: sum(groups[name])}
		if r := s.byName[name]; r != nil {
			m.pod = *r
		}
		m.setAside = slices.ContainsFunc(groups[name], func(f *flow) bool { return isSetAside(f) && f.backend == name })
		members = append(members, m)
	}
	return members
}

// ownMembers returns a workload's pods with the calls that they saw themselves.
func (s *survey) ownMembers(workload string) (members []member) {
	for _, r := range s.byWorkload[workload] {
		if inbound := r.inbound(); inbound.calls.count > 0 {
			members = append(members, member{name: r.Name, pod: *r, tally: inbound})
		}
	}
	return members
}

func callingPod(f *flow) string {
	if f.caller == nil {
		return ""
	}
	return f.caller.Name
}
