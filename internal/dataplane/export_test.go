package dataplane

import (
	"context"
	"net/netip"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

// ListenWithoutCapture opens a loopback port whose connections count as captured on their way to
// dialed. It lets the data path run where there are no redirects. Call it before Run.
func (p *Proxy) ListenWithoutCapture(direction report.Direction, dialed netip.AddrPort) (netip.AddrPort, error) {
	accept := p.outbound.Accept
	if direction == report.Inbound {
		accept = p.inbound.Accept
	}
	return p.listen(netip.MustParseAddrPort("127.77.0.1:0"), func(socket *loop.Socket, peer netip.AddrPort) {
		accept(socket, peer, dialed)
	})
}

// ExpireAfter expires idle destinations as if each had been idle for that much longer.
func (p *Proxy) ExpireAfter(idle time.Duration) {
	p.loop.Post(func() {
		for d := range p.routes.Destinations() {
			d.IdleSince = d.IdleSince.Add(-idle)
		}
		p.routes.ExpireIdle()
	})
}

// Held is what a proxy holds on to.
type Held struct {
	Exchanges, Load, Users int
	// Sockets leaves out links.
	Sockets int
	// Kept is the part of Bytes that is kept for resends.
	Bytes, Kept int64
}

// Held counts it.
func (p *Proxy) Held(ctx context.Context) (Held, error) {
	return loop.Call(ctx, p.loop, func() Held {
		held := Held{Exchanges: p.exchanges.Open(), Load: p.pod.Load(p.loop.Now()), Sockets: p.loop.Sockets(), Bytes: p.loop.Buffers.Used(), Kept: p.pod.Memory.Replays}
		for c := range p.routes.Clusters() {
			held.Load += c.InFlight
		}
		for c := range p.inbound.Conns() {
			if c.Linked() {
				held.Sockets--
			}
		}
		for pool := range p.pools.All() {
			held.Users += pool.Leases()
			if pool.Key().Kind.UsesLinks() {
				held.Sockets -= p.pools.Connections(pool.Key())
			}
		}
		return held
	})
}
