// Package api holds the JSON that the admin port serves and the outrigger command reads.
// Fields may be added; none is renamed or removed. Durations are in seconds.
package api

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/latency"
)

// Port is the admin port. It listens on loopback only.
const Port = 15000

// Status is the reply of /status.
type Status struct {
	Version string    `json:"version"`
	Now     time.Time `json:"now"`
	Started time.Time `json:"started"`
	Pod     Pod       `json:"pod"`

	Ready bool `json:"ready"`
	// Blockers says why the sidecar is not ready.
	Blockers []string `json:"blockers"`
	Draining bool     `json:"draining"`
	// SourceAddress is whose address the application sees on a connection: "caller" or "pod". It is empty until the sidecar is ready.
	SourceAddress string `json:"sourceAddress,omitempty"`

	ControlPlane ControlPlane `json:"controlPlane"`
	Certs        Certs        `json:"certs"`

	// Shed is absent unless the pod has shed: auto.
	Shed *Shed `json:"shed,omitempty"`

	// Findings is what is wrong now, the worst first.
	Findings     []Finding `json:"findings"`
	Traffic      []Traffic `json:"traffic"`
	Destinations []Summary `json:"destinations"`
	// Callers is as in /callers, without their calls.
	Callers Callers `json:"callers"`
	// Events is the latest first.
	Events []Event `json:"events"`
}

// Shed is the state of load shedding.
type Shed struct {
	// Limits holds the ports that are overloaded now.
	Limits []ShedLimit `json:"limits"`
}

// ShedLimit is the backlog beyond which a port's requests are shed.
type ShedLimit struct {
	Port  uint16 `json:"port"`
	Limit int    `json:"limit"`
}

// Pod is what the sidecar knows of its own pod.
type Pod struct {
	// Name is "namespace/name".
	Name     string `json:"name"`
	Identity string `json:"identity,omitempty"`
	Node     string `json:"node,omitempty"`
	Zone     string `json:"zone,omitempty"`
	Workload string `json:"workload,omitempty"`
	// Index and Replicas place the pod's windows. Replicas is zero if the pod has no place yet.
	Index    int `json:"index"`
	Replicas int `json:"replicas"`
}

// ControlPlane is the state of the xDS stream.
type ControlPlane struct {
	Server    string `json:"server"`
	Connected bool   `json:"connected"`
	// AgeSeconds is the time since the server was last heard from, or if it never was, since the sidecar started.
	AgeSeconds float64   `json:"ageSeconds"`
	LastUpdate time.Time `json:"lastUpdate,omitzero"`
	LastError  string    `json:"lastError,omitempty"`
	// Streams counts the streams opened, and Stalls those given up because the server fell silent.
	Streams uint64 `json:"streams"`
	Stalls  uint64 `json:"stalls"`
	// Updates and Rejections count accepted and refused responses.
	Updates       uint64 `json:"updates"`
	Rejections    uint64 `json:"rejections"`
	LastRejection string `json:"lastRejection,omitempty"`
	Resources     int    `json:"resources"`
	// Held counts the destinations whose vanished endpoints are being kept.
	Held int `json:"held"`
	// Problems describes the resources that are rejected, missing or held now.
	Problems []string `json:"problems,omitempty"`
}

// Certs is the reply of /certs. It never holds a key.
type Certs struct {
	// Source is empty if the sidecar runs without mutual TLS.
	Source   string `json:"source"`
	Identity string `json:"identity,omitempty"`
	// Chain starts with the pod's own certificate. It is empty until one has arrived.
	Chain []Certificate `json:"chain"`
	Roots []Certificate `json:"roots"`
	// Unusable says why peers would refuse the certificate, if they would.
	Unusable string    `json:"unusable,omitempty"`
	RenewAt  time.Time `json:"renewAt,omitzero"`
	// Renewals counts certificates after the first, and Failures the attempts to get one that failed.
	Renewals uint64 `json:"renewals"`
	Failures uint64 `json:"failures"`
	// Error is what is wrong with the source now, even if the certificate in hand is still good.
	Error string `json:"error,omitempty"`
}

// Expires returns when the pod's own certificate expires, or the zero time if there is none.
func (c Certs) Expires() time.Time {
	if len(c.Chain) == 0 {
		return time.Time{}
	}
	return c.Chain[0].NotAfter
}

// RootsExpire returns when the last root expires.
func (c Certs) RootsExpire() (last time.Time) {
	for _, root := range c.Roots {
		if root.NotAfter.After(last) {
			last = root.NotAfter
		}
	}
	return last
}

// Certificate describes one X.509 certificate.
type Certificate struct {
	Subject   string    `json:"subject"`
	Issuer    string    `json:"issuer"`
	Serial    string    `json:"serial"`
	SHA256    string    `json:"sha256"`
	NotBefore time.Time `json:"notBefore"`
	NotAfter  time.Time `json:"notAfter"`
	PEM       string    `json:"pem"`
}

