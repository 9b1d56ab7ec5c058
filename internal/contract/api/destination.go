package api

import (
	"net/netip"
	"time"
)

// Endpoints is the reply of /endpoints.
type Endpoints struct {
	Destinations []Destination `json:"destinations"`
}

// Summary is one address that the pod has dialled.
type Summary struct {
	Address netip.AddrPort `json:"address"`
	// Name joins the address to its Traffic. Several addresses may share one.
	Name string `json:"name"`
	// Kind is "service", "pod", "unowned", or "unknown" until the control plane has answered.
	Kind string `json:"kind"`
	// Protocol is "http", "tcp" or "detect".
	Protocol string `json:"protocol"`
	// Handling is "proxied", "passed-through", "refused" or "waiting".
	Handling string `json:"handling"`
	// Refusal, if set, is why new connections are refused before they reach the sidecar.
	Refusal string `json:"refusal,omitempty"`
	// The counts are of backends, over all of the address's clusters.
	BackendCount int `json:"backendCount"`
	UsableCount  int `json:"usableCount"`
	WindowCount  int `json:"windowCount"`
}

// SumByName returns one Summary for each name. The addresses of a Service lead to the same backends, so the
// first stands for all. Those of a workload's pods lead to one each, so their counts are added up.
func SumByName(all []Summary) map[string]Summary {
	sums := map[string]Summary{}
	for _, d := range all {
		sum, seen := sums[d.Name]
		switch {
		case !seen:
			sum = d
		case d.Kind == "pod":
			sum.BackendCount += d.BackendCount
			sum.UsableCount += d.UsableCount
			sum.WindowCount += d.WindowCount
		}
		sums[d.Name] = sum
	}
	return sums
}

// Destination is a Summary with its routes and backends.
type Destination struct {
	Summary
	Routes   []Route   `json:"routes,omitempty"`
	Clusters []Cluster `json:"clusters"`
}

// Route is one rule of a destination. The first that matches a request applies.
type Route struct {
	Domains []string `json:"domains"`
	Name    string   `json:"name,omitempty"`
	// Kind, Route and Rule are set for a rule of the Gateway API: "HTTPRoute" or "GRPCRoute", the object as
	// "namespace/name", and the rule's name or index. One rule may make several routes.
	Kind  string `json:"kind,omitempty"`
	Route string `json:"route,omitempty"`
	Rule  string `json:"rule,omitempty"`
	Match string `json:"match"`
	// Filters says what the route does to a request and its reply.
	Filters []string `json:"filters,omitempty"`
	// Answer is the status of the sidecar's own reply, if the route has no Targets.
	Answer  string   `json:"answer,omitempty"`
	Targets []Target `json:"targets"`
}

// Target is one cluster of a route's split.
type Target struct {
	Cluster string `json:"cluster"`
	// Service is "namespace/name:port", if the control plane has said whose cluster it is.
	Service string `json:"service,omitempty"`
	// Invalid, if set, says why the backend could not be resolved.
	Invalid string `json:"invalid,omitempty"`
	// Fallback is the cluster that takes the calls while this one has no usable backend.
	Fallback string `json:"fallback,omitempty"`
	// Share is from 0 to 1.
	Share float64 `json:"share"`
}

// Cluster is a set of interchangeable backends, and this pod's window on it.
type Cluster struct {
	Name string `json:"name"`
	// Service is as in Target.
	Service    string `json:"service,omitempty"`
	WindowSize int    `json:"windowSize"`
	// WindowReason is set if the window is larger than its setting, and says why.
	WindowReason string `json:"windowReason,omitempty"`
	// Subsetting is the rule in use, which may be a fallback from the configured one.
	Subsetting string    `json:"subsetting"`
	Panicking  bool      `json:"panicking"`
	Queued     int       `json:"queued"`
	Settings   []Setting `json:"settings"`
	// HedgeDelaySeconds is absent while no request would be hedged.
	HedgeDelaySeconds float64 `json:"hedgeDelaySeconds,omitempty"`
	// Backends is in the order of the circle.
	Backends []Backend `json:"backends"`
}

