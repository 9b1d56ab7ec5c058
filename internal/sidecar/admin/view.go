package admin

import (
	"cmp"
	"math"
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/telemetry"
	"github.com/outrigger-mesh/outrigger/lb"
)

var (
	kindNames       = map[mesh.Kind]string{mesh.Unowned: "unowned", mesh.Service: "service", mesh.Pod: "pod"}
	protocolNames   = map[mesh.Protocol]string{mesh.Undeclared: "detect", mesh.HTTP: "http", mesh.TCP: "tcp"}
	subsettingNames = map[lb.Subsetting]string{lb.Aperture: "aperture", lb.Rounds: "rounds", lb.Rendezvous: "rendezvous"}
)

// Layers returns what a pod's namespace and the pod itself say, weakest first. self may be nil.
func Layers(self *mesh.Self) []policy.Layer {
	if self == nil {
		return nil
	}
	return []policy.Layer{
		{Source: policy.FromNamespace, Annotations: self.NamespaceAnnotations},
		{Source: policy.FromPod, Annotations: self.PodAnnotations},
	}
}

func viewPod(name string, self *mesh.Self) api.Pod {
	if self == nil {
		return api.Pod{Name: name}
	}
	return api.Pod{
		Name: cmp.Or(self.Pod, name), Identity: self.Identity, Node: self.Node, Zone: self.Caller.Zone,
		Workload: self.Caller.Workload, Index: self.Caller.Index, Replicas: self.Caller.Replicas,
	}
}

func viewSettings(settings []policy.Setting) []api.Setting {
	views := make([]api.Setting, len(settings))
	for i, s := range settings {
		views[i] = api.Setting{Name: s.Name, Value: s.Value, Source: string(s.Source), Problems: s.Problems}
	}
	return views
}

func destinationName(d report.Destination) string {
	if d.Config == nil || d.Config.Name == "" {
		return d.Address.String()
	}
	return d.Config.Name
}

func viewDestination(d report.Destination) api.Destination {
	view := api.Destination{
		Summary: api.Summary{
			Address: d.Address, Name: destinationName(d), Handling: string(d.Handling), Refusal: d.Refusal,
			Kind: "unknown", Protocol: protocolNames[mesh.Undeclared],
		},
		Clusters: make([]api.Cluster, len(d.Clusters)),
	}
	if d.Config != nil {
		view.Kind, view.Protocol, view.Routes = kindNames[d.Config.Kind], protocolNames[d.Config.Protocol], viewRoutes(d.Config)
	}
	for i, c := range d.Clusters {
		view.Clusters[i] = viewCluster(c)
		view.BackendCount += len(c.Backends)
		view.UsableCount += len(backendsWhere(view.Clusters[i], isUsable))
		view.WindowCount += c.Balancer.WindowSize
	}
	return view
}

func viewCluster(c report.Cluster) api.Cluster {
	view := api.Cluster{
		Name: c.Config.Name, Service: c.Config.Service, WindowSize: c.Balancer.WindowSize, Subsetting: subsettingNames[c.Balancer.Subsetting],
		Panicking: c.Balancer.Panicking, Queued: c.Queued, Settings: viewSettings(c.Settings), HedgeDelaySeconds: c.HedgeDelay.Seconds(),
		Backends: make([]api.Backend, len(c.Backends)),
	}
	for i, b := range c.Backends {
		view.Backends[i] = viewBackend(b, c.Balancer.Backends[i])
	}
	slices.SortStableFunc(view.Backends, func(a, b api.Backend) int { return cmp.Compare(a.Position, b.Position) })
	view.WindowReason = windowReason(view, c.Balancer)
	return view
}

func viewBackend(b report.Backend, status lb.BackendStatus) api.Backend {
	e := b.Endpoint
	view := api.Backend{
		Address: e.Address, Pod: e.Pod, Node: e.Node, Zone: e.Zone, Identity: e.Identity,
		Weight: max(e.Weight, 1), Priority: e.Priority,
		State: string(status.State), EjectedUntil: status.EjectedUntil, InWindow: status.InWindow,
		Position: finite(status.Position), Share: finite(status.Share), Cost: finite(status.Cost),
		InFlight: status.InFlight, ReportedLoad: status.ReportedLoad, LatencySeconds: status.Latency.Seconds(),
		Connections: b.Connections, Requests: status.Requests, Failures: status.Failures,
	}
	if b.LastFailure.Reason != failure.None {
		view.LastFailure = new(telemetry.DescribeFailure(b.LastFailure, b.LastFailureTime))
	} else if b.LastBadReply != (report.Fault{}) {
		view.LastFailure = &api.Failure{
			Reason: api.ServerError, Side: string(failure.Backend), Detail: "the application answered with " + b.LastBadReply.String(), Time: b.LastFailureTime,
		}
	}
	if e := b.Ejection; e.Rule != "" {
		view.Ejection = &api.Ejection{Rule: string(e.Rule), Detail: e.String(), Time: e.Time}
	}
	return view
}

// finite keeps one odd number from failing a whole reply, since JSON has no NaN or infinity.
func finite(x float64) float64 {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return 0
	}
	return x
}

func isUsable(b api.Backend) bool {
	return inState(lb.StateActive, lb.StateSlowStart, lb.StateProbation)(b)
}

func inState(states ...lb.State) func(api.Backend) bool {
	return func(b api.Backend) bool { return slices.Contains(states, lb.State(b.State)) }
}

func backendsWhere(c api.Cluster, keep func(api.Backend) bool) []api.Backend {
	var kept []api.Backend
	for _, b := range c.Backends {
		if keep(b) {
			kept = append(kept, b)
		}
	}
	return kept
}
