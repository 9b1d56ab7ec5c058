package api

import (
	"net/netip"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/latency"
)

// Overview is the reply of /overview: one pod's part of a map of the mesh.
type Overview struct {
	Version string    `json:"version"`
	Now     time.Time `json:"now"`
	Pod     Pod       `json:"pod"`
	Edges   []Edge    `json:"edges"`
	// Inbound, Callers and Findings are as in /status.
	Inbound  []Traffic `json:"inbound"`
	Callers  []Caller  `json:"callers"`
	Findings []Finding `json:"findings"`
}

// Edge is a pod's recent calls to one backend of one destination. A call counts for the last backend that it tried.
// An Edge with no Address has the calls that tried none, and those to backends beyond the number that is remembered.
type Edge struct {
	// Destination is the Service that a route chose, or else what was dialled.
	Destination string         `json:"destination"`
	Address     netip.AddrPort `json:"address,omitzero"`
	Pod         string         `json:"pod,omitempty"`
	MTLS        bool           `json:"mtls,omitempty"`
	// Background is set for calls that no request waits for: mirrored copies, and the sidecar's spans.
	Background bool `json:"background,omitempty"`

	// Calls ended within the last Seconds. A TCP connection is one call, and has no latency.
	Calls   uint64             `json:"calls,omitempty"`
	Seconds float64            `json:"seconds,omitempty"`
	Latency *latency.Histogram `json:"latency,omitempty"`
	// Failed counts those of Calls that failed. Retried counts the attempts that failed here and were made again.
	Failed  map[Cause]uint64 `json:"failed,omitempty"`
	Retried map[Cause]uint64 `json:"retried,omitempty"`
	// Abandoned counts those of Calls that the caller gave up before any reply. They are not among Failed.
	Abandoned uint64 `json:"abandoned,omitempty"`
	// LastFailure may be some minutes older than the counts, so that it still explains an ejection.
	LastFailure *CauseDetail `json:"lastFailure,omitempty"`

	// Open counts the requests and TCP connections that have not ended.
	Open int `json:"open,omitempty"`
	// SetAside is the backend's state if the balancer avoids it for failing.
	SetAside string `json:"setAside,omitempty"`
	// Down is set, on an Edge with no Address, if no call can be made. Connections may then be refused without being counted.
	Down *CauseDetail `json:"down,omitempty"`
}

// Cause is why a call failed: the sidecar's outrigger-error reason, or the application's own reply, as in "HTTP 500" or "gRPC UNAVAILABLE".
type Cause string

// CauseDetail is a Cause with what else is known of it.
type CauseDetail struct {
	Cause  Cause  `json:"cause"`
	Detail string `json:"detail,omitempty"`
}
