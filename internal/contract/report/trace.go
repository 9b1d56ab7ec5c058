package report

import "time"

// TraceID names a trace. One of B3's short IDs fills its second half.
type TraceID [16]byte

// SpanID names a span. Zero is none.
type SpanID uint64

// Trace is one request's part in a sampled trace: a span for the request, and below it one for each attempt.
type Trace struct {
	ID TraceID
	// Parent is the client's span, or zero if the sidecar started the trace.
	Parent, Span SpanID
	// State is W3C's tracestate.
	State string
	// Attempts is in the order in which they ended.
	Attempts []AttemptSpan
}

// AttemptSpan is an attempt of a traced request.
type AttemptSpan struct {
	Attempt
	ID    SpanID
	Start time.Time
	// GRPCStatus is -1 unless the reply had a gRPC status.
	GRPCStatus int
}
