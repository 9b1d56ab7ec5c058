package discovery_test

import (
	"context"
	"net"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/internal/identity/enroll"
)

func TestATokenOpensOnlyItsOwnPodsPrivateResource(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.Pods(2, harness.PodSpec{Name: "web"})
	options := append(enroll.Config{CAFile: l.RootsFile(), TokenFile: pods[0].TokenFile()}.DialOptions(),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return l.Node.DialContext(ctx, "tcp", address)
		}))
	conn, err := grpc.NewClient("passthrough:///"+pods[0].XDSAddr(), options...)
	harness.Must(t, err)
	defer conn.Close()

	// ask introduces itself as the pod that it asks about, which must count for nothing.
	ask := func(pod string) (*discoveryv3.DiscoveryResponse, error) {
		stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(harness.Context(t))
		harness.Must(t, err)
		harness.Must(t, stream.Send(&discoveryv3.DiscoveryRequest{
			Node: xdswire.Node(pod, "test"), TypeUrl: xdswire.ListenerType, ResourceNames: []string{xdswire.SelfName(pod)},
		}))
		return stream.Recv()
	}
	own, err := ask("default/web-0")
	harness.Must(t, err)
	var listener listenerv3.Listener
	harness.Must(t, own.GetResources()[0].UnmarshalTo(&listener))
	if self, err := xdswire.DecodeSelf(listener.GetMetadata()); err != nil || self.Pod != "default/web-0" || self.Caller.Replicas != 2 {
		t.Errorf("its own resource is %+v, %v", self, err)
	}
	if other, err := ask("default/web-1"); status.Code(err) != codes.PermissionDenied {
		t.Errorf("asking for its sibling's gave %v, %v", other, err)
	}
}
