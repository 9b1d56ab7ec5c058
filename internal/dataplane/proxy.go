// Package dataplane assembles the data path, which takes the pod's captured connections and carries
// each request to a backend, or from a caller to the application. docs/architecture.md follows one
// request through the packages below this one.
//
// Everything runs on one event loop. Proxy's methods may be called from any goroutine; they post to
// the loop, and nothing else here or below is touched from outside it.
package dataplane

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/handshake"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/inbound"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/outbound"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pod"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pool"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/route"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/tracing"
)

const (
	defaultBufferBudget = 256 << 20
	// shutdownTime is how long the last GOAWAYs and replies get to reach their peers at exit.
	shutdownTime = 500 * time.Millisecond
	shutdownPoll = 5 * time.Millisecond
)

// Options configures a Proxy.
type Options struct {
	Log       *zap.Logger
	Observer  report.Observer
	Discovery route.Discovery
	// Credentials is nil for a sidecar without mutual TLS.
	Credentials handshake.Credentials
	// SocketMark is put on the proxy's own connections, unless it is zero.
	SocketMark int
	// BufferBudget bounds the bytes that are held for slow peers; zero means 256 MiB.
	BufferBudget int64
	// OnKernelBytes, if set, hears how much memory to leave to the kernel for the proxy's sockets.
	OnKernelBytes func(bytes int64)
	// OnMemoryFreed, if set, hears that a burst is over and its memory can be returned. It must not block.
	OnMemoryFreed func()
}

// Proxy is one sidecar's data path.
type Proxy struct {
	log      *zap.Logger
	observer report.Observer

	// These belong to the pod.
	pod    *pod.State
	routes *route.Table

	// These belong to the loop.
	loop          *loop.Loop
	listeners     []*loop.Listener
	pools         *pool.Set
	exchanges     *exchange.Factory
	inbound       *inbound.Server
	outbound      *outbound.Server
	shutdownTimer loop.Timer
	// failure is why the loop was stopped, if that was not for a shutdown.
	failure error
}

// New makes a proxy that listens on nothing yet.
func New(options Options) (*Proxy, error) {
	if options.BufferBudget == 0 {
		options.BufferBudget = defaultBufferBudget
	}
	events, err := loop.New(loop.Options{
		Budget:  options.BufferBudget,
		Mark:    options.SocketMark,
		OnPanic: func(err error) { options.Log.Error("a request was ended by a bug", zap.Error(err)) },
		OnEvict: func() { options.Observer.Limit(report.LimitBuffers) },

		OnKernelBytes: options.OnKernelBytes,
		OnMemoryFreed: options.OnMemoryFreed,
	})
	if err != nil {
		return nil, err
	}
	p := &Proxy{log: options.Log, observer: options.Observer, pod: pod.New(options.BufferBudget), loop: events}
	random := rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	p.routes = route.NewTable(route.Options{Pod: p.pod, Discovery: options.Discovery, Observer: p.observer, Now: events.Now, Random: random})

	tls := handshake.TLS{Credentials: options.Credentials, Observer: p.observer}
	p.pools = pool.NewSet(&pool.Dialer{
		Loop: events, Observer: p.observer, TLS: tls, MaxLinks: p.pod.Memory.MaxLinks(),
		CertificateDeadline: events.Now().Add(pod.StartupWait),
		ServeOwn:            func(far *loop.Socket, key pool.Key) { p.inbound.AcceptOwn(far, key) },
	})
	p.exchanges = &exchange.Factory{Loop: events, Observer: p.observer, Memory: &p.pod.Memory, Random: random}
	p.inbound = inbound.New(p.pod, p.exchanges, p.pools, tls)
	p.outbound = outbound.New(p.routes, p.exchanges, p.pools)
	return p, nil
}

// Run serves until ctx ends or a change of configuration fails, and then closes every connection.
func (p *Proxy) Run(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { p.loop.Post(p.shutdown) })
	defer stop()
	err := p.loop.Run()
	return errors.Join(err, p.failure)
}

// shutdown tells callers which of their requests were not taken, so that they can send those elsewhere.
func (p *Proxy) shutdown() {
	for _, listener := range p.listeners {
		listener.Close()
	}
	p.closeConnections(p.loop.Now().Add(shutdownTime))
}

// closeConnections closes what has no request, again and again, and stops the loop when nothing is left or at the deadline.
func (p *Proxy) closeConnections(deadline time.Time) {
	for c := range p.inbound.Conns() {
		c.StopAccepting()
	}
	for c := range p.outbound.Conns() {
		c.StopAccepting()
	}
	p.pools.CloseUnusedSince(deadline)
	if p.loop.Sockets() == 0 || p.loop.Now().After(deadline) {
		p.loop.Stop()
		return
	}
	p.loop.After(&p.shutdownTimer, shutdownPoll, func() { p.closeConnections(deadline) })
}

// SetSelf applies the pod's own configuration, also to what is already open.
func (p *Proxy) SetSelf(self *mesh.Self) {
	p.apply(func() {
		maxAge := p.pod.Receiving.MaxConnectionAge
		p.pod.SetSelf(p.loop.Now(), self)
		p.loop.SetPeerTimeout(p.pod.Receiving.PartitionTimeout)
		p.exchanges.Sampler = tracing.NewSampler(&p.pod.Receiving)
		p.inbound.EndDenied()
		if maxAge != p.pod.Receiving.MaxConnectionAge {
			p.inbound.ApplyMaxAge()
		}
		p.routes.ApplySelf()
		p.outbound.Gate().SetEmpty(p.routes.EmptyServices())
		p.outbound.ReviewWaiting()
		if self.Terminating {
			p.drain()
		}
	})
}

// SetDestination applies what the control plane says of an address.
func (p *Proxy) SetDestination(config *mesh.Destination) {
	p.apply(func() { p.outbound.SetDestination(config) })
}

// Expect makes the proxy take destinations for addresses that the application has not dialled yet.
// They expire like any other that is not used.
func (p *Proxy) Expect(addresses []netip.AddrPort) {
	p.apply(func() {
		for _, address := range addresses {
			p.outbound.Expect(address)
		}
	})
}

// SetConnected says whether the control plane can be asked.
func (p *Proxy) SetConnected(connected bool) {
	p.apply(func() {
		p.routes.SetConnected(connected)
		p.outbound.Gate().SetConnected(connected)
		p.outbound.ReviewWaiting()
	})
}

// RootsChanged retires the links whose peers are no longer trusted.
func (p *Proxy) RootsChanged() {
	p.apply(func() {
		p.inbound.RetireDistrusted()
		p.pools.RetireDistrusted()
	})
}

// Drain hands new inbound requests back, and asks unmeshed callers to reconnect. Outbound calls go on.
func (p *Proxy) Drain() { p.apply(p.drain) }

func (p *Proxy) drain() {
	if p.pod.Draining {
		return
	}
	p.pod.Draining = true
	p.observer.Event(report.Event{Time: p.loop.Now(), Kind: report.EventDrain, Message: "draining: new inbound requests are handed back"})
	p.inbound.RetireUnmeshed()
}
