package exchange

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/tracing"
)

// Trace joins or starts a trace for a client's HTTP request, if the pod traces. Call it before Start.
func (x *Exchange) Trace() {
	if sampler := x.factory.Sampler; sampler != nil {
		x.trace = sampler.Start(x.head)
	}
}

// spanID is drawn on first use, so that a request that is not traced draws none.
func (a *attempt) spanID() report.SpanID {
	if a.span == 0 {
		a.span = tracing.NewSpanID()
	}
	return a.span
}

func (x *Exchange) endSpan(a *attempt, result Result) {
	span := report.AttemptSpan{Attempt: result.Attempt, ID: a.spanID(), Start: a.start, GRPCStatus: result.GRPCStatus}
	x.trace.Attempts = append(x.trace.Attempts, span)
}
