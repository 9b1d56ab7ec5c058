package exchange

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// Answer ends the Begin stage, and the exchange, with a reply that is the sidecar's own but is no failure.
func (x *Exchange) Answer(reply *message.Head, body []byte) {
	x.status, x.replyBytes, x.replyBegun, x.replyEnded = reply.Status, int64(len(body)), true, true
	x.down.SendHead(reply, len(body) == 0)
	if len(body) > 0 {
		x.down.SendData(body, true)
	}
	x.Finish(failure.Failure{})
}
