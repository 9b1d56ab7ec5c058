package exchange

import (
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

// alwaysKept is the size of a body, or of trailers, that is kept however short memory is. The limit on
// open requests already bounds what such small ones add up to.
const alwaysKept = 1 << 10

// replay is the request's body so far, kept so that another attempt can send it.
type replay struct {
	body     loop.Queue
	trailers []message.Field
	// dropped is set once the body has grown too long, or the reply has begun. No attempt can follow.
	dropped bool
}

// keepData adds a piece of the body to the replay, or gives the replay up. If there is neither room
// for the piece nor a backend to take it, it finishes the exchange.
func (x *Exchange) keepData(piece []byte) {
	f, up := x.factory, x.attempt.stream
	if x.replay.dropped || len(piece) == 0 {
		return
	}
	full := x.requestBytes > alwaysKept && !f.Memory.HasRoomForReplays()
	if full {
		f.Observer.Limit(report.LimitBuffers)
	}
	// Under pressure less is kept: it is better to lose the chance of a resend than to reset a transfer.
	long := x.requestBytes > int64(min(message.ReplayBytes, f.Loop.Share()))
	switch {
	case up == nil && full:
		x.Finish(failure.Failure{Reason: failure.Overloaded, Detail: "too many bodies are waiting for the sidecar's memory"})
	case up != nil && (full || long && (up.Committed() || f.Loop.NearlyFull())):
		x.dropReplay()
	default:
		before := f.Loop.Buffers.Used()
		x.replay.body.Append(&f.Loop.Buffers, piece)
		f.Memory.Replays += f.Loop.Buffers.Used() - before
	}
}

func (x *Exchange) dropReplay() {
	f := x.factory
	before := f.Loop.Buffers.Used()
	x.replay.dropped = true
	x.replay.body.Clear(&f.Loop.Buffers)
	f.Memory.Replays -= before - f.Loop.Buffers.Used()
}

// keepTrailers counts them as it would a head, and finishes an exchange that they make too large.
func (x *Exchange) keepTrailers(fields []message.Field) {
	var trailers []message.Field
	for _, f := range fields {
		// Copies, which do not keep the whole block alive.
		trailers = append(trailers, message.Field{Name: strings.Clone(f.Name), Value: strings.Clone(f.Value), Sensitive: f.Sensitive})
	}
	size := fieldsMemory(trailers)
	x.replay.trailers = withoutClientID(trailers)
	x.addMemory(size)
	if size > alwaysKept && !x.factory.Memory.HasRoomForRequest(x.memory) {
		x.finishForLackOfMemory()
	}
}

// sendReplay sends as much of the body as has come.
func (x *Exchange) sendReplay(stream message.BackendStream) {
	for piece := range x.replay.body.Pieces() {
		stream.SendData(piece, false)
	}
	if len(x.replay.trailers) > 0 {
		stream.SendTrailers(x.replay.trailers)
	} else if x.requestEnded {
		stream.SendData(nil, true)
	}
}
