package xdstest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	loadstatsv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
)

// InBothVariants runs a parallel test for each protocol variant, with the server_features that select it.
func InBothVariants(t *testing.T, test func(t *testing.T, features string)) {
	t.Parallel()
	for name, features := range map[string]string{"state of the world": "", "delta": `"delta"`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, features)
		})
	}
}

// Bootstrap returns a bootstrap file for one plaintext server. features is the content of a JSON list.
func Bootstrap(address, features string) string {
	return `{"node": {"id": "test"}, "xds_servers": [` + PlaintextServer(address, features) + `]}`
}

// PlaintextServer returns one entry of xds_servers.
func PlaintextServer(address, features string) string {
	return fmt.Sprintf(`{"server_uri": %q, "channel_creds": [{"type": "insecure"}], "server_features": [%s]}`, address, features)
}

// snapshots numbers the snapshots of all servers, as a control plane's versions would survive its restarts.
var snapshots atomic.Int64

// Server is go-control-plane's snapshot server, with one snapshot for every node, and a sink for load reports.
type Server struct {
	Address string

	t     testing.TB
	grpc  *grpc.Server
	cache cache.SnapshotCache

	mu   sync.Mutex
	seen Seen
}

// Seen is what a Server's clients have sent.
type Seen struct {
	// Streams counts the ADS streams opened, DeltaStreams those among them of that variant, and Open those not closed.
	Streams, DeltaStreams, Open int
	Node                        *corev3.Node
	NACKs                       []string
	Load                        []*endpointv3.ClusterStats
}

type everyNode struct{}

func (everyNode) ID(*corev3.Node) string { return "" }

// Serve answers on listener until Stop or the end of the test. It says nothing until it is given resources.
func Serve(t testing.TB, listener net.Listener, options ...grpc.ServerOption) *Server {
	return serve(t, listener, false, options)
}

// ServeInADSMode is Serve with a cache that answers only requests which name all its resources of a type.
func ServeInADSMode(t testing.TB, listener net.Listener) *Server {
	return serve(t, listener, true, nil)
}

func serve(t testing.TB, listener net.Listener, ads bool, options []grpc.ServerOption) *Server {
	s := &Server{
		Address: listener.Addr().String(), t: t,
		grpc:  grpc.NewServer(append(options, grpc.WaitForHandlers(true))...),
		cache: cache.NewSnapshotCache(ads, everyNode{}, nil),
	}
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(s.grpc, server.NewServer(context.Background(), s.cache, s.callbacks()))
	loadstatsv3.RegisterLoadReportingServiceServer(s.grpc, s)
	var serving sync.WaitGroup
	serving.Go(func() { _ = s.grpc.Serve(listener) })
	t.Cleanup(func() {
		s.Stop()
		serving.Wait()
	})
	return s
}

// Stop closes the listener and every connection.
func (s *Server) Stop() { s.grpc.Stop() }

// Set replaces all resources.
func (s *Server) Set(resources ...proto.Message) {
	s.t.Helper()
	byType := map[string][]types.Resource{xdswire.ListenerType: nil, xdswire.RouteType: nil, xdswire.ClusterType: nil, xdswire.AssignmentType: nil}
	for _, resource := range resources {
		url := "type.googleapis.com/" + string(proto.MessageName(resource))
		byType[url] = append(byType[url], resource)
	}
	snapshot, err := cache.NewSnapshot(strconv.FormatInt(snapshots.Add(1), 10), byType)
	if err == nil {
		err = s.cache.SetSnapshot(context.Background(), "", snapshot)
	}
	if err != nil {
		s.t.Fatal(err)
	}
}

// Seen returns what clients have sent so far.
func (s *Server) Seen() Seen {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := s.seen
	seen.NACKs, seen.Load = slices.Clone(seen.NACKs), slices.Clone(seen.Load)
	return seen
}

func (s *Server) note(change func(*Seen)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.seen)
}

func (s *Server) callbacks() server.Callbacks {
	opened := func(delta int) func(context.Context, int64, string) error {
		return func(context.Context, int64, string) error {
			s.note(func(seen *Seen) {
				seen.Streams, seen.DeltaStreams, seen.Open = seen.Streams+1, seen.DeltaStreams+delta, seen.Open+1
			})
			return nil
		}
	}
	closed := func(int64, *corev3.Node) { s.note(func(seen *Seen) { seen.Open-- }) }
	requested := func(node *corev3.Node, nack string) error {
		s.note(func(seen *Seen) {
			if node != nil {
				seen.Node = node
			}
			if nack != "" {
				seen.NACKs = append(seen.NACKs, nack)
			}
		})
		return nil
	}
	return server.CallbackFuncs{
		StreamOpenFunc: opened(0), DeltaStreamOpenFunc: opened(1), StreamClosedFunc: closed, DeltaStreamClosedFunc: closed,
		StreamRequestFunc: func(_ int64, r *discoveryv3.DiscoveryRequest) error {
			return requested(r.GetNode(), r.GetErrorDetail().GetMessage())
		},
		StreamDeltaRequestFunc: func(_ int64, r *discoveryv3.DeltaDiscoveryRequest) error {
			return requested(r.GetNode(), r.GetErrorDetail().GetMessage())
		},
	}
}

// StreamLoadStats asks for every cluster's load, ten times a second.
func (s *Server) StreamLoadStats(stream loadstatsv3.LoadReportingService_StreamLoadStatsServer) error {
	err := stream.Send(&loadstatsv3.LoadStatsResponse{SendAllClusters: true, LoadReportingInterval: durationpb.New(100 * time.Millisecond)})
	for err == nil {
		var request *loadstatsv3.LoadStatsRequest
		request, err = stream.Recv()
		s.note(func(seen *Seen) { seen.Load = append(seen.Load, request.GetClusterStats()...) })
	}
	return err
}
