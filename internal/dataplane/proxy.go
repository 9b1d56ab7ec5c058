// Package dataplane is the data path: it takes the pod's captured connections, and carries each request
// to a backend, or from a caller to the application.
//
// Everything runs on one event loop. The exported methods may be called from any goroutine; they
// post to the loop, and nothing else here is touched from outside it.
package dataplane

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"math/rand/v2"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

const (
	defaultBufferBudget = 256 << 20
	// farewellTime is how long the last GOAWAYs and replies get to reach their peers at exit.
	farewellTime = 500 * time.Millisecond
	farewellPoll = 5 * time.Millisecond
)

// Discovery is asked about each address on first use. Its methods must not block.
type Discovery interface {
	Watch(netip.AddrPort)
	Unwatch(netip.AddrPort)
}

// Credentials are the sidecar's certificate and roots. Its methods must not block.
type Credentials interface {
	// ClientConfig accepts only the given identity. It fails if there is no valid certificate.
	ClientConfig(peerIdentity string) (*tls.Config, error)
	// ServerConfig requires and verifies a client's certificate.
	ServerConfig() (*tls.Config, error)
	// Verify checks a chain against the present roots and time.
	Verify(chain []*x509.Certificate) (identity string, err error)
	// Refusal sorts a handshake's error into one of a few names.
	Refusal(handshakeErr error) string
}

// Options configures a Proxy.
type Options struct {
	Log       *zap.Logger
	Observer  report.Observer
	Discovery Discovery
	// Credentials is nil for a sidecar without mutual TLS.
	Credentials Credentials
	// SocketMark is put on the proxy's own connections, unless it is zero.
	SocketMark int
	// BufferBudget bounds the bytes that are held for slow peers; zero means 256 MiB.
	BufferBudget int64
	// OnKernelBytes, if set, hears how much memory to leave to the kernel for the proxy's sockets.
	OnKernelBytes func(bytes int64)
}

// Proxy is one sidecar's data path.
type Proxy struct {
	Options
	loop    *loop.Loop
	random  *rand.Rand
	started time.Time

	self *mesh.Self
	// configured is when self first arrived.
	configured time.Time
	receiving  policy.Receiving
	connected  bool
	// connectedAt is when the control plane last became reachable.
	connectedAt time.Time
	draining    bool
	// certified is set once there has been a certificate.
	certified bool

	listeners    []*loop.Listener
	clients      map[*client]struct{}
	destinations map[netip.AddrPort]*destination
	backends     map[backendKey]*backend
	ports        map[uint16]*port
	exchanges    exchangeList
	spares       loop.FreeList[exchange]
	handshakes   int
	lastUnmeshed time.Time
	// keptBytes is the memory of all exchanges' replays.
	keptBytes int64

	watchdog, janitor, farewell loop.Timer
	rounds                      int
	// record is reused, since an Observer may not keep it.
	record report.Request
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
	})
	if err != nil {
		return nil, err
	}
	return &Proxy{
		Options:      options,
		loop:         events,
		random:       rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
		started:      events.Now(),
		clients:      map[*client]struct{}{},
		destinations: map[netip.AddrPort]*destination{},
		backends:     map[backendKey]*backend{},
		ports:        map[uint16]*port{},
	}, nil
}

// Run serves until ctx ends, and then closes every connection.
func (p *Proxy) Run(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { p.loop.Post(p.sayFarewell) })
	defer stop()
	return p.loop.Run()
}

// sayFarewell tells callers which of their requests were not taken, so that they can send those elsewhere.
func (p *Proxy) sayFarewell() {
	for _, listener := range p.listeners {
		listener.Close()
	}
	deadline := p.loop.Now().Add(farewellTime)
	var wait func()
	wait = func() {
		for c := range p.clients {
			c.stopAccepting()
		}
		for _, b := range p.backends {
			b.closeUnusedSince(deadline)
		}
		if p.loop.Sockets() == 0 || p.loop.Now().After(deadline) {
			p.loop.Stop()
			return
		}
		p.loop.After(&p.farewell, farewellPoll, wait)
	}
	wait()
}

// SetSelf applies the pod's own configuration, also to what is already open.
func (p *Proxy) SetSelf(self *mesh.Self) {
	p.loop.Post(func() {
		age := p.receiving.MaxConnectionAge
		if p.self == nil {
			p.configured = p.loop.Now()
		}
		p.self = self
		p.receiving, _ = policy.ResolveReceiving(
			policy.Layer{Source: policy.FromNamespace, Annotations: self.NamespaceAnnotations},
			policy.Layer{Source: policy.FromPod, Annotations: self.PodAnnotations})
		p.applyReceiving(age != p.receiving.MaxConnectionAge)
		for _, d := range p.destinations {
			d.compile()
			d.release()
		}
		if self.Terminating {
			p.drain()
		}
	})
}

// SetDestination applies what the control plane says of an address.
func (p *Proxy) SetDestination(config *mesh.Destination) {
	p.loop.Post(func() {
		if d := p.destinations[config.Address]; d != nil {
			d.update(config)
		}
	})
}

// SetConnected says whether the control plane can be asked.
func (p *Proxy) SetConnected(connected bool) {
	p.loop.Post(func() {
		if connected && !p.connected {
			p.connectedAt = p.loop.Now()
		}
		p.connected = connected
		for _, d := range p.destinations {
			d.release()
		}
	})
}

// RootsChanged retires the links whose peers are no longer trusted.
func (p *Proxy) RootsChanged() {
	p.loop.Post(func() {
		for c := range p.clients {
			if p.distrusts(c.chain) {
				c.retire()
			}
		}
		for _, b := range p.backends {
			b.retireShared(func(s *sharedConn) bool { return p.distrusts(s.chain) })
		}
	})
}

func (p *Proxy) distrusts(chain []*x509.Certificate) bool {
	if len(chain) == 0 {
		return false
	}
	_, err := p.Credentials.Verify(chain)
	return err != nil
}

// Drain hands new inbound requests back, and asks unmeshed callers to reconnect. Outbound calls go on.
func (p *Proxy) Drain() { p.loop.Post(p.drain) }

func (p *Proxy) drain() {
	if p.draining {
		return
	}
	p.draining = true
	p.event(report.EventDrain, "", "draining: new inbound requests are handed back")
	for c := range p.clients {
		// Links stay, for the requests that have nowhere else to go.
		if c.direction == report.Inbound && !c.linked {
			c.retire()
		}
	}
}

func (p *Proxy) event(kind report.EventKind, destination, text string) {
	p.Observer.Event(report.Event{Time: p.loop.Now(), Kind: kind, Destination: destination, Message: text})
}
