package dataplane

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/orca"
	"github.com/outrigger-mesh/outrigger/lb"
)

// exchange is one request and its reply, or one TCP connection, from the client's stream to a
// backend's. It is the one request path: every protocol and both directions go through it.
type exchange struct {
	previous, next *exchange
	// weight is the memory that the exchange is reckoned to hold, apart from its bodies.
	weight int64

	client *client
	down   message.Stream
	head   *message.Head
	start  time.Time
	// target is nil if there is no choice of backend: inbound, and passthrough.
	target *target
	slow   *exchangeTimers

	// replay is the body so far, kept until it is too long or the reply begins.
	replay   loop.Queue
	trailers []message.Field

	attempt attempt
	history
	// fallback is a backend that was passed over but is alive, for when all others have failed.
	fallback *mesh.Endpoint

	requestBytes, replyBytes int64
	sidecarTime              time.Duration
	status, grpcStatus       int

	headOnly, requestEnded, halfClosed, replayLost bool
	replied, replyEnded, tunnel, clientCongested   bool
	// counted is set while the exchange holds a place in its port's load or its cluster's.
	counted bool
	// tentative marks a connection made before the client spoke, and probe a health check.
	// Neither is reported as a request.
	tentative, probe bool
	done             bool
}

// exchangeTimers are apart because most exchanges need none.
type exchangeTimers struct {
	deadline loop.Timer
	// wait bounds the present step: a place in the queue, a retry's pause or an attempt.
	wait loop.Timer
	// accept delays the first credit for a long body.
	accept loop.Timer
}

func (x *exchange) timers() *exchangeTimers {
	if x.slow == nil {
		x.slow = &exchangeTimers{}
	}
	return x.slow
}

// spentExchange is an exchange that is reused once the calls that led to its end have returned.
type spentExchange exchange

func (x *spentExchange) RunDeferred() {
	p := x.client.proxy
	*x = spentExchange{}
	p.spares.Put((*exchange)(x))
}

func (c *client) newExchange(down message.Stream, head *message.Head, end bool) *exchange {
	p := c.proxy
	head.Fields = withoutClientID(head.Fields)
	x := p.spares.Get()
	x.client, x.down, x.head, x.start = c, down, head, p.loop.Now()
	x.headOnly, x.requestEnded, x.grpcStatus = end, end, noGRPCStatus
	p.exchanges.add(x)
	p.startWatchdog()
	return x
}

func (x *exchange) begin() {
	switch c := x.client; {
	case c.refusal.Reason != failure.None:
		x.finish(c.refusal)
	case c.proxy.exchanges.overweight(x, c.proxy.BufferBudget):
		x.shed()
	case c.direction == report.Inbound:
		x.beginInbound()
	default:
		x.beginOutbound()
	}
}

func (x *exchange) shed() {
	x.client.proxy.Observer.Limit(report.LimitRequests)
	x.finish(failure.Failure{Reason: failure.Overloaded, Detail: "too many requests are open for the sidecar's memory"})
}

// holdRequest stops the body while there is no backend to take it.
func (x *exchange) holdRequest() { x.down.Pause(true) }

func (x *exchange) finishIfEnded() {
	if x.requestEnded && x.replyEnded {
		x.finish(failure.Failure{})
	}
}

// requestSide is an exchange as the handler of the client's stream.
type requestSide exchange

func (r *requestSide) OnData(p []byte, end bool) {
	x := (*exchange)(r)
	x.requestBytes += int64(len(p))
	x.requestEnded = x.requestEnded || end
	up := x.attempt.stream
	if x.keep(p); x.done {
		return
	}
	if up == nil {
		x.holdRequest()
		return
	}
	up.SendData(p, end)
	x.finishIfEnded()
}

func (r *requestSide) OnTrailers(fields []message.Field) {
	x := (*exchange)(r)
	x.requestEnded = true
	if x.keepTrailers(fields); x.done {
		return
	}
	if up := x.attempt.stream; up != nil {
		up.SendTrailers(x.trailers)
	}
	x.finishIfEnded()
}

func (r *requestSide) OnHalfClose() {
	if r.halfClosed = true; r.attempt.stream != nil {
		r.attempt.stream.SendHalfClose()
	}
}

func (r *requestSide) OnCongestion(congested bool) {
	if r.clientCongested = congested; r.attempt.stream != nil {
		r.attempt.stream.Pause(congested)
	}
}

func (r *requestSide) OnFailure(why failure.Failure) {
	if r.client.linked && why.Reason.Side() == failure.Backend {
		why.Reason = failure.ClientGone // such as the caller's timeout
	}
	r.client.proxy.countOversize(why)
	(*exchange)(r).finish(why)
}

// replySide is an exchange as the handler of the backend's stream.
type replySide exchange

func (r *replySide) OnHead(head *message.Head, end bool) {
	x := (*exchange)(r)
	if head.Interim() {
		x.down.SendHead(head, false)
		return
	}
	if x.head.Version != message.Opaque {
		x.status = head.Status
	}
	x.noteReply(int(head.Terms.Load))
	x.noteFields(head.Fields, end)
	if x.retryAfterReply() {
		return
	}
	x.replied = true
	x.dropReplay()
	if x.tunnel = head.Tunnel; x.slow != nil {
		if x.slow.wait.Stop(); x.tunnel {
			x.slow.deadline.Stop()
		}
	}
	if x.target != nil && x.head.Version != message.Opaque {
		head.Fields = changeFields(head.Fields, x.target.config.Reply)
	} else if x.client.linked {
		head.Terms = message.Terms{Load: x.client.port.load - 1}
	}
	x.down.SendHead(head, end)
	x.noteReplyEnd(end)
}

// noteReply tells the balancer of a reply or a hand-back, and of the load that came with it over a link.
func (x *exchange) noteReply(load int) {
	if a := &x.attempt; a.picked {
		if a.endpoint.Identity == "" {
			load = -1
		}
		x.target.cluster.balancer.Replied(x.client.proxy.loop.Now(), a.pick, lb.Reply{Load: load})
	}
}

// noteFields reads what a reply's head or trailers say of its outcome and of the backend's load.
func (x *exchange) noteFields(fields []message.Field, last bool) {
	if last && x.head.Version == message.HTTP2 {
		x.grpcStatus = grpcStatus(fields)
	}
	if a := &x.attempt; a.picked && x.target.cluster.call.Balancing.Algorithm == lb.Weighted {
		if load, ok := orca.Parse(fields); ok {
			x.target.cluster.balancer.Report(x.client.proxy.loop.Now(), a.pick, load)
		}
	}
}

func (x *exchange) noteReplyEnd(end bool) {
	if x.replyEnded = end; end && x.head.Tunnel && !x.tunnel {
		x.requestEnded = true // an offer that was not taken up has no end of its own
	}
	x.finishIfEnded()
}

func (r *replySide) OnData(p []byte, end bool) {
	r.replyBytes += int64(len(p))
	r.down.SendData(p, end)
	(*exchange)(r).noteReplyEnd(end)
}

func (r *replySide) OnTrailers(fields []message.Field) {
	x := (*exchange)(r)
	x.noteFields(fields, true)
	x.down.SendTrailers(fields)
	x.noteReplyEnd(true)
}

func (r *replySide) OnCongestion(congested bool) { r.down.Pause(congested) }

func (r *replySide) OnFailure(why failure.Failure) { (*exchange)(r).attemptFailed(why) }
