package outbound

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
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
	x.SetDestination(d.passthrough)
	x.Forward(exchange.Plan{Resend: exchange.ResendToSameBackend, Reachability: d.destination})
}

// Next implements exchange.Upstream.
func (d *direct) Next(x *exchange.Exchange) (exchange.Hop, failure.Failure) {
	key := pool.Key{Kind: pool.Passthrough, Address: d.Dialed}
	version := x.Head().Version
	if version == message.Opaque || version == message.HTTP2 || d.passthrough == "" {
		return exchange.Hop{Pool: d.server.pools.Get(key)}, failure.Failure{}
	}
	// As without the sidecar, each of the application's connections has its own, which kube-proxy balances.
	if d.ownPool == nil {
		d.ownPool = d.server.pools.NewPrivate(key)
	}
	return exchange.Hop{Pool: d.ownPool}, failure.Failure{}
}

// Done implements exchange.Upstream.
func (d *direct) Done(*exchange.Exchange) {}

// Confirm implements downstream.Speculative.
func (d *direct) Confirm(*exchange.Exchange) {}
