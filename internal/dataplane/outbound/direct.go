package outbound

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pool"
)

// direct is the upstream for an address of no known Service or pod: the connection goes straight
// there, unless it is refused.
type direct conn

// Begin implements exchange.Upstream.
func (d *direct) Begin(x *exchange.Exchange) {
	if d.refusal != failure.None {
		x.Finish(failure.Failure{Reason: d.refusal})
		return
	}
	x.Forward(exchange.Plan{Resend: exchange.ResendToSameBackend})
}

// Next implements exchange.Upstream.
func (d *direct) Next(*exchange.Exchange) (exchange.Hop, failure.Failure) {
	return exchange.Hop{Pool: d.server.pools.Get(pool.Key{Kind: pool.Passthrough, Address: d.Dialed})}, failure.Failure{}
}

// Done implements exchange.Upstream.
func (d *direct) Done(*exchange.Exchange) {}

// Confirm implements downstream.Speculative.
func (d *direct) Confirm(*exchange.Exchange) {}
