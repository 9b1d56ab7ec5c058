package route

import (
	"net/netip"
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/lb"
)

// Connection is what picking needs to know of the client's connection.
type Connection struct {
	Source netip.Addr
	// Sample is drawn from [0, 1) for each connection. Below traffic-percent, its requests are balanced one by one.
	Sample float64
	// Otherwise one backend of each cluster takes them all. pinned is its ID in the first cluster that was used,
	// and otherPins has those of the rest, by name, so that a connection with one cluster allocates nothing.
	firstCluster, pinned string
	otherPins            map[string]*string
}

// pin returns the place of the ID of the connection's backend in a cluster.
func (c *Connection) pin(cluster string) *string {
	if c.pinned == "" && c.otherPins == nil {
		c.firstCluster = cluster
	}
	if cluster == c.firstCluster {
		return &c.pinned
	}
	if c.otherPins == nil {
		c.otherPins = map[string]*string{}
	}
	if c.otherPins[cluster] == nil {
		c.otherPins[cluster] = new(string)
	}
	return c.otherPins[cluster]
}

// affinity is the backend of a Service with session affinity.
type affinity struct {
	pinned   string
	lastUsed time.Time
}

// Pick chooses the endpoint for a request's next attempt, and reports false if there is none. The caller
// owes the cluster's balancer a Done for it.
func (t *Target) Pick(now time.Time, conn *Connection, head *message.Head, tried []lb.Pick) (lb.Pick, bool) {
	c := t.Cluster
	request := describe(head, tried)
	switch {
	case c.Config.AffinitySeconds > 0:
		if now.Sub(c.affinity.lastUsed) > time.Duration(c.Config.AffinitySeconds)*time.Second {
			c.affinity.pinned = ""
		}
		c.affinity.lastUsed = now
		return c.pickPinned(now, &c.affinity.pinned, request)
	case conn.Sample >= t.Call.TrafficShare:
		return c.pickPinned(now, conn.pin(c.Config.Name), request)
	case c.Call.Balancing.Algorithm == lb.Hash:
		if key, ok := hashKey(t.Call.HashKey, head, conn.Source); ok {
			request.Hash, request.HasHash = lb.HashKey(key), true
		}
	}
	return c.Balancer.Pick(now, request)
}

// describe returns what the balancer needs to know of any request.
func describe(head *message.Head, tried []lb.Pick) lb.Request {
	path, _, _ := strings.Cut(head.Target, "?")
	return lb.Request{Tried: tried, Refusable: head.Version != message.Opaque, LongLived: head.OpensStream(), Path: path}
}

// pickPinned stays with one backend for as long as it is there, and then draws another as kube-proxy would.
func (c *Cluster) pickPinned(now time.Time, pinned *string, request lb.Request) (lb.Pick, bool) {
	if *pinned != "" {
		request.Only = *pinned
		if pick, ok := c.Balancer.Pick(now, request); ok {
			return pick, true
		}
	}
	request.Only, request.Uniform = "", true
	pick, ok := c.Balancer.Pick(now, request)
	if ok {
		*pinned = c.Endpoints[pick.Index].ID
	}
	return pick, ok
}
