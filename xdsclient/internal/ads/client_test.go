package ads

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/loadreport"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/resource"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/store"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/transport"
)

func (nowhere) SetConnected(bool) {}

// runAgainst runs a client, with no jitter, for some of synctest's time against a server in memory.
func runAgainst(t *testing.T, duration time.Duration, handler grpc.StreamHandler) Status {
	listener := bufconn.Listen(1 << 16)
	server := grpc.NewServer(grpc.UnknownServiceHandler(handler), grpc.WaitForHandlers(true))
	var serving sync.WaitGroup
	defer serving.Wait()
	defer server.Stop()
	serving.Go(func() { _ = server.Serve(listener) })
	conn, err := transport.New(transport.Target{Network: "tcp", Address: "memory:1", Credentials: []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	longest, node := func() float64 { return 1 }, &corev3.Node{}
	client := New(Options{
		Store: store.Options{Log: zap.NewNop(), Decoder: &resource.Decoder{}, Self: &mesh.Self{}}, Node: node,
		Servers: []Server{{Conn: conn}}, Reporter: loadreport.NewReporter(zap.NewNop(), node, longest),
		Random: longest, ProbeAfter: 10 * time.Second,
	})
	ctx, cancel := context.WithTimeout(t.Context(), duration)
	defer cancel()
	client.Run(ctx, nowhere{})
	return client.Status()
}

func TestBackoffIsResetByAResponseAndNotByAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gaps []int64
		last := time.Now()
		runAgainst(t, 3500*time.Millisecond, func(_ any, stream grpc.ServerStream) error {
			gaps, last = append(gaps, time.Since(last).Milliseconds()), time.Now()
			if len(gaps) == 4 {
				_ = stream.SendMsg(&discoveryv3.DiscoveryResponse{TypeUrl: resource.ListenerType.URL()})
			}
			return status.Error(codes.Unavailable, "starting")
		})
		if want := []int64{0, 400, 640, 1024, 400, 640}; !slices.Equal(gaps, want) {
			t.Errorf("streams came after %d ms, want %d", gaps, want)
		}
	})
}

// A stock gRPC server hangs up on a client that pings more often than every five minutes.
func TestAQuietStreamToAStockServerLastsAndStaysFresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := runAgainst(t, time.Hour, func(_ any, stream grpc.ServerStream) error {
			if method, _ := grpc.MethodFromServerStream(stream); method != healthMethod {
				<-stream.Context().Done()
			}
			return status.Error(codes.Unimplemented, "")
		})
		if got.Streams != 1 || got.Stalls != 0 || time.Since(got.LastHeard) > 10*time.Second {
			t.Errorf("status is %+v", got)
		}
	})
}