// Backend is one endpoint as this pod's balancer sees it.
type Backend struct {
	Address netip.AddrPort `json:"address"`
	Pod     string         `json:"pod,omitempty"`
	Node    string         `json:"node,omitempty"`
	Zone    string         `json:"zone,omitempty"`
	// Identity is what the backend must prove; it is empty if the backend is not meshed.
	Identity string `json:"identity,omitempty"`
	Weight   uint32 `json:"weight"`
	Priority uint32 `json:"priority"`

	State        string    `json:"state"`
	EjectedUntil time.Time `json:"ejectedUntil,omitzero"`
	InWindow     bool      `json:"inWindow"`
	// Position is where the backend's arc starts on the circle, and Share its part of this pod's draws; both are from 0 to 1.
	Position float64 `json:"position"`
	Share    float64 `json:"share"`
	Cost     float64 `json:"cost"`
	// InFlight counts this pod's open requests, and ReportedLoad everyone's, as the backend last said.
	InFlight       int     `json:"inFlight"`
	ReportedLoad   int     `json:"reportedLoad"`
	LatencySeconds float64 `json:"latencySeconds"`
	Connections    int     `json:"connections"`
	// Requests and Failures count attempts.
	Requests    uint64   `json:"requests"`
	Failures    uint64   `json:"failures"`
	LastFailure *Failure `json:"lastFailure,omitempty"`
	// Ejection is the latest, even if it is over.
	Ejection *Ejection `json:"ejection,omitempty"`
}

// Ejection says why a backend was ejected.
type Ejection struct {
	// Rule is "in-a-row", "outlier" or "probation".
	Rule string `json:"rule"`
	// Detail gives the rule and the failures that made it apply, as in "5 failures in a row: 5 × status 500".
	Detail string    `json:"detail"`
	Time   time.Time `json:"time"`
}

// Name returns the backend's pod, or its address if it is no known pod.
func (b Backend) Name() string {
	if b.Pod == "" {
		return b.Address.String()
	}
	return b.Pod
}

// Setting is one effective value and where it came from.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Source is "default", "namespace", "xds", "service" or "pod"; "flag" or "environment" under
	// Process; and "process" for a log level set by the flag or through the admin port.
	Source string `json:"source"`
	// Problems describes the invalid values that were passed over.
	Problems []string `json:"problems,omitempty"`
}

// Config is the reply of /config.
type Config struct {
	Pod          Pod          `json:"pod"`
	ControlPlane ControlPlane `json:"controlPlane"`
	// Process holds the flags and the limits that follow from them.
	Process []Setting `json:"process"`
	// Receiving governs calls to the pod. Calling governs calls by it, unless a Service says otherwise.
	Receiving    []Setting       `json:"receiving"`
	Calling      []Setting       `json:"calling"`
	Destinations []ClusterConfig `json:"destinations"`
}

// ClusterConfig is the effective call policy of one cluster of one destination.
type ClusterConfig struct {
	Address  netip.AddrPort `json:"address"`
	Name     string         `json:"name"`
	Cluster  string         `json:"cluster"`
	Settings []Setting      `json:"settings"`
}

// Explanation is the reply of /explain.
type Explanation struct {
	Now time.Time `json:"now"`
	// Verdict says in one sentence what would happen to a call, and Steps why.
	Verdict     string      `json:"verdict"`
	Steps       []string    `json:"steps"`
	Findings    []Finding   `json:"findings"`
	Destination Destination `json:"destination"`
	// Route is the one that the request matches. It is absent if none does, or if there is no choice.
	Route *Route `json:"route,omitempty"`
	// Traffic is absent if the pod has not called the destination lately.
	Traffic *Traffic `json:"traffic,omitempty"`
}
