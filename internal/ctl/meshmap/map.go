// Package meshmap merges what many sidecars say into one map of workloads and the calls between them, and finds
// where failures begin. It asks nobody and reads no clock.
package meshmap

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

// Map is the JSON of `outrigger map` and of the dashboard. Fields may be added; none is renamed or removed.
type Map struct {
	Time time.Time `json:"time"`
	// Namespace is empty for a map of all namespaces.
	Namespace string `json:"namespace,omitempty"`
	// Asked counts the sidecars, and Silent names those that did not answer. Older counts those that have no /overview.
	Asked  int       `json:"asked"`
	Silent []Silence `json:"silent"`
	Older  int       `json:"older"`

	// Origins, Edges and Findings are the worst first.
	Origins   []Origin   `json:"origins"`
	Edges     []Edge     `json:"edges"`
	Findings  []Finding  `json:"findings"`
	Workloads []Workload `json:"workloads"`
}

// Silence is a pod whose sidecar did not answer.
type Silence struct {
	Pod   string `json:"pod"`
	Error string `json:"error"`
}

// Figures sums up recent calls.
type Figures struct {
	PerSecond float64 `json:"perSecond"`
	// FailedShare is from 0 to 1, and Failures divides it by cause, the largest first.
	FailedShare float64      `json:"failedShare"`
	Failures    []CauseShare `json:"failures,omitempty"`
	// RetriedShare is the part of all attempts that failed and were made again.
	RetriedShare float64 `json:"retriedShare,omitempty"`
	// AbandonedShare is the part of all calls that the caller gave up before any reply.
	AbandonedShare float64 `json:"abandonedShare,omitempty"`
	P50Seconds     float64 `json:"p50Seconds"`
	P99Seconds     float64 `json:"p99Seconds"`
	// Rough is set if an older sidecar took part. Its percentiles cannot be merged, so the highest is given.
	Rough bool `json:"rough,omitempty"`
	// Open counts the requests and TCP connections that have not ended.
	Open int `json:"open,omitempty"`
}

// CauseShare is the part of all calls that failed for one cause.
type CauseShare struct {
	Cause api.Cause `json:"cause"`
	Share float64   `json:"share"`
}

// MTLS says whether an edge's calls use mutual TLS. It is empty if none reached a backend.
type MTLS string

// The values of MTLS.
const (
	AllMTLS  MTLS = "yes"
	NoMTLS   MTLS = "no"
	SomeMTLS MTLS = "partly"
)

// Edge is the calls from one workload to another.
type Edge struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Destinations is what the callers dialled, or their routes chose. It is empty if only the receivers could be asked, who time no caller apart.
	Destinations []string `json:"destinations,omitempty"`
	Figures
	MTLS MTLS `json:"mtls,omitempty"`
	// Down is why no call can be made. Connections that are refused for it are in no figure.
	Down api.Cause `json:"down,omitempty"`
	// Background is set if no request waits for these calls: they are mirrored copies, or spans.
	Background bool `json:"background,omitempty"`
	// SetAside names the backends that a caller avoids for failing.
	SetAside []string `json:"setAside,omitempty"`
}

// Kind says how much is known of a Workload.
type Kind string

// The kinds of workload.
const (
	Meshed   Kind = "meshed"
	Unmeshed Kind = "unmeshed"
	// Other has no pod among those that were listed. Its name is that of a Service, an account or an address.
	Other Kind = "other"
)

// Workload is a node of the map. Its Figures are of the calls to it.
type Workload struct {
	// Name is "namespace/name".
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	Figures
	Pods []PodFigures `json:"pods,omitempty"`
}

// PodFigures is one pod of a workload, with the calls to it.
type PodFigures struct {
	Name    string `json:"name"`
	Node    string `json:"node,omitempty"`
	Version string `json:"version,omitempty"`
	// Sidecar is its version. It is empty if the pod has none, or did not answer.
	Sidecar string `json:"sidecar,omitempty"`
	Figures
	// SetAside is the pod's state in a caller that avoids it for failing.
	SetAside string `json:"setAside,omitempty"`
}

// Problem is a kind of Origin.
type Problem string

// The problems.
const (
	Failing     Problem = "failing"
	NoEndpoints Problem = "no-endpoints"
	Refusing    Problem = "refusing"
	Hanging     Problem = "hanging"
	Slow        Problem = "slow"
)

// Origin is a place where trouble probably begins.
type Origin struct {
	// Severity is a warning if hardly any call fails for it.
	Severity api.Severity `json:"severity"`
	Problem  Problem      `json:"problem"`
	// Workload is empty if the trouble is that of a Node's pods in several workloads.
	Workload string `json:"workload,omitempty"`
	// Pods is set if the trouble gathers in some pods, and Node or Version if that is what they have in common.
	Pods    []string `json:"pods,omitempty"`
	Node    string   `json:"node,omitempty"`
	Version string   `json:"version,omitempty"`
	// Summary says it in one sentence, and Evidence why.
	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence,omitempty"`
	// Path is the longest chain of workloads that the failures travel up, from the first caller to Workload.
	Path []string `json:"path,omitempty"`
	// Next is a command that shows more.
	Next string `json:"next,omitempty"`
}

// Finding is one that several pods may have. Its Message is that of the first of Pods.
type Finding struct {
	api.Finding
	Workloads []string `json:"workloads"`
	Pods      []string `json:"pods"`
}
