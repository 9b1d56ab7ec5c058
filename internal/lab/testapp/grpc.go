package testapp

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"
)

// UnaryMethod is the one method that the application implements.
const UnaryMethod = testpb.TestService_UnaryCall_FullMethodName

type testService struct {
	testpb.UnimplementedTestServiceServer
	app *App
}

func (s testService) UnaryCall(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	if !s.app.work(ctx, 0) {
		return nil, status.Errorf(codes.Unavailable, "%s is failing", s.app.name)
	}
	return &testpb.SimpleResponse{Hostname: s.app.name}, nil
}

// StartGRPC serves UnaryMethod and the health service.
func (a *App) StartGRPC(listener net.Listener, options ...grpc.ServerOption) {
	server := grpc.NewServer(options...)
	testpb.RegisterTestServiceServer(server, testService{app: a})
	healthpb.RegisterHealthServer(server, health.NewServer())
	a.start(func() { _ = server.Serve(countingListener{listener, a}) }, server.Stop)
}

// DialFunc connects to an address, from inside some pod.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// DialGRPC returns a client with one connection to address.
func DialGRPC(dial DialFunc, address string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return dial(ctx, "tcp", address) }),
	}, options...)...)
}

// Call makes one unary call and returns the name of the application that answered.
func Call(ctx context.Context, conn grpc.ClientConnInterface) (string, error) {
	response, err := testpb.NewTestServiceClient(conn).UnaryCall(ctx, &testpb.SimpleRequest{})
	return response.GetHostname(), err
}
