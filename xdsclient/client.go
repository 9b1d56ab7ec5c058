// Package xdsclient subscribes to an xDS server, Outrigger's controller or another, and turns its resources into
// validated plain structs, one for each address that the pod dials. Whatever goes wrong with the server, the
// last good configuration stays in use.
//
// Those structs are internal to this module, so only its own programs can implement a Sink.
package xdsclient

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/ads"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/csds"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/loadreport"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/provider"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/resource"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/store"
)

// CSDSPath is the prefix of the gRPC methods that the handler from Client.CSDS serves.
const CSDSPath = csds.Path

// probeAfter is how long a server may be silent before it is probed, and also the time that it has to answer.
// With a shorter time, every sidecar would drop a server that is only busy.
const probeAfter = 10 * time.Second

// Options configures a Client. Exactly one of Address and Bootstrap must be set.
type Options struct {
	// Log may be nil.
	Log *zap.Logger
	// Version is the sidecar's release, which the server is told.
	Version string
	// Pod is "namespace/name". It is optional with Bootstrap.
	Pod string
	// SocketMark, unless zero, is set on the connections to servers.
	SocketMark int

	// Address is the controller's HOST:PORT, and DialOptions holds the credentials for it.
	Address     string
	DialOptions []grpc.DialOption

	// Bootstrap is the path of a file in gRPC's bootstrap format.
	Bootstrap string

	// StateFile, if set, is where the client keeps its configuration. If no server answers when the next process
	// starts, that one starts from the file. Only this process's user should be able to write there.
	StateFile string
	// OnRestore, if set, is called before the stored configuration is sent to the sink, with its addresses.
	// They are watched from then on, as if by Watch. It must not block.
	OnRestore func([]netip.AddrPort)
}

// Sink receives the configuration. Its methods are called from one goroutine and must not block.
type Sink interface {
	SetSelf(*mesh.Self)
	// SetDestination may be called once more for an address just after Unwatch.
	SetDestination(*mesh.Destination)
	SetConnected(bool)
}

// Status is the state of a client: whether it is connected, why not, and how old its configuration is.
type Status = ads.Status

// Client is a subscription to one pod's configuration. Any goroutine may call its methods.
type Client struct {
	options ads.Options
	ads     *ads.Client
	// files holds the certificate providers to keep fresh.
	files []*provider.Provider
}

// New checks the options and reads the bootstrap file. Nothing is dialled until Run.
func New(options Options) (*Client, error) { return newClient(options, probeAfter) }

func newClient(options Options, probeAfter time.Duration) (*Client, error) {
	if options.Log == nil {
		options.Log = zap.NewNop()
	}
	c := &Client{options: ads.Options{
		Store:      store.Options{Log: options.Log, Decoder: &resource.Decoder{Random: rand.Float64}},
		Random:     rand.Float64,
		ProbeAfter: probeAfter,
		StateFile:  options.StateFile,
		OnRestore:  options.OnRestore,
	}}
	switch {
	case (options.Address == "") == (options.Bootstrap == ""):
		return nil, errors.New("want either the controller's address or a bootstrap file")
	case options.Address != "":
		if err := c.useController(options); err != nil {
			return nil, err
		}
	default:
		if err := c.useBootstrap(options); err != nil {
			c.closeConnections()
			return nil, fmt.Errorf("xDS bootstrap file %s: %w", options.Bootstrap, err)
		}
	}
	c.options.Reporter = loadreport.NewReporter(options.Log, c.options.Node, rand.Float64)
	c.ads = ads.New(c.options)
	return c, nil
}

// Run feeds sink until ctx ends, and then closes the connections. It may be called once. No fault of a
// server ends it: see Status.
func (c *Client) Run(ctx context.Context, sink Sink) error {
	var group sync.WaitGroup
	for _, files := range c.files {
		group.Go(func() { files.Run(ctx, c.options.Store.Log) })
	}
	group.Go(func() { c.options.Reporter.Run(ctx) })
	c.ads.Run(ctx, sink)
	group.Wait()
	c.closeConnections()
	return nil
}

func (c *Client) closeConnections() {
	for _, server := range c.options.Servers {
		_ = server.Conn.Close() // It fails only if it is closed already.
	}
}

// Watch has an address's destination sent to the sink as soon as it is known, and after each change.
// It does not block.
func (c *Client) Watch(address netip.AddrPort) { c.ads.SetInterest(address, true) }

// Unwatch frees an address, with every resource that no other address needs. It does not block.
func (c *Client) Unwatch(address netip.AddrPort) { c.ads.SetInterest(address, false) }

// Status returns the client's state at this moment.
func (c *Client) Status() Status { return c.ads.Status() }

// Record counts a finished request for load reports. It costs one atomic load unless a server asks for them.
func (c *Client) Record(request *report.Request) { c.options.Reporter.Record(request) }

// CSDS returns a handler that shows the client's resources: as JSON for a GET, and otherwise as the gRPC
// client status discovery service.
func (c *Client) CSDS() http.Handler { return csds.Handler(c.options.Node, c.ads.Records) }
