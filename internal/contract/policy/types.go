package policy

import (
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/lb"
)

// Source names where a setting came from.
type Source string

// The sources, from the weakest to the strongest.
const (
	FromDefault   Source = "default"
	FromNamespace Source = "namespace"
	FromXDS       Source = "xds"
	FromService   Source = "service"
	// FromRoute is a rule of the Gateway API.
	FromRoute Source = "route"
	FromPod   Source = "pod"
)

// Annotations holds values as they were typed, by full key ("outrigger.dev/window").
type Annotations map[string]string

// Layer is what one source says: people write Annotations, and xDS gives Overrides that are valid already.
type Layer struct {
	Source      Source
	Annotations Annotations
	Overrides   Overrides
}

// Setting is one effective value and the reason for it.
type Setting struct {
	// Name is the annotation's key without the prefix.
	Name   string `json:"name"`
	Value  string `json:"value"`
	Source Source `json:"source"`
	// Problems describes the invalid values that were passed over.
	Problems []string `json:"problems,omitempty"`
}

// Call is the effective policy for calls to one destination. A zero number means off.
type Call struct {
	Balancing   lb.Config
	HashKey     HashKey
	HealthCheck HealthCheck
	Timeout     time.Duration
	RetryOn     RetryOn
	Retries     int
	Hedge       Hedge
	MaxInFlight int
	Fallback    Fallback
	// TrafficShare is the share of connections, from 0 to 1, that are balanced per request.
	TrafficShare float64
}

// StrictHash reports whether a key keeps to its backend whatever that backend's load.
func (c *Call) StrictHash() bool {
	return c.Balancing.Algorithm == lb.Hash && c.Balancing.HashLoadFactor == 0
}

// HashSource is the part of a request that is hashed.
type HashSource uint8

// The hash sources.
const (
	HashSourceIP HashSource = iota
	HashHeader
	HashCookie
	HashQuery
	HashPath
)

// HashKey selects what the hash balancer hashes.
type HashKey struct {
	Source HashSource
	// Name is the header, cookie or query parameter.
	Name string
}

// CheckKind is the protocol of an active health check.
type CheckKind uint8

// The kinds of health check.
const (
	CheckOff CheckKind = iota
	CheckTCP
	CheckGRPC
	CheckHTTP
)

// HealthCheck says how the window's backends are probed.
type HealthCheck struct {
	Kind CheckKind
	Path string
}

// RetryOn lists the outcomes after which a request that may have been processed is sent again.
type RetryOn struct {
	// ServerError is any 5xx status; Statuses names single ones.
	ServerError bool
	Statuses    []int
	// GRPCCodes has bit n set for gRPC status n.
	GRPCCodes uint32
	// Reset is a connection or stream that ended before the reply began.
	Reset         bool
	NonIdempotent bool
}

// ListsStatus reports whether an HTTP status is one of the outcomes.
func (on *RetryOn) ListsStatus(status int) bool {
	return on.ServerError && status/100 == 5 || slices.Contains(on.Statuses, status)
}

// ListsGRPCStatus reports whether a gRPC status is one of the outcomes.
func (on *RetryOn) ListsGRPCStatus(code int) bool {
	return code >= 0 && code < 32 && on.GRPCCodes&(1<<code) != 0
}

// PortRange is an inclusive range of ports.
type PortRange struct{ First, Last uint16 }

// Ports is a set of ports.
type Ports []PortRange

// FirstIn returns a port that is in both sets, if there is one.
func (p Ports) FirstIn(other Ports) (port uint16, found bool) {
	for _, a := range p {
		for _, b := range other {
			if first := max(a.First, b.First); first <= min(a.Last, b.Last) {
				return first, true
			}
		}
	}
	return 0, false
}

// Contains reports whether port is in the set.
func (p Ports) Contains(port uint16) bool {
	for _, r := range p {
		if r.First <= port && port <= r.Last {
			return true
		}
	}
	return false
}
