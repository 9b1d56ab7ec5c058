package ads

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
	"github.com/outrigger-mesh/outrigger/internal/controller/resource"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	webAddress = "10.96.0.1:80"
	webName    = "service/default/web/80"
)

// fixture is a server on real gRPC over an in-memory network, in a synctest bubble: after synctest.Wait, whatever
// has not arrived was not sent.
type fixture struct {
	t        *testing.T
	model    *model.Model
	server   *Server
	registry *prometheus.Registry
	listener *bufconn.Listener
}

func serve(t *testing.T, documents ...string) *fixture {
	f := &fixture{t: t, model: modeltest.Cluster(t, documents...), registry: prometheus.NewRegistry(), listener: bufconn.Listen(1 << 16)}
	f.server = New(Options{
		Model:   f.model,
		Builder: resource.Builder{ClusterDomain: "cluster.local", HoldFor: resource.DefaultHoldFor},
		// The credential is a pod's number, or "account" for a client in the namespace shop that is no pod.
		Authenticate: func(ctx context.Context) (resource.Owner, error) {
			switch n := metadata.ValueFromIncomingContext(ctx, "pod")[0]; n {
			case "stranger":
				return resource.Owner{}, status.Error(codes.Unauthenticated, "who?")
			case "account":
				return resource.Owner{Namespace: "shop"}, nil
			default:
				return resource.Owner{Namespace: "default", Pod: "web-" + n, UID: "uid-" + n}, nil
			}
		},
		Metrics: f.registry,
		Log:     zap.NewNop(),
	})
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	f.server.Register(server)
	var running sync.WaitGroup
	running.Go(func() { f.server.Run(t.Context()) })
	running.Go(func() { _ = server.Serve(f.listener) })
	t.Cleanup(func() { server.Stop(); running.Wait() })
	time.Sleep(coalesceFor) // The first objects were a burst of their own.
	synctest.Wait()
	return f
}

func (f *fixture) set(documents ...string) {
	f.t.Helper()
	modeltest.Set(f.t, f.model, documents...)
	synctest.Wait()
}

// metric sums the series of a counter or gauge, or the observations of a histogram.
func (f *fixture) metric(name string) (sum float64) {
	f.t.Helper()
	synctest.Wait()
	families, err := f.registry.Gather()
	if err != nil {
		f.t.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() == "outrigger_controller_"+name {
			for _, m := range family.GetMetric() {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

func (f *fixture) dial(pod string) (context.Context, discoveryv3.AggregatedDiscoveryServiceClient) {
	conn, err := grpc.NewClient("passthrough:///controller", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(1<<16),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return f.listener.DialContext(ctx) }))
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = conn.Close() })
	return metadata.AppendToOutgoingContext(f.t.Context(), "pod", pod), discoveryv3.NewAggregatedDiscoveryServiceClient(conn)
}

type client[Request, Response any] struct {
	t         *testing.T
	stream    grpc.BidiStreamingClient[Request, Response]
	responses chan *Response
	ended     chan error
}

func listen[Request, Response any](t *testing.T, stream grpc.BidiStreamingClient[Request, Response], err error) client[Request, Response] {
	if err != nil {
		t.Fatal(err)
	}
	c := client[Request, Response]{t, stream, make(chan *Response, 64), make(chan error, 1)}
	go func() {
		for {
			response, err := stream.Recv()
			if err != nil {
				c.ended <- err
				return
			}
			c.responses <- response
		}
	}()
	return c
}

func (c client[Request, Response]) send(request *Request) {
	c.t.Helper()
	if err := c.stream.Send(request); err != nil && err != io.EOF {
		c.t.Fatal(err)
	}
}

// next returns the response that has arrived, without letting time pass.
func (c client[Request, Response]) next() *Response {
	c.t.Helper()
	synctest.Wait()
	if len(c.responses) == 0 {
		c.t.Fatal("no response")
	}
	return <-c.responses
}

func (c client[Request, Response]) expectSilence() {
	c.t.Helper()
	synctest.Wait()
	if len(c.responses) > 0 {
		c.t.Fatalf("unexpected response %v", <-c.responses)
	}
}

func (c client[Request, Response]) expectEnd(code codes.Code) {
	c.t.Helper()
	c.expectSilence()
	if len(c.ended) == 0 {
		c.t.Fatal("the stream is still open")
	}
	if err := <-c.ended; status.Code(err) != code {
		c.t.Fatalf("the stream ended with %v, want %v", err, code)
	}
}

type (
	deltaRequest = discoveryv3.DeltaDiscoveryRequest
	worldRequest = discoveryv3.DiscoveryRequest
	worldClient  = client[worldRequest, discoveryv3.DiscoveryResponse]
	deltaClient  struct {
		client[deltaRequest, discoveryv3.DeltaDiscoveryResponse]
	}
)

func (f *fixture) world(pod string) worldClient {
	ctx, ads := f.dial(pod)
	stream, err := ads.StreamAggregatedResources(ctx)
	return listen(f.t, stream, err)
}

func (f *fixture) delta(pod string) deltaClient {
	ctx, ads := f.dial(pod)
	stream, err := ads.DeltaAggregatedResources(ctx)
	return deltaClient{listen(f.t, stream, err)}
}

func (c deltaClient) subscribe(typeURL string, names ...string) {
	c.t.Helper()
	c.send(&deltaRequest{Node: xdswire.Node("default/web-1", "1.2.3"), TypeUrl: typeURL, ResourceNamesSubscribe: names})
}

// expect acknowledges the next response, which must hold exactly these names; "-name" is a removal.
func (c deltaClient) expect(want ...string) *discoveryv3.DeltaDiscoveryResponse {
	c.t.Helper()
	response := c.next()
	var got []string
	for _, r := range response.GetResources() {
		got = append(got, r.GetName())
	}
	for _, name := range response.GetRemovedResources() {
		got = append(got, "-"+name)
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		c.t.Fatalf("got [%s], want [%s]", strings.Join(got, " "), strings.Join(want, " "))
	}
	c.send(&deltaRequest{TypeUrl: response.GetTypeUrl(), ResponseNonce: response.GetNonce()})
	synctest.Wait()
	return response
}
