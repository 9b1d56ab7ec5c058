package dataplane

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// discard drops a tentative exchange that turned out not to be needed.
func (x *exchange) discard() {
	if up := x.attempt.stream; up != nil {
		up.SendData(nil, true) // across a link too, the application sees a close and not a reset
	}
	x.finish(failure.Failure{})
}

// finish ends the exchange: it releases the backend, tells the client of a failure, and makes the record.
func (x *exchange) finish(why failure.Failure) {
	if x.done {
		return
	}
	x.done = true
	c, p := x.client, x.client.proxy
	p.exchanges.remove(x)
	x.dropReplay()
	if x.slow != nil {
		x.slow.deadline.Stop()
		x.slow.wait.Stop()
	}
	if x.target != nil {
		x.target.cluster.leave(x)
	} else if x.counted {
		c.port.load--
	}
	why.Progress = x.progress()
	var last report.Attempt
	attempted := x.attempt.open
	if attempted {
		last = x.endAttempt(why)
	}
	if why.Reason != failure.None && !x.replyEnded {
		x.tellClient(&why)
	}
	x.down.Close(why)
	if x.tentative || x.probe {
		return
	}
	record := x.record(why)
	if attempted {
		record.Attempts = append(record.Attempts, last)
	}
	p.Observer.Request(record)
	p.loop.Defer((*spentExchange)(x))
}

// progress is the furthest that the request may have got, over all its attempts.
func (x *exchange) progress() failure.Progress {
	switch {
	case x.replied:
		return failure.ReplyBegun
	case x.attempt.stream != nil && !x.attempt.failed:
		return failure.Sent
	default:
		return x.furthest
	}
}

// tellClient says what went wrong, in whichever way the client's protocol still allows.
func (x *exchange) tellClient(why *failure.Failure) {
	c := x.client
	switch {
	case c.linked:
		// The caller's sidecar makes the reply, or tries elsewhere.
		if why.Progress.Unprocessed() {
			why.Progress, why.Load = failure.HandedBack, c.port.load
		}
	case x.head.Version == message.Opaque || x.probe || why.Reason == failure.ClientGone || why.HasCode:
	case x.replied:
		if x.head.IsGRPC() {
			x.grpcStatus = why.Reason.GRPCStatus()
			x.down.SendTrailers(message.RefusalTrailers(x.head, *why))
		}
	case x.toOnePod() && (why.Reason == failure.ConnectFailed || why.Reason == failure.NotListening) && c.resetIfAlone():
	default:
		if why.Reason == failure.MTLSRequired || why.Reason == failure.BadRequest && c.http1 != nil || x.toOnePod() && unreachable(why.Reason) {
			c.retire()
		}
		if x.status = message.Refuse(x.down, x.head, *why); x.head.IsGRPC() {
			x.grpcStatus = why.Reason.GRPCStatus()
		}
	}
}

// resetIfAlone gives a client that dialled a pod the nearest thing to the failed connect that it
// would have had without us, unless it has other requests open.
func (c *client) resetIfAlone() bool {
	if c.http2 != nil {
		if c.http2.Streams() > 1 {
			return false
		}
		c.socket.Fail(failure.Failure{Reason: failure.ConnectFailed})
	}
	return true // an HTTP/1 stream that is closed with no reply resets its connection
}

func (x *exchange) record(why failure.Failure) *report.Request {
	record := x.client.startRecord(x.head, x.start)
	record.Status, record.GRPCStatus = x.status, x.grpcStatus
	record.RequestBytes, record.ReplyBytes = x.requestBytes, x.replyBytes
	record.Attempts = append(record.Attempts, x.attempts...)
	record.Duration = max(x.client.proxy.loop.Now().Sub(x.start), x.sidecarTime)
	if record.SidecarTime = x.sidecarTime; x.sidecarTime == 0 {
		record.SidecarTime = record.Duration
	}
	if x.target != nil {
		record.Cluster = x.target.cluster.config.Name
	}
	if !x.replyEnded {
		if record.Failure = why; why.Reason == failure.Dropped {
			record.DropCategory = why.Detail
		}
	}
	return record
}
