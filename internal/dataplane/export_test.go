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
	accept := p.acceptOutbound
	if direction == report.Inbound {
		accept = p.acceptInbound
	}
	return p.listen(netip.MustParseAddrPort("127.77.0.1:0"), func(socket *loop.Socket, peer netip.AddrPort) {
		accept(socket, peer, dialed)
	})
}

// TidyAfter does the janitor's round as if every destination had been idle for that much longer.
func (p *Proxy) TidyAfter(idle time.Duration) {
	p.loop.Post(func() {
		for _, d := range p.destinations {
			d.idleSince = d.idleSince.Add(-idle)
		}
		p.tidy()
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
		held := Held{Exchanges: len(p.exchanges.snapshot()), Sockets: p.loop.Sockets(), Bytes: p.loop.Buffers.Used(), Kept: p.keptBytes}
		for _, port := range p.ports {
			held.Load += int(port.load)
		}
		for _, d := range p.destinations {
			for _, c := range d.clusters {
				held.Load += c.inFlight
			}
		}
		for c := range p.clients {
			if c.linked {
				held.Sockets--
			}
		}
		for _, b := range p.backends {
			if held.Users += b.users; b.meshed() {
				held.Sockets -= b.sockets
			}
		}
		return held
	})
}
