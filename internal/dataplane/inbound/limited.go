package inbound

import (
	"cmp"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
)

// A refusal is held back for at most longestRefusalDelay, and for firstRefusalDelay if the port has never replied.
const (
	longestRefusalDelay = time.Second
	firstRefusalDelay   = 100 * time.Millisecond
)

// mayBeGuess reports whether a request may be a caller's sidecar finding out if the application speaks first.
// Such a stream is no call until a byte passes.
func (c *conn) mayBeGuess(head *message.Head) bool {
	return head.Version == message.Opaque && !head.Terms.Probe && c.Linked() && c.protocol() == mesh.Undeclared
}

// finishIfOverLimit applies the limits to a TCP stream that was opened on a guess, and has turned out to be a call.
func (c *conn) finishIfOverLimit(x *exchange.Exchange) {
	if why := c.grant().Admit(c.server.loop.Now(), x.Head()); why.Reason != failure.None {
		x.Finish(why)
	}
}

// refuseOverLimit answers a request that rate-limit has refused. A caller's balancer takes that answer for a reply
// like any other, so an instant one would draw more requests here. It therefore takes as long as a reply usually does.
func (c *conn) refuseOverLimit(x *exchange.Exchange, why failure.Failure) {
	if !c.Linked() || x.Head().Terms.Insist || x.IsByteStream() {
		x.Finish(why)
		return
	}
	x.Hold(cmp.Or(c.port.UsualLatency, firstRefusalDelay), func() { x.Finish(why) })
}
