// Package report is what the data path tells the outside: records as things happen, and its state on request.
package report

import (
	"net/netip"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// Observer hears of everything that the data path does. Every call comes from the data path's one
// goroutine, so none may block, and nothing behind a pointer may be kept after the call.
type Observer interface {
	// Request is called when a request or a TCP connection has ended.
	Request(*Request)
	// Connection is called with +1 when a connection opens and -1 when it closes.
	Connection(direction Direction, kind ConnectionKind, change int)
	// Handshake is called with "ok" or with the reason for which a TLS handshake failed.
	Handshake(direction Direction, result string)
	// Limit is called when a limit refuses something.
	Limit(Limit)
	Event(Event)
	// Forget is called when the last destination with this name has been dropped as idle.
	Forget(destination string)
}

// Direction tells calls by the pod from calls to it.
type Direction string

// The directions.
const (
	Outbound Direction = "outbound"
	Inbound  Direction = "inbound"
)

// ConnectionKind says who is at the other end of a connection.
type ConnectionKind string

// The kinds of connection.
const (
	ClientConnection  ConnectionKind = "client"
	BackendConnection ConnectionKind = "backend"
	LinkConnection    ConnectionKind = "link"
)

// Limit names one of the sidecar's own bounds.
type Limit string

// The limits.
const (
	LimitHeadSize      Limit = "head-size"
	LimitHeadTime      Limit = "head-time"
	LimitStreams       Limit = "streams"
	LimitFlood         Limit = "http2-flood"
	LimitBuffers       Limit = "buffered-bytes"
	LimitRequests      Limit = "open-requests"
	LimitDescriptors   Limit = "descriptors"
	LimitHandshakes    Limit = "handshakes"
	LimitInFlight      Limit = "max-in-flight"
	LimitRetryBudget   Limit = "retry-budget"
	LimitShed          Limit = "shed"
	LimitHedgeBudget   Limit = "hedge-budget"
	LimitHedgeQueueing Limit = "hedge-queueing"
	LimitMirrors       Limit = "mirrors"
)

// The Destination of outbound connections that are passed through untouched.
const (
	// Passthrough is for addresses outside the cluster.
	Passthrough = "passthrough"
	// PassthroughUnknown is for addresses inside the cluster that nothing is known to own.
	PassthroughUnknown = "passthrough-unknown"
)

// Request is the record of one request or TCP connection.
type Request struct {
	Direction Direction
	// Destination is bounded: a destination's name, or for inbound calls a declared port or "other".
	Destination string
	// Cluster is the xDS cluster that the route chose, if any.
	Cluster string
	// Routing is nil unless a rule, a fallback or a mirror chose the backend.
	Routing        *Routing
	Client, Dialed netip.AddrPort
	// ClientID is the verified identity of an inbound caller.
	ClientID string

	// Head is never nil; for TCP its Version is message.Opaque.
	Head *message.Head
	// Status is the final status that the client was sent, or zero.
	Status int
	// GRPCStatus is -1 unless the reply had a gRPC status.
	GRPCStatus int
	Failure    failure.Failure
	// ClosedBeforeReply is set if the client closed its side first, which is how an HTTP/1 client gives up. The backend may still answer.
	ClosedBeforeReply bool
	// DropCategory is set if Failure's reason is failure.Dropped.
	DropCategory string

	Start    time.Time
	Duration time.Duration
	// SidecarTime is the part of Duration before the last attempt was on a connection to its backend.
	SidecarTime              time.Duration
	RequestBytes, ReplyBytes int64
	Attempts                 []Attempt
	// Trace is nil unless the request was traced. Unlike the rest, it may be kept.
	Trace *Trace
}

// Attempt is one try at one backend.
type Attempt struct {
	// Endpoint is nil for inbound calls and passthrough.
	Endpoint *mesh.Endpoint
	Duration time.Duration
	Status   int
	Failure  failure.Failure
	// Hedge marks an attempt that was made beside another. Lost marks the one of the two that was given up.
	Hedge, Lost bool
}

// EventKind classifies events.
type EventKind string

// The kinds of event.
const (
	EventConfig    EventKind = "config"
	EventEjection  EventKind = "ejection"
	EventRecovery  EventKind = "recovery"
	EventBackend   EventKind = "backend"
	EventHandshake EventKind = "handshake"
	EventDrain     EventKind = "drain"
)

// Event is something rare that an operator may want to know of.
type Event struct {
	Time        time.Time `json:"time"`
	Kind        EventKind `json:"kind"`
	Destination string    `json:"destination,omitempty"`
	Message     string    `json:"message"`
}
