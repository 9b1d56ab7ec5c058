package api

import (
	"net/netip"
	"time"
)

// Record is one finished request or TCP connection: a line of /tap or of the access log.
type Record struct {
	Time        time.Time      `json:"time"`
	Direction   string         `json:"direction"`
	Destination string         `json:"destination"`
	Cluster     string         `json:"cluster,omitempty"`
	Client      netip.AddrPort `json:"client"`
	ClientID    string         `json:"clientId,omitempty"`
	Dialed      netip.AddrPort `json:"dialed"`

	// Route is the HTTPRoute or GRPCRoute that the request matched, as "namespace/name", and Rule is its rule's name or index.
	Route string `json:"route,omitempty"`
	Rule  string `json:"rule,omitempty"`
	// Backend is the Service that a rule, a fallback or a mirror sent the request to.
	Backend string `json:"backend,omitempty"`
	// MirrorOf is set if the request is a copy, to the destination of the original.
	MirrorOf string `json:"mirrorOf,omitempty"`

	Protocol string `json:"protocol"`
	Method   string `json:"method,omitempty"`
	Host     string `json:"host,omitempty"`
	// Path includes the query, with only the values that were asked for by name.
	Path string `json:"path,omitempty"`
	// TraceID comes from a W3C or B3 header.
	TraceID   string `json:"traceId,omitempty"`
	RequestID string `json:"requestId,omitempty"`
	// Headers is sent by /tap only, and only when asked for.
	Headers []Header `json:"headers,omitempty"`

	Status     int    `json:"status,omitempty"`
	GRPCStatus string `json:"grpcStatus,omitempty"`
	// Error is the outrigger-error reason, Side who is blamed, and Detail more about it.
	Error  string `json:"error,omitempty"`
	Side   string `json:"side,omitempty"`
	Detail string `json:"detail,omitempty"`

	Seconds        float64   `json:"seconds"`
	SidecarSeconds float64   `json:"sidecarSeconds"`
	RequestBytes   int64     `json:"requestBytes"`
	ReplyBytes     int64     `json:"replyBytes"`
	Attempts       []Attempt `json:"attempts,omitempty"`

	// Skipped counts the matching requests that /tap left out before this one, to keep up.
	Skipped uint64 `json:"skipped,omitempty"`
}

// Header is one request header.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Attempt is one try at one backend.
type Attempt struct {
	Address netip.AddrPort `json:"address,omitzero"`
	Pod     string         `json:"pod,omitempty"`
	Node    string         `json:"node,omitempty"`
	MTLS    bool           `json:"mtls"`
	Status  int            `json:"status,omitempty"`
	Error   string         `json:"error,omitempty"`
	Detail  string         `json:"detail,omitempty"`
	// HandedBack is set if the backend returned the request unprocessed.
	HandedBack bool `json:"handedBack,omitempty"`
	// Hedge is set if the attempt was made beside another. Lost is set on whichever of the two failed or was cancelled first.
	Hedge   bool    `json:"hedge,omitempty"`
	Lost    bool    `json:"lost,omitempty"`
	Seconds float64 `json:"seconds"`
}
