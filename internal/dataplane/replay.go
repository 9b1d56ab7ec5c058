package dataplane

import (
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const (
	// keptShare is the part of the budget, as a divisor, for bodies that are kept to be sent again.
	// They wait for no slow peer, so eviction never frees them.
	keptShare = 2
	// alwaysKept is the length up to which the limit on open requests is bound enough.
	alwaysKept = 1 << 10
)

// keep adds a piece of the body to the replay, or gives the replay up. With no room for a piece that
// no backend can take yet, it ends the exchange.
func (x *exchange) keep(piece []byte) {
	p, up := x.client.proxy, x.attempt.stream
	if x.replayLost || len(piece) == 0 {
		return
	}
	full := x.requestBytes > alwaysKept && p.keptBytes > p.BufferBudget/keptShare
	if full {
		p.Observer.Limit(report.LimitBuffers)
	}
	switch {
	case up == nil && full:
		x.finish(failure.Failure{Reason: failure.Overloaded, Detail: "too many bodies are waiting for the sidecar's memory"})
	case up != nil && (full || x.requestBytes > message.ReplayBytes && up.Committed()):
		x.dropReplay()
	default:
		before := p.loop.Buffers.Used()
		x.replay.Append(&p.loop.Buffers, piece)
		p.keptBytes += p.loop.Buffers.Used() - before
	}
}

func (x *exchange) dropReplay() {
	p := x.client.proxy
	before := p.loop.Buffers.Used()
	x.replayLost = true
	x.replay.Clear(&p.loop.Buffers)
	p.keptBytes -= before - p.loop.Buffers.Used()
}

// keepTrailers weighs them as it would a head, and ends an exchange that they make too heavy.
func (x *exchange) keepTrailers(fields []message.Field) {
	for _, f := range fields {
		// Copies, which do not keep the whole block alive.
		x.trailers = append(x.trailers, message.Field{Name: strings.Clone(f.Name), Value: strings.Clone(f.Value), Sensitive: f.Sensitive})
	}
	p, weight := x.client.proxy, weighFields(x.trailers)
	x.trailers = withoutClientID(x.trailers)
	if p.exchanges.burden(x, weight); weight > alwaysKept && p.exchanges.overweight(x, p.BufferBudget) {
		x.shed()
	}
}
