package dataplane

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/rawtcp"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/lb"
)

// attempt is one try at one backend.
type attempt struct {
	// endpoint is nil if there was no choice of backend.
	endpoint *mesh.Endpoint
	pick     lb.Pick
	backend  *backend
	// stream is nil until there is a connection. socket is that connection, or the dial for it.
	stream message.BackendStream
	socket *loop.Socket
	start  time.Time
	// unanswered counts the watchdog's rounds in which the backend acknowledged nothing.
	unanswered int32

	open, picked, failed bool
	// insist is set if there is no better place to go.
	insist bool
}

// try starts the next attempt.
func (x *exchange) try() {
	c := x.client
	now := c.proxy.loop.Now()
	x.attempt = attempt{start: now, open: true}
	switch {
	case x.target != nil:
		x.tryPicked()
	case c.direction == report.Outbound:
		x.connect(c.proxy.backend(backendKey{address: c.dialed, untouched: true}))
	case c.private != nil:
		x.connect(c.private)
	case x.head.Version == message.Opaque && c.port.protocol == mesh.HTTP && !x.head.Terms.Probe:
		x.parseInProcess()
	default:
		x.connect(c.proxy.cachedBackend(&c.port.application, backendKey{address: c.dialed, local: true}))
	}
}

func (x *exchange) tryPicked() {
	a, cluster := &x.attempt, x.target.cluster
	if a.pick, a.picked = x.pick(); a.picked {
		a.endpoint, a.insist = cluster.endpoints[a.pick.Index], a.pick.LastResort
		switch earlier := x.earlierFailure(a.endpoint); {
		case unreachable(earlier):
			cluster.balancer.Done(a.start, a.pick, lb.Cancelled)
			a.picked = false
		case earlier == failure.Draining:
			a.insist = true
		}
	}
	if !a.picked {
		if a.endpoint, x.fallback, a.insist = x.fallback, nil, true; a.endpoint == nil {
			a.open = false
			x.finish(x.lastFailure())
			return
		}
	}
	if b := cluster.backend(a.endpoint); b.stalled() && !a.insist {
		x.moveOn()
	} else {
		x.connect(b)
	}
}

// moveOn leaves a backend that is not answering, before anything was sent to it.
func (x *exchange) moveOn() {
	x.fallback = x.attempt.endpoint
	x.attemptFailed(failure.Failure{Reason: failure.ConnectFailed, Detail: x.fallback.Address.String() + " is not answering"})
}

func (x *exchange) connect(b *backend) {
	x.attempt.backend = b
	b.users++
	if b.acquire(x); !x.done && x.attempt.stream == nil {
		x.holdRequest()
	}
}

// attach sends the request, as far as it has come, on a backend's stream.
func (x *exchange) attach(stream message.BackendStream, socket *loop.Socket) {
	a, p := &x.attempt, x.client.proxy
	a.stream, a.socket = stream, socket
	x.sidecarTime = time.Since(x.start)
	if a.endpoint != nil {
		x.head.Terms = message.Terms{PodUID: a.endpoint.UID, Insist: a.insist, Probe: x.probe && x.head.Version == message.Opaque}
		if a.picked && a.pick.BusyAbove >= 0 {
			x.head.Terms.Refusable, x.head.Terms.Load = true, int32(a.pick.BusyAbove)
		}
	}
	if x.target != nil && x.target.route.AttemptTimeout > 0 && x.head.Version != message.Opaque {
		p.loop.After(&x.timers().wait, x.target.route.AttemptTimeout, func() {
			x.attemptFailed(failure.Failure{Reason: failure.Timeout, Progress: failure.Sent, Detail: "no reply within the route's timeout for one attempt"})
		})
	}
	x.resumeRequest()
	stream.Pause(x.clientCongested)
	if stream.SendHead(x.head, x.headOnly); !x.headOnly {
		for piece := range x.replay.Pieces() {
			stream.SendData(piece, false)
		}
		if len(x.trailers) > 0 {
			stream.SendTrailers(x.trailers)
		} else if x.requestEnded {
			stream.SendData(nil, true)
		}
	}
	if x.halfClosed {
		stream.SendHalfClose()
	}
}

// resumeRequest lets the body flow. On a link that means credit, which cannot be taken back, so a long
// body waits one turn: by then it shows if the application had already closed the pooled connection.
func (x *exchange) resumeRequest() {
	long := x.head.Length == message.UnknownLength || x.head.Length > message.ReplayBytes
	if pooled := x.head.Version == message.HTTP10 || x.head.Version == message.HTTP11; x.client.linked && pooled && long {
		x.holdRequest()
		x.client.proxy.loop.After(&x.timers().accept, 0, func() { x.down.Pause(false) })
		return
	}
	x.down.Pause(false)
}

func (x *exchange) attachTCP(socket *loop.Socket) {
	stream := rawtcp.New(socket, failure.BackendReset)
	stream.Start((*replySide)(x))
	x.attach(stream, socket)
	(*replySide)(x).OnHead(link.Connected(message.Terms{}), false)
}

// endAttempt releases the backend, and tells the balancer how it did.
func (x *exchange) endAttempt(why failure.Failure) report.Attempt {
	a, now := &x.attempt, x.client.proxy.loop.Now()
	if x.slow != nil {
		x.slow.wait.Stop()
		x.slow.accept.Stop()
	}
	if a.stream != nil {
		a.stream.Close(why)
	}
	if a.backend != nil {
		a.backend.release(x)
	}
	if x.replyEnded {
		why = failure.Failure{}
	}
	if a.picked {
		cluster := x.target.cluster
		outcome := x.outcome(why)
		cluster.balancer.Done(now, a.pick, outcome)
		if outcome == lb.Unreachable || outcome == lb.Failure && why.Reason != failure.None || why.Reason == failure.NotAllowed {
			cluster.lastFailures[a.endpoint.ID] = pastFailure{why, now}
		}
	}
	record := report.Attempt{Endpoint: a.endpoint, Duration: now.Sub(a.start), Status: x.status, Failure: why}
	*a = attempt{}
	return record
}

func unreachable(reason failure.Reason) bool {
	switch reason {
	case failure.ConnectFailed, failure.HandshakeFailed, failure.NotListening, failure.WrongPod:
		return true
	default:
		return false
	}
}

// serverFaults has a bit for each gRPC status that blames the server: UNKNOWN, DEADLINE_EXCEEDED,
// INTERNAL, UNAVAILABLE and DATA_LOSS.
const serverFaults = 1<<2 | 1<<4 | 1<<13 | 1<<14 | 1<<15

func hasCode(set uint32, code int) bool { return code >= 0 && code < 32 && set&(1<<code) != 0 }

func (x *exchange) outcome(why failure.Failure) lb.Outcome {
	switch {
	case why.Reason == failure.Busy:
		return lb.HandedBackBusy
	case why.Reason == failure.Draining:
		return lb.HandedBackDraining
	case unreachable(why.Reason):
		return lb.Unreachable
	case x.status >= 500 || hasCode(serverFaults, x.grpcStatus):
		return lb.Failure
	case x.tentative:
		return lb.Cancelled
	case why.Reason == failure.None || x.tunnel:
		return lb.Success // a reset is an ordinary end for a byte stream
	case why.Reason.Side() != failure.Backend || why.Reason == failure.Refused || why.Progress == failure.SentOnReused:
		return lb.Cancelled
	default:
		return lb.Failure
	}
}
