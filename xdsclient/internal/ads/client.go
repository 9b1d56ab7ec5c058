// Package ads keeps an aggregated discovery stream open to the best of some servers, in either protocol
// variant, and feeds a store from it.
package ads

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/outrigger-mesh/outrigger/xdsclient/internal/loadreport"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/store"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/transport"
)

// Server is one place to get the configuration from.
type Server struct {
	Name string
	Conn *transport.Conn
	// Delta is the variant to try first.
	Delta bool
	Rules store.Rules
}

// Sink receives the configuration. Its methods must not block.
type Sink interface {
	store.Sink
	SetConnected(bool)
}

// Options configures a Client.
type Options struct {
	Store store.Options
	Node  *corev3.Node
	// Servers is in order of preference.
	Servers  []Server
	Reporter *loadreport.Reporter
	// Random returns a number in [0, 1), for any goroutine.
	Random func() float64
	// ProbeAfter is how long a server may be silent before it is probed, and then again before it is given up.
	ProbeAfter time.Duration
	// StateFile, if set, is where the configuration is kept across restarts. OnRestore may be nil.
	StateFile string
	OnRestore func([]netip.AddrPort)
}

// Client is the one goroutine that owns the stream and the store, and the ways to talk to it.
type Client struct {
	options Options
	log     *zap.Logger
	// wake says that interests or inspections has something.
	wake chan struct{}

	mu sync.Mutex
	// interests holds the latest call, Watch or Unwatch, for each address since Run last looked.
	interests   map[netip.AddrPort]bool
	inspections []chan<- []store.Record
	status      Status

	// The rest belongs to Run.
	sink    Sink
	store   *store.Store
	summary store.Summary
	timer   *time.Timer
	// source indexes the server that the cache's versions came from.
	source   int
	accepted versions
	state    stateKeeper
}

// New returns a client that does nothing until it is run.
func New(options Options) *Client {
	c := &Client{options: options, log: options.Store.Log, wake: make(chan struct{}, 1)}
	c.status.Server = options.Servers[0].Name
	c.status.NotReady = c.whyNotReady(&c.status)
	return c
}

// SetInterest starts or stops the publishing of an address's destination. It does not block.
func (c *Client) SetInterest(address netip.AddrPort, watched bool) {
	c.mu.Lock()
	if c.interests == nil {
		c.interests = map[netip.AddrPort]bool{}
	}
	c.interests[address] = watched
	c.mu.Unlock()
	signal(c.wake)
}

// Records returns every resource in the store. It waits for Run.
func (c *Client) Records(ctx context.Context) ([]store.Record, error) {
	reply := make(chan []store.Record, 1)
	c.mu.Lock()
	c.inspections = append(c.inspections, reply)
	c.mu.Unlock()
	signal(c.wake)
	select {
	case records := <-reply:
		return records, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Run keeps a stream open until ctx ends.
func (c *Client) Run(ctx context.Context, sink Sink) {
	var publishTo store.Sink = sink
	if c.options.StateFile != "" {
		publishTo = savingSink{Sink: sink, client: c}
		c.loadState(time.Now())
	}
	c.sink, c.store = sink, store.New(c.options.Store, publishTo)
	c.timer = time.NewTimer(0)
	defer c.timer.Stop()
	backoff := transport.Backoff{Random: c.options.Random}
	for index, lastToAnswer := 0, 0; ctx.Err() == nil; {
		answered, err := c.serveEitherVariant(ctx, index)
		if answered {
			backoff.Reset()
			lastToAnswer = index
		}
		var back preferredIsBack
		switch {
		case ctx.Err() != nil:
		case errors.As(err, &back):
			index = back.index
		case errors.Is(err, errRestoreDue):
			c.restore(time.Now())
		// As in gRFC A71, fall back to the next server only if something is wanted that is not cached.
		case !answered && index+1 < len(c.options.Servers) && (c.summary.Waiting || index < lastToAnswer):
			index++
		default:
			index = 0
			c.restore(time.Now())
			c.pause(ctx, backoff.Next())
		}
	}
	if c.state.changed {
		c.save(time.Now())
	}
}

// serveEitherVariant switches for good to the other variant if a server does not implement the first.
func (c *Client) serveEitherVariant(ctx context.Context, index int) (answered bool, err error) {
	answered, err = c.serve(ctx, index)
	if status.Code(err) != codes.Unimplemented || answered || c.isController() {
		return answered, err
	}
	server := &c.options.Servers[index]
	server.Delta = !server.Delta
	if index == c.source {
		c.forgetVersions()
	}
	return c.serve(ctx, index)
}

func (c *Client) isController() bool { return c.options.Store.Self == nil }

func (c *Client) forgetVersions() {
	c.accepted = versions{}
	c.store.ForgetVersions()
}

// pause keeps answering from the cache for a while, or until the preferred server can be reached again.
func (c *Client) pause(ctx context.Context, duration time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, duration)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() {
		c.options.Servers[0].Conn.AwaitRecovery(ctx)
		cancel()
	})
	for ctx.Err() == nil {
		c.settle(time.Now())
		select {
		case <-ctx.Done():
		case <-c.wake:
			c.takeCalls()
		case <-c.alarm(earliest(c.store.Due(), c.state.saveDue())):
		}
	}
}

// alarm returns a channel that fires at a time, or never for the zero time.
func (c *Client) alarm(at time.Time) <-chan time.Time {
	if at.IsZero() {
		return nil
	}
	c.timer.Reset(time.Until(at))
	return c.timer.C
}

func (c *Client) takeCalls() {
	c.mu.Lock()
	interests, inspections := c.interests, c.inspections
	c.interests, c.inspections = nil, nil
	c.mu.Unlock()
	for address, watched := range interests {
		if watched {
			c.store.Watch(address)
		} else {
			c.store.Unwatch(address)
		}
	}
	for _, reply := range inspections {
		reply <- c.store.Records()
	}
}

func (c *Client) settle(now time.Time) {
	if c.store.Settle(now) {
		c.summarize()
		c.state.changed = c.options.StateFile != "" && c.summary.Configured
	}
	if c.state.changed && !now.Before(c.state.saveDue()) {
		c.save(now)
	}
}

func (c *Client) summarize() {
	c.summary = c.store.Summarize()
	c.options.Reporter.Configure(c.options.Servers[c.source].Conn, c.summary.Reported)
	c.report(func(s *Status) {
		s.Resources, s.Held, s.Problems = c.summary.Resources, c.summary.Held, c.summary.Problems
	})
}
