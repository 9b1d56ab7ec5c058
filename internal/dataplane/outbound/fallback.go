package outbound

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
)

// prefersFallback reports whether the request's Service has no usable backend, and its fallback is a better place.
// If neither has a usable one, a backend of the Service's own that is set aside is still worth a try.
func (b *balanced) prefersFallback() bool {
	fallback := b.target.Fallback
	if fallback == nil {
		return false
	}
	now := b.conn.server.loop.Now()
	return !b.cluster.Balancer.HasUsable(now) && fallback.Cluster.Balancer.HasUsable(now) && !b.mayDetour()
}

func (b *balanced) fallbackHasEndpoints() bool {
	return b.target.Fallback != nil && len(b.target.Fallback.Cluster.Endpoints) > 0
}

// nextAtFallback is Next for a request that has found out on its way that its Service cannot take it. The request
// keeps the timeout and the retries that it began with. It is too late for it to queue under max-in-flight.
func (b *balanced) nextAtFallback(x *exchange.Exchange) (exchange.Hop, failure.Failure) {
	if b.conn.server.clusters[b.target.Fallback.Cluster] == nil {
		// The configuration has changed since the request began, and no longer has that cluster.
		return exchange.Hop{}, lastFailure(x.EarlierAttempts())
	}
	counted := b.counted
	b.cluster.release(b)
	b.aim(b.target.Fallback)
	b.attempt, b.tried, b.lastResort, b.counted = attempt{}, nil, nil, false
	if counted && b.cluster.Full() {
		return exchange.Hop{}, b.noteOverflow()
	}
	if counted {
		b.cluster.InFlight++
		b.counted = true
	}
	return b.Next(x)
}
