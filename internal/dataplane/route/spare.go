package route

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/lb"
)

// Sticky reports whether a connection's requests must keep to their backend however loaded or slow it is.
// A hash with a load factor does not: it already spills to the next backend on the ring.
func (t *Target) Sticky(conn *Connection) bool {
	return t.Cluster.Config.AffinitySeconds > 0 || conn.Sample >= t.Call.TrafficShare || t.Cluster.Call.StrictHash()
}

// PickSpare is Pick for a hedge, or for a request that was shed. It reports false unless an untried backend has room.
func (t *Target) PickSpare(now time.Time, conn *Connection, head *message.Head, tried []lb.Pick) (lb.Pick, bool) {
	if t.Sticky(conn) {
		return lb.Pick{}, false
	}
	request := describe(head, tried)
	if t.Cluster.Call.Balancing.Algorithm == lb.Hash {
		if key, ok := hashKey(t.Call.HashKey, head, conn.Source); ok {
			request.Hash, request.HasHash = lb.HashKey(key), true
		}
	}
	return t.Cluster.Balancer.PickSpare(now, request)
}

// HedgeDelay returns how long a request waits before it is hedged, or zero if it is not.
func (c *Cluster) HedgeDelay(hedge policy.Hedge) time.Duration {
	if hedge.Auto {
		return c.Tail.Delay()
	}
	return hedge.After
}
