package inbound

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
)

// longestRefusalDelay bounds how long a refusal is held back.
const longestRefusalDelay = time.Second

// refuseOverLimit answers a request that rate-limit has refused. A caller's balancer takes that answer for a reply
// like any other, so an instant one would draw more requests here. It therefore takes as long as a reply usually does.
func (c *conn) refuseOverLimit(x *exchange.Exchange, why failure.Failure) {
	if !c.Linked() || x.Head().Terms.Insist || x.IsByteStream() {
		x.Finish(why)
		return
	}
	x.Hold(c.port.UsualLatency, func() { x.Finish(why) })
}
