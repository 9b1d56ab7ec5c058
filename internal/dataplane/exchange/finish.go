package exchange

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// Discard finishes a TCP exchange that turned out not to be needed.
func (x *Exchange) Discard() {
	if up := x.attempt.stream; up != nil {
		up.SendData(nil, true) // so that the application sees a close and not a reset, across a link too
	}
	x.Finish(failure.Failure{})
}

// Finish ends the exchange: it releases the backend, tells the client of a failure, and makes the
// record. Further calls in the same turn do nothing.
func (x *Exchange) Finish(why failure.Failure) {
	if x.finished {
		return
	}
	x.finished = true
	x.list.remove(x)
	x.factory.open--
	x.addMemory(-x.memory)
	x.dropReplay()
	if x.timers != nil {
		x.timers.deadline.Stop()
		x.timers.wait.Stop()
	}
	x.cancelHedge()
	why.Progress = x.progress()
	var last report.Attempt
	attempted := x.attempt.open
	if attempted {
		last = x.endAttempt(why)
	}
	x.upstream.Done(x)
	if why.Reason != failure.None && !x.replyEnded {
		why = x.client.Refuse(x, why)
	}
	x.down.Close(why)
	record := x.record(why)
	if attempted {
		record.Attempts = append(record.Attempts, last)
	}
	x.client.Record(record)
	x.factory.Loop.Recycle((*recycled)(x))
}

// progress is the furthest that the request may have got, over all its attempts.
func (x *Exchange) progress() failure.Progress {
	switch {
	case x.replyBegun:
		return failure.ReplyBegun
	case x.attempt.stream != nil && !x.attempt.failed:
		return failure.Sent
	default:
		return x.history.furthest
	}
}

// SendRefusal gives an HTTP client the sidecar's own reply to a failure. If the backend's reply has
// begun, only gRPC has a way left to say why it ends.
func (x *Exchange) SendRefusal(why failure.Failure) {
	grpc := x.head.IsGRPC()
	if grpc {
		x.grpcStatus = why.GRPCStatus()
	}
	if !x.replyBegun {
		x.status = message.Refuse(x.down, x.head, why)
	} else if grpc {
		x.down.SendTrailers(message.RefusalTrailers(x.head, why))
	}
}

// NewRecord returns an empty record for a request, which is valid until the next call.
func (f *Factory) NewRecord(head *message.Head, start time.Time) *report.Request {
	f.record = report.Request{Head: head, GRPCStatus: NoGRPCStatus, Start: start, Attempts: f.record.Attempts[:0]}
	return &f.record
}

// SetDestination fixes the name under which the request is reported, in case its connection's changes meanwhile.
func (x *Exchange) SetDestination(name string) { x.destination = name }

// SetCluster names, for the record, the cluster that a route chose. routing may be nil.
func (x *Exchange) SetCluster(name string, routing *report.Routing) {
	x.cluster, x.routing = name, routing
}

func (x *Exchange) record(why failure.Failure) *report.Request {
	record := x.factory.NewRecord(x.head, x.start)
	record.Destination, record.Routing = x.destination, x.routing
	record.Cluster, record.Status, record.GRPCStatus = x.cluster, x.status, x.grpcStatus
	record.RequestBytes, record.ReplyBytes = x.requestBytes, x.replyBytes
	record.Attempts = append(record.Attempts, x.history.attempts...)
	record.Duration = max(x.factory.Loop.Now().Sub(x.start), x.sidecarTime)
	record.SidecarTime, record.Trace = x.sidecarTime, x.trace
	record.ClosedBeforeReply = x.closedBeforeReply
	if x.sidecarTime == 0 { // it never had a connection
		record.SidecarTime = record.Duration
	}
	if !x.replyEnded {
		record.Failure = why
		if why.Reason == failure.Dropped {
			record.DropCategory = why.Detail
		}
	}
	return record
}

// recycled is a finished exchange. It goes to the free list once the calls that led to its end have returned.
type recycled Exchange

// Recycle implements loop.Recyclable.
func (x *recycled) Recycle() {
	f := x.factory
	*x = recycled{}
	f.free.Put((*Exchange)(x))
}
