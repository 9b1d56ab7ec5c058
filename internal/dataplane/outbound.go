package dataplane

import (
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/lb"
)

// queueWait is how long a request waits for a place under max-in-flight. The queue is as long as that cap.
const queueWait = time.Second

func (x *exchange) beginOutbound() {
	c := x.client
	if c.untouched != "" {
		x.try()
		return
	}
	if x.target = c.destination.route(x.head); x.target == nil {
		x.finish(failure.Failure{Reason: failure.NoRoute})
		return
	}
	p, t := c.proxy, x.target
	for _, drop := range t.cluster.config.Drops {
		if p.random.Float64() < drop.Share {
			x.finish(failure.Failure{Reason: failure.Dropped, Detail: drop.Category})
			return
		}
	}
	if x.head.Version != message.Opaque {
		x.head.Fields = changeFields(x.head.Fields, t.config.Request)
		if t.call.Timeout > 0 {
			p.loop.After(&x.timers().deadline, t.call.Timeout, func() {
				x.finish(failure.Failure{Reason: failure.Timeout, Detail: "the request took longer than " + t.call.Timeout.String()})
			})
		}
	}
	t.cluster.admit(x)
}

func (d *destination) route(head *message.Head) *target {
	route := d.routes.Select(head)
	if route == nil || route.Action != mesh.Forward {
		return nil
	}
	var total uint64
	chosen := &route.Targets[0]
	if len(route.Targets) > 1 {
		for i := range route.Targets {
			weight := uint64(route.Targets[i].Weight)
			if total += weight; weight > 0 && d.proxy.random.Uint64N(total) < weight {
				chosen = &route.Targets[i]
			}
		}
	}
	return d.targets[chosen]
}

func (c *cluster) full() bool { return c.call.MaxInFlight > 0 && c.inFlight >= c.call.MaxInFlight }

func (c *cluster) admit(x *exchange) {
	switch {
	case x.tentative:
		x.try() // it holds no place: it may well be dropped again
	case !c.full():
		c.inFlight++
		x.counted = true
		x.try()
	case len(c.queue) >= c.call.MaxInFlight:
		x.overflow()
	default:
		c.queue = append(c.queue, x)
		x.holdRequest()
		x.client.proxy.loop.After(&x.timers().wait, queueWait, x.overflow)
	}
}

func (x *exchange) overflow() {
	x.client.proxy.Observer.Limit(report.LimitInFlight)
	x.finish(failure.Failure{Reason: failure.Overloaded, Detail: "max-in-flight is reached and its queue did not clear"})
}

func (c *cluster) leave(x *exchange) {
	if x.counted {
		c.inFlight--
	}
	if len(c.queue) > 0 {
		c.queue = slices.DeleteFunc(c.queue, func(queued *exchange) bool { return queued == x })
		c.destination.proxy.loop.Defer(c)
	}
}

// RunDeferred implements loop.Task.
func (c *cluster) RunDeferred() { c.admitQueued() }

func (c *cluster) admitQueued() {
	for len(c.queue) > 0 && !c.full() {
		x := c.queue[0]
		c.queue[0], c.queue = nil, c.queue[1:]
		x.timers().wait.Stop()
		c.admit(x)
	}
}

// pick chooses the endpoint for the next attempt.
func (x *exchange) pick() (lb.Pick, bool) {
	c, call := x.target.cluster, &x.target.call
	now := x.client.proxy.loop.Now()
	request := lb.Request{Tried: x.tried, Refusable: len(x.tried) == 0 && x.head.Version != message.Opaque}
	switch {
	case c.config.AffinitySeconds > 0:
		if now.Sub(c.affineUsed) > time.Duration(c.config.AffinitySeconds)*time.Second {
			c.affine = ""
		}
		c.affineUsed = now
		return x.pickSticky(&c.affine, now)
	case x.client.lot >= call.TrafficShare:
		return x.pickSticky(&x.client.stuckTo, now)
	case c.call.Balancing.Algorithm == lb.Hash:
		if key, ok := hashKey(call.HashKey, x.head, x.client.peer.Addr()); ok {
			request.Hash, request.HasHash = lb.HashKey(key), true
		}
	}
	return c.balancer.Pick(now, request)
}

// pickSticky stays with one backend for as long as it is there, and then draws another as kube-proxy would.
func (x *exchange) pickSticky(id *string, now time.Time) (lb.Pick, bool) {
	c := x.target.cluster
	if *id != "" {
		if pick, ok := c.balancer.Pick(now, lb.Request{Only: *id, Tried: x.tried}); ok {
			return pick, true
		}
	}
	pick, ok := c.balancer.Pick(now, lb.Request{Uniform: true, Tried: x.tried})
	if ok {
		*id = c.endpoints[pick.Index].ID
	}
	return pick, ok
}

// toOnePod reports whether the client named a pod, and not a Service, as its destination.
func (x *exchange) toOnePod() bool {
	return x.target == nil || x.client.destination.routes.Kind == mesh.Pod
}
