package dataplane

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

// explainPoll is how often Explain looks whether the control plane has answered.
const explainPoll = 10 * time.Millisecond

// Activity returns what is in flight.
func (p *Proxy) Activity(ctx context.Context) (report.Activity, error) {
	return loop.Call(ctx, p.loop, p.activity)
}

func (p *Proxy) activity() report.Activity {
	activity := report.Activity{Draining: p.draining, LastUnmeshedCall: p.lastUnmeshed}
	for x := p.exchanges.first; x != nil; x = x.next {
		requests, streams := &activity.OutboundRequests, &activity.OutboundStreams
		if x.client.direction == report.Inbound {
			requests, streams = &activity.InboundRequests, &activity.InboundStreams
		}
		switch {
		case x.probe:
		case x.tunnel || x.head.Version == message.Opaque:
			*streams++
		default:
			*requests++
		}
	}
	return activity
}

// State returns a copy of the data path's state.
func (p *Proxy) State(ctx context.Context) (report.State, error) {
	return loop.Call(ctx, p.loop, func() report.State {
		state := report.State{Self: p.self, Activity: p.activity(), BufferedBytes: p.loop.BufferedBytes(), BufferBudget: p.BufferBudget}
		for _, d := range p.destinations {
			state.Destinations = append(state.Destinations, d.state())
		}
		slices.SortFunc(state.Destinations, func(a, b report.Destination) int { return a.Address.Compare(b.Address) })
		return state
	})
}

// Explain returns what would happen to a connection to address. It asks the control plane if need be.
func (p *Proxy) Explain(ctx context.Context, address netip.AddrPort) (report.Destination, error) {
	ticker := time.NewTicker(explainPoll)
	defer ticker.Stop()
	for deadline := time.Now().Add(discoveryWait); ; {
		var askable bool
		state, err := loop.Call(ctx, p.loop, func() report.Destination {
			askable = p.connected
			return p.destination(address).state()
		})
		if err != nil || state.Config != nil || !askable || time.Now().After(deadline) {
			return state, err
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return state, ctx.Err()
		}
	}
}

// state gives the handling that a connection gets in the end, if nothing new is learnt while it waits.
func (d *destination) state() report.Destination {
	state := report.Destination{Address: d.address, Config: d.config, Handling: report.Waiting}
	if d.proxy.self != nil {
		state.Handling, _ = d.handling(time.Time{})
	}
	if d.owned() {
		for _, c := range d.clusters {
			state.Clusters = append(state.Clusters, c.state())
		}
	}
	slices.SortFunc(state.Clusters, func(a, b report.Cluster) int { return cmp.Compare(a.Config.Name, b.Config.Name) })
	return state
}

func (c *cluster) state() report.Cluster {
	p := c.destination.proxy
	state := report.Cluster{Config: c.config, Settings: c.settings, Balancer: c.balancer.Status(p.loop.Now()), Queued: len(c.queue)}
	for _, e := range c.endpoints {
		past := c.lastFailures[e.ID]
		backend := report.Backend{Endpoint: e, LastFailure: past.why, LastFailureTime: past.when}
		if b := p.backends[c.backendKey(e)]; b != nil {
			backend.Connections = b.sockets
		}
		state.Backends = append(state.Backends, backend)
	}
	return state
}
