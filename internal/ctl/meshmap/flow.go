package meshmap

import (
	"cmp"
	"net/netip"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// The workloads that stand for addresses which are passed through.
const (
	outside = "(outside the cluster)"
	unknown = "(unknown addresses)"
)

// flow is the smallest part of a map: the calls from one caller to one backend of one destination.
type flow struct {
	// from and to are workloads.
	from, to string
	// caller is nil if the receiver reported the flow.
	caller      *Report
	destination string
	// backend is a pod or an address. It is empty if the calls tried none, or if the sidecar did not say which.
	backend string
	tally
	mtls       MTLS
	background bool
	setAside   string
	last, down *api.CauseDetail
}

func mtlsIf(used bool) MTLS {
	if used {
		return AllMTLS
	}
	return NoMTLS
}

func (m MTLS) and(other MTLS) MTLS {
	if m != "" && other != "" && m != other {
		return SomeMTLS
	}
	return cmp.Or(m, other)
}

func sum(flows []*flow) *tally {
	var total tally
	for _, f := range flows {
		total.merge(&f.tally)
	}
	return &total
}

// survey is the reports, indexed, and the flows that they tell of.
type survey struct {
	reports    []*Report
	byName     map[string]*Report
	byAddress  map[netip.Addr]*Report
	byWorkload map[string][]*Report
	// identities holds those of the sidecars that answered, which have reported their own calls.
	identities map[string]bool
	flows      []*flow
}

func newSurvey(reports []*Report) *survey {
	s := &survey{
		reports: reports, byName: map[string]*Report{}, byAddress: map[netip.Addr]*Report{},
		byWorkload: map[string][]*Report{}, identities: map[string]bool{},
	}
	for _, r := range reports {
		s.byName[r.Name] = r
		s.byWorkload[r.Workload] = append(s.byWorkload[r.Workload], r)
		for _, address := range r.Addresses {
			s.byAddress[address] = r
		}
		if r.Answer != nil && r.Answer.Pod.Identity != "" {
			s.identities[r.Answer.Pod.Identity] = true
		}
	}
	for _, r := range reports {
		if r.Answer != nil {
			s.addEdges(r)
			s.addOlderTraffic(r)
			s.addCallers(r)
		}
	}
	s.placeByDestination()
	return s
}

// workloadOf returns nothing for a pod that was not listed.
func (s *survey) workloadOf(pod string) string {
	if r := s.byName[pod]; r != nil {
		return r.Workload
	}
	return ""
}

func (s *survey) addEdges(r *Report) {
	for _, e := range r.Answer.Edges {
		f := &flow{
			from: r.Workload, to: s.workloadOf(e.Pod), caller: r, destination: e.Destination,
			tally: tallyOfEdge(e), setAside: e.SetAside, last: e.LastFailure, down: e.Down, background: e.Background,
		}
		if e.Calls > 0 && len(e.Failed) == 0 {
			f.down = nil // A route may answer without a backend, as a redirect does.
		}
		if e.Address.IsValid() {
			f.backend, f.mtls = cmp.Or(e.Pod, e.Address.String()), mtlsIf(e.MTLS)
		}
		if f.attempts().count > 0 || f.open > 0 || f.setAside != "" || f.down != nil {
			s.flows = append(s.flows, f)
		}
	}
}

// addOlderTraffic divides each destination's figures among its workloads, by their share of the balancer's draws.
func (s *survey) addOlderTraffic(r *Report) {
	if r.Answer.older == nil {
		return
	}
	for _, t := range r.Answer.older.outbound {
		if t.Recent.PerSecond == 0 {
			continue
		}
		shares, mtls, total := map[string]float64{}, map[string]MTLS{}, 0.0
		for _, b := range r.Answer.older.drawnBackends(t.Destination) {
			to := s.workloadOf(b.Pod)
			shares[to] += b.Share
			total += b.Share
			mtls[to] = mtls[to].and(mtlsIf(b.Identity != ""))
		}
		if total == 0 {
			shares[""], total = 1, 1
		}
		last := latestFailure(t)
		blame := shares
		if len(shares) > 1 && t.Recent.FailedShare > 0 {
			blame = s.failuresAmong(shares)
		}
		if len(blame) == 0 {
			// Nothing says which workload failed, so the Service stands for them all.
			service, all := nameAfter(t.Destination), MTLS("")
			for _, each := range mtls {
				all = all.and(each)
			}
			shares, mtls = map[string]float64{service: total}, map[string]MTLS{service: all}
			blame = shares
		}
		whole, allBlame := tallyOfRecent(t.Recent, last.Cause), 0.0
		for _, part := range blame {
			allBlame += part
		}
		for to, share := range shares {
			f := &flow{from: r.Workload, to: to, caller: r, destination: t.Destination, mtls: mtls[to], last: &last}
			f.calls, f.roughP50, f.roughP99 = whole.calls.times(share/total), t.Recent.P50Seconds, t.Recent.P99Seconds
			for cause, failed := range whole.failed {
				f.failed.add(cause, failed.times(blame[to]/allBlame))
			}
			// Shares of the draws are only an estimate of the calls.
			if failed := f.failed.sum(); failed.perSecond > f.calls.perSecond {
				f.calls = failed
			}
			s.flows = append(s.flows, f)
		}
	}
}

// failuresAmong weighs workloads' shares of some calls by how often their own sidecars see calls fail. It leaves out those that see none.
func (s *survey) failuresAmong(shares map[string]float64) map[string]float64 {
	weights := map[string]float64{}
	for workload, share := range shares {
		if failed := total(s.ownMembers(workload)).figures().FailedShare; failed > 0 {
			weights[workload] = share * failed
		}
	}
	return weights
}

func (a *olderAnswer) drawnBackends(destination string) (drawn []api.Backend) {
	for _, d := range a.destinations {
		for _, c := range d.Clusters {
			for _, b := range c.Backends {
				if d.Name == destination && b.Share > 0 {
					drawn = append(drawn, b)
				}
			}
		}
	}
	return drawn
}

// addCallers adds the calls that only their receiver can tell of: those from unmeshed pods and from beyond the map.
func (s *survey) addCallers(r *Report) {
	for _, c := range r.Answer.Callers {
		pod := s.byAddress[c.Address]
		if c.Recent.PerSecond == 0 || s.identities[c.Identity] || pod != nil && pod.Answer != nil {
			continue
		}
		from := cmp.Or(c.Workload, c.Name())
		if pod != nil {
			from = pod.Workload
		}
		last, admitted := latestFailure(r.Answer.Inbound...), c.Recent
		if problemOf(last.Cause) == Refusing {
			last = api.CauseDetail{Cause: unknownCause} // It may have been another caller that was refused.
		}
		admitted.FailedShare -= admitted.RefusedShare
		t := tallyOfRecent(admitted, last.Cause)
		if c.Recent.RefusedShare > 0 {
			last = latestRefusal(c)
			t.failed.add(last.Cause, t.calls.times(c.Recent.RefusedShare))
		}
		s.flows = append(s.flows, &flow{from: from, to: r.Workload, backend: r.Name, tally: t, mtls: mtlsIf(c.Identity != ""), last: &last})
	}
}

func latestRefusal(c api.Caller) api.CauseDetail {
	latest := api.Refusal{Reason: string(unknownCause)}
	for _, r := range c.Refusals {
		if r.Enforced && !r.Time.Before(latest.Time) {
			latest = r
		}
	}
	return api.CauseDetail{Cause: api.Cause(latest.Reason), Detail: latest.Detail}
}

// placeByDestination gives a workload to the flows that reached no listed pod: the only one that their destination
// is seen to lead to, or else one named after the destination.
func (s *survey) placeByDestination() {
	leadsTo := map[string]string{}
	for _, f := range s.flows {
		if known, seen := leadsTo[f.destination]; f.to != "" && !seen {
			leadsTo[f.destination] = f.to
		} else if f.to != "" && f.to != known {
			leadsTo[f.destination] = ""
		}
	}
	for _, f := range s.flows {
		f.to = cmp.Or(f.to, leadsTo[f.destination], nameAfter(f.destination))
		if f.to == outside || f.to == unknown {
			f.mtls = NoMTLS
		}
	}
}

func nameAfter(destination string) string {
	switch destination {
	case report.Passthrough:
		return outside
	case report.PassthroughUnknown:
		return unknown
	}
	if service, _, _ := strings.Cut(destination, ":"); strings.Contains(service, "/") {
		return service
	}
	return destination
}

// inbound returns the calls to a pod as its own sidecar saw them.
func (r *Report) inbound() *tally {
	var total tally
	if r.Answer == nil {
		return &total
	}
	for _, t := range r.Answer.Inbound {
		port := tallyOfRecent(t.Recent, latestFailure(t).Cause)
		total.merge(&port)
	}
	return &total
}

// group sorts items by a key, and leaves out those whose key is the zero value.
func group[T any, K comparable](items []T, key func(T) K) map[K][]T {
	groups := map[K][]T{}
	var none K
	for _, item := range items {
		if k := key(item); k != none {
			groups[k] = append(groups[k], item)
		}
	}
	return groups
}

func source(f *flow) string  { return f.from }
func target(f *flow) string  { return f.to }
func backend(f *flow) string { return f.backend }
