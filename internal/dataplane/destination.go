package dataplane

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

const (
	// discoveryWait is how long a connection waits for its address to become known.
	discoveryWait = 2 * time.Second
	// startupWait is how long it waits for the sidecar's first configuration and certificate.
	startupWait = 15 * time.Second
	// An address with no connection is forgotten after these times.
	forgetOwnedAfter   = 10 * time.Minute
	forgetUnownedAfter = time.Minute
	// Beyond maxRemembered addresses, an unowned one is forgotten with its last connection.
	maxRemembered = 1024
)

// destination is an address that the application has dialled.
type destination struct {
	proxy   *Proxy
	address netip.AddrPort
	// config is nil until the control plane answers.
	config *mesh.Destination
	// routes is the last config that had an owner, which open connections still go by.
	routes   *mesh.Destination
	name     string
	clusters map[string]*cluster
	targets  map[*mesh.Target]*target

	clients          map[*client]struct{}
	waiting          []*client
	asked, idleSince time.Time
}

func (p *Proxy) destination(address netip.AddrPort) *destination {
	d := p.destinations[address]
	if d == nil {
		now := p.loop.Now()
		d = &destination{proxy: p, address: address, clients: map[*client]struct{}{}, asked: now, idleSince: now}
		p.destinations[address] = d
		p.Discovery.Watch(address)
		p.startJanitor()
	}
	return d
}

func (p *Proxy) acceptOutbound(socket *loop.Socket, peer, dialed netip.AddrPort) {
	c := p.newClient(socket, report.Outbound, peer, dialed)
	d := p.destination(dialed)
	c.destination, c.lot = d, p.random.Float64()
	d.clients[c] = struct{}{}
	d.admit(c)
}

func (d *destination) leave(c *client) {
	delete(d.clients, c)
	if d.idleSince = d.proxy.loop.Now(); len(d.proxy.destinations) > maxRemembered && d.routes == nil {
		d.forgetIfIdleFor(0)
	}
}

func (d *destination) owned() bool { return d.config != nil && d.config.Kind != mesh.Unowned }

func (d *destination) inCluster() bool {
	return slices.ContainsFunc(d.proxy.self.ClusterRanges, func(r netip.Prefix) bool { return r.Contains(d.address.Addr()) })
}

// handling says what happens to a connection that was made at the given time, and if it has to wait, until when.
func (d *destination) handling(made time.Time) (report.Handling, time.Time) {
	p := d.proxy
	afterwards := report.PassedThrough
	var until time.Time
	switch {
	case p.self == nil:
		afterwards, until = report.Refused, made.Add(startupWait)
	case d.owned():
		return report.Proxied, until
	case d.inCluster():
		// It may be a pod that is not yet reported.
		if until = made.Add(discoveryWait); p.receiving.Strict {
			afterwards = report.Refused
		}
	case d.config == nil && (p.connected || p.connectedAt.IsZero()):
		until = later(later(d.asked, p.configured), p.connectedAt).Add(discoveryWait)
	}
	if p.loop.Now().Before(until) {
		return report.Waiting, until
	}
	return afterwards, until
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (d *destination) admit(c *client) {
	p := d.proxy
	if c.timer.Stop(); c.closed {
		return
	}
	// The wait for the first configuration does not count towards the wait for the address.
	switch handling, until := d.handling(later(c.accepted, p.configured)); handling {
	case report.Waiting:
		d.waiting = append(d.waiting, c)
		p.loop.After(&c.timer, until.Sub(p.loop.Now()), d.release)
	case report.PassedThrough:
		if c.untouched = report.Passthrough; d.inCluster() {
			c.untouched = report.PassthroughUnknown
		}
		c.serveTCP()
	case report.Refused:
		if c.refusal.Reason = failure.UnknownAddress; p.self == nil {
			c.refusal.Reason = failure.NotReady
		}
		c.retiring = true
		c.sniff(expectAnything)
	case report.Proxied:
		d.serve(c)
	}
}

func (d *destination) serve(c *client) {
	switch d.config.Protocol {
	case mesh.TCP:
		c.serveTCP()
	case mesh.HTTP:
		c.sniff(expectHTTP)
	case mesh.Undeclared:
		c.sniff(expectAnything)
	}
}

// release looks again at the connections that are waiting.
func (d *destination) release() {
	waiting := d.waiting
	d.waiting = nil
	for _, c := range waiting {
		d.admit(c)
	}
}

func (d *destination) update(config *mesh.Destination) {
	previous := d.config
	d.config = config
	if d.owned() {
		if d.name != config.Name {
			d.dropName()
		}
		d.routes, d.name = config, config.Name
		d.compile()
		d.proxy.event(report.EventConfig, d.name, fmt.Sprintf("%s has %d endpoints", d.address, d.endpointCount()))
	}
	// The application has to resolve the name again when the pod that it was talking to has gone.
	gone := previous != nil && previous.Kind != mesh.Unowned && (previous.Kind != config.Kind || podUID(previous) != podUID(config))
	meshed := d.owned() && d.meshed()
	for c := range d.clients {
		if c.untouched != "" && meshed {
			c.socket.Fail(errTurnedOutMeshed)
		} else if gone && (c.http1 != nil || c.http2 != nil) {
			c.shutdown()
		}
	}
	d.release()
}

var errTurnedOutMeshed = failure.Failure{Reason: failure.MTLSRequired, Detail: "the address turned out to be meshed"}

func podUID(config *mesh.Destination) string {
	if config.Kind == mesh.Pod {
		for _, target := range allTargets(config) {
			for i := range target.Cluster.Endpoints {
				return target.Cluster.Endpoints[i].UID
			}
		}
	}
	return ""
}

func (d *destination) endpointCount() (count int) {
	for _, c := range d.clusters {
		count += len(c.endpoints)
	}
	return count
}

func (d *destination) meshed() bool {
	for _, target := range allTargets(d.routes) {
		if slices.ContainsFunc(target.Cluster.Endpoints, func(e mesh.Endpoint) bool { return e.Identity != "" }) {
			return true
		}
	}
	return false
}

// forgetIfIdleFor forgets nothing that could not be asked for again.
func (d *destination) forgetIfIdleFor(idle time.Duration) {
	p := d.proxy
	if len(d.clients) > 0 || p.loop.Now().Sub(d.idleSince) < idle || !p.connected && d.routes != nil {
		return
	}
	delete(p.destinations, d.address)
	p.Discovery.Unwatch(d.address)
	for _, c := range d.clusters {
		c.close()
	}
	d.dropName()
}

// dropName lets the metrics under the destination's name go, unless another address shares it.
func (d *destination) dropName() {
	if d.name == "" {
		return
	}
	for _, other := range d.proxy.destinations {
		if other != d && other.name == d.name {
			return
		}
	}
	d.proxy.Observer.Forget(d.name)
}