// Severity ranks findings.
type Severity string

// The severities.
const (
	// Error means that calls fail.
	Error Severity = "error"
	// Warning means that something needs attention, though calls may succeed.
	Warning Severity = "warning"
)

// Code names a kind of finding, for scripts.
type Code string

// The kinds of finding.
const (
	NotReady              Code = "not-ready"
	Draining              Code = "draining"
	ControllerUnreachable Code = "controller-unreachable"
	ConfigProblem         Code = "config-problem"
	DataPathStuck         Code = "data-path-stuck"
	NoCertificate         Code = "no-certificate"
	CertificateExpired    Code = "certificate-expired"
	RenewalFailing        Code = "renewal-failing"
	RootExpiring          Code = "root-expiring"
	BadAnnotation         Code = "bad-annotation"
	RulesMissing          Code = "rules-missing"
	ConnectionsRefused    Code = "connections-refused"
	NoEndpoints           Code = "no-endpoints"
	InvalidBackend        Code = "invalid-backend"
	FallingBack           Code = "falling-back"
	BackendEjected        Code = "backend-ejected"
	BackendFailing        Code = "backend-failing"
	Panicking             Code = "panicking"
	IdentityRefused       Code = "identity-refused"
	WouldRefuse           Code = "would-refuse"
	HandshakeFailing      Code = "handshake-failing"
	CallsFailing          Code = "calls-failing"
	ApplicationErrors     Code = "application-errors"
)

// Finding is one thing that is wrong.
type Finding struct {
	Severity Severity `json:"severity"`
	Code     Code     `json:"code"`
	// Subject is the destination or port concerned; empty means the sidecar itself.
	Subject string `json:"subject,omitempty"`
	Message string `json:"message"`
	Advice  string `json:"advice,omitempty"`
}

// Traffic is the calls to one destination, or to one of the pod's own ports.
type Traffic struct {
	Direction   string `json:"direction"`
	Destination string `json:"destination"`
	// Requests and Failed count since the destination was first called. A TCP connection is one request.
	Requests uint64 `json:"requests"`
	Failed   uint64 `json:"failed"`
	// Hedges counts the attempts that were made beside a slow one, and HedgesWon those that took its place.
	Hedges    uint64 `json:"hedges,omitempty"`
	HedgesWon uint64 `json:"hedgesWon,omitempty"`
	Recent    Recent `json:"recent"`
	// Failures holds the sidecar's own errors by reason, the latest first.
	Failures []Failure `json:"failures,omitempty"`
}

// Recent sums up about the last ten seconds. Percentiles are within 3.2%, and leave TCP out.
type Recent struct {
	// Requests ended within the last Seconds.
	Requests  uint64  `json:"requests,omitempty"`
	Seconds   float64 `json:"seconds,omitempty"`
	PerSecond float64 `json:"perSecond"`
	// FailedShare is from 0 to 1. ApplicationShare is the part of all calls that the application itself failed.
	FailedShare      float64 `json:"failedShare"`
	ApplicationShare float64 `json:"applicationShare"`
	// RefusedShare, which only a Caller has, is the part of all calls that the policy refused. FailedShare includes it.
	RefusedShare      float64 `json:"refusedShare,omitempty"`
	P50Seconds        float64 `json:"p50Seconds"`
	P99Seconds        float64 `json:"p99Seconds"`
	SidecarP99Seconds float64 `json:"sidecarP99Seconds"`
	// Latency is what P50Seconds and P99Seconds were read from. Those of several pods can be merged.
	Latency *latency.Histogram `json:"latency,omitempty"`
}

// ServerError is the Reason of a backend's last failure, if that was a reply of its application's.
const ServerError = "server-error"

// Failure is the latest failure of one kind.
type Failure struct {
	Reason string `json:"reason"`
	Side   string `json:"side"`
	Detail string `json:"detail"`
	// Caller is the identity, or else the address, of the latest inbound caller. Count is of all callers.
	Caller string    `json:"caller,omitempty"`
	Count  uint64    `json:"count,omitempty"`
	Time   time.Time `json:"time"`
}

// Event is something rare that happened Count times, last at Time.
type Event struct {
	Time        time.Time `json:"time"`
	Kind        string    `json:"kind"`
	Destination string    `json:"destination,omitempty"`
	Message     string    `json:"message"`
	Count       int       `json:"count"`
}

// Logging is the reply of /logging.
type Logging struct {
	Level     string `json:"level"`
	AccessLog bool   `json:"accessLog"`
}

// Problem is the body with which a route refuses a request.
type Problem struct {
	Error string `json:"error"`
}
