package telemetry

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// Failed reports whether a call ended in an error of the sidecar's or a server error of the
// application's. A client that hangs up does not count. Nor does a request that this pod handed back,
// unless it did so because its application is not listening or is overloaded.
func Failed(r *report.Request) bool {
	if isHandedBack(r) {
		return r.Failure.Reason == failure.NotListening || r.Failure.Reason == failure.Shed
	}
	if r.Failure.Reason != failure.None {
		return r.Failure.Reason != failure.ClientGone
	}
	if r.GRPCStatus < 0 {
		return r.Status >= 500
	}
	return failure.IsGRPCServerFault(r.GRPCStatus)
}

// IsHandBack reports whether a receiver returned a request for another to serve. Refusals, such as
// not-allowed, come back the same way, and are no hand-backs.
func IsHandBack(f failure.Failure) bool {
	switch f.Reason {
	case failure.Busy, failure.Draining, failure.NotListening, failure.WrongPod, failure.Shed:
		return f.Progress == failure.HandedBack
	}
	return false
}

func isHandedBack(r *report.Request) bool {
	return r.Direction == report.Inbound && IsHandBack(r.Failure)
}

// class numbers the pairs of protocol and status label, so that counting needs no map.
type class int

const (
	classTCP class = iota
	classHTTPNone
	classHTTP1xx
	classHTTP2xx
	classHTTP3xx
	classHTTP4xx
	classHTTP5xx
	classGRPC
	classCount = classGRPC + class(failure.GRPCStatuses)
)

func classOf(r *report.Request) class {
	switch {
	case r.Head.Version == message.Opaque:
		return classTCP
	case r.GRPCStatus >= 0:
		return classGRPC + class(failure.KnownGRPCStatus(r.GRPCStatus))
	case r.Status < 100:
		return classHTTPNone
	}
	return min(classHTTPNone+class(r.Status/100), classHTTP5xx)
}

func (c class) labels() (protocol, status string) {
	switch {
	case c == classTCP:
		return "tcp", "none"
	case c >= classGRPC:
		return "grpc", failure.GRPCStatusName(int(c - classGRPC))
	}
	return "http", [...]string{"none", "1xx", "2xx", "3xx", "4xx", "5xx"}[c-classHTTPNone]
}
