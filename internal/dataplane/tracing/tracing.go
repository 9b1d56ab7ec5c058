// Package tracing decides which requests are traced, and reads and writes their W3C and B3 headers.
// A request that is not traced keeps its headers as they came, and allocates nothing.
package tracing

import (
	"encoding/binary"
	"math/rand/v2"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const (
	// maxStateBytes is the length of tracestate that W3C asks to have kept. A longer one is passed on, but left out of spans.
	maxStateBytes = 512
	// A head that is within these margins of the limits starts no trace, since one more field might get it refused.
	spareFields = 8
	spareBytes  = 1 << 10
)

// Sampler decides which requests are traced.
type Sampler struct {
	// share is that of the requests with no context that start a trace.
	share float64
}

// NewSampler returns nil if the pod has no trace-endpoint.
func NewSampler(receiving *policy.Receiving) *Sampler {
	if receiving.TraceEndpoint == "" {
		return nil
	}
	return &Sampler{share: receiving.TraceShare}
}

// Start returns an HTTP request's part in a trace, or nil if it has none. If it starts a trace, it adds traceparent to the head.
func (s *Sampler) Start(head *message.Head) *report.Trace {
	if hasContext(head.Fields) {
		return join(head.Fields)
	}
	if rand.Float64() >= s.share || len(head.Fields) > message.MaxFields-spareFields || head.WireBytes > message.MaxHeadBytes-spareBytes {
		return nil
	}
	trace := &report.Trace{Span: NewSpanID()}
	binary.BigEndian.PutUint64(trace.ID[:], rand.Uint64())
	binary.BigEndian.PutUint64(trace.ID[8:], uint64(NewSpanID()))
	head.Fields = append(head.Fields, message.Field{Name: traceparentField, Value: formatTraceparent(trace.ID, trace.Span, "01")})
	return trace
}

// hasContext reports whether the client has a trace or has decided against one. What cannot be read counts too:
// it may mean something to the application, so it is not replaced.
func hasContext(fields []message.Field) bool {
	for i := range fields {
		if f := &fields[i]; f.Is(traceparentField) || f.Is(b3Field) || f.Is(b3TraceField) || f.Is(b3SampledField) {
			return true
		}
	}
	return false
}

// join follows W3C's header if it is valid, and otherwise B3's.
func join(fields []message.Field) *report.Trace {
	var state string
	parent, ok := readTraceparent(fields)
	if ok {
		state, _ = only(fields, tracestateField)
	} else {
		parent, ok = readB3(fields)
	}
	if !ok || !parent.sampled {
		return nil
	}
	trace := &report.Trace{ID: parent.trace, Parent: parent.span, Span: NewSpanID()}
	if len(state) <= maxStateBytes {
		trace.State = strings.Clone(state)
	}
	return trace
}

// NewSpanID returns a random ID.
func NewSpanID() report.SpanID { return report.SpanID(max(1, rand.Uint64())) }

// SetParent makes an attempt's span the parent of whatever the backend does, in each header that names the trace.
// It adds none, so one that a route has removed stays removed.
func SetParent(fields []message.Field, trace *report.Trace, attempt report.SpanID) {
	setTraceparent(fields, trace, attempt)
	setB3(fields, trace, attempt)
}
