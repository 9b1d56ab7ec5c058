package protocols

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

// The interop cases report a failure with a fatal log line. This logger turns
// that into a panic, which fails one test and not the process.
type panickingLogger struct{ grpclog.LoggerV2 }

type interopFailure string

func (panickingLogger) Fatalln(args ...any) { panic(interopFailure(fmt.Sprint(args...))) }

func init() {
	grpclog.SetLoggerV2(panickingLogger{grpclog.NewLoggerV2(io.Discard, io.Discard, os.Stderr)})
}

func (p path) serveGRPC(t *testing.T, service testpb.TestServiceServer) *grpc.Server {
	server := grpc.NewServer()
	testpb.RegisterTestServiceServer(server, service)
	listener, done := p.backend.Listen(fmt.Sprint(":", p.port)), make(chan error)
	go func() { done <- server.Serve(listener) }()
	t.Cleanup(func() {
		server.Stop()
		<-done
	})
	return server
}

func TestGRPCInteropCases(t *testing.T) {
	type interopCase = func(context.Context, testpb.TestServiceClient, ...grpc.CallOption)
	onEveryPath(t, "grpc", func(t *testing.T, p path) {
		p.serveGRPC(t, interop.NewTestServer())
		conn := p.caller.GRPC(p.service.Addr())
		for name, run := range map[string]interopCase{
			"empty_unary":                 interop.DoEmptyUnaryCall,
			"large_unary":                 interop.DoLargeUnaryCall,
			"client_streaming":            interop.DoClientStreaming,
			"server_streaming":            interop.DoServerStreaming,
			"ping_pong":                   interop.DoPingPong,
			"empty_stream":                interop.DoEmptyStream,
			"timeout_on_sleeping_server":  interop.DoTimeoutOnSleepingServer,
			"cancel_after_begin":          interop.DoCancelAfterBegin,
			"cancel_after_first_response": interop.DoCancelAfterFirstResponse,
			"custom_metadata":             interop.DoCustomMetadata,
			"status_code_and_message":     interop.DoStatusCodeAndMessage,
			"special_status_message":      interop.DoSpecialStatusMessage,
			"unimplemented_method": func(ctx context.Context, _ testpb.TestServiceClient, _ ...grpc.CallOption) {
				interop.DoUnimplementedMethod(ctx, conn)
			},
			"unimplemented_service": func(ctx context.Context, _ testpb.TestServiceClient, _ ...grpc.CallOption) {
				interop.DoUnimplementedService(ctx, testpb.NewUnimplementedServiceClient(conn))
			},
		} {
			t.Run(name, func(t *testing.T) {
				defer func() {
					if failure := recover(); failure != nil {
						t.Error(failure)
					}
				}()
				run(harness.Context(t), testpb.NewTestServiceClient(conn))
			})
		}
	})
}

func TestATrailersOnlyReplyStaysOneBlock(t *testing.T) {
	onEveryPath(t, "grpc", func(t *testing.T, p path) {
		p.backend.ServeGRPC(p.port)
		p.backend.App.SetFailing(true)
		request, _ := http.NewRequest("POST", p.service.URL(testapp.UnaryMethod), strings.NewReader("\x00\x00\x00\x00\x00"))
		request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
		reply, err := p.caller.HTTP2().Do(request)
		harness.Must(t, err)
		defer reply.Body.Close()
		// A length of 0 is how net/http shows that the header block ended the stream.
		if reply.ContentLength != 0 || reply.Header.Get("Grpc-Status") != "14" || reply.Header.Get("Outrigger-Error") != "" {
			t.Errorf("got length %d and header %v", reply.ContentLength, reply.Header)
		}
	})
}

// A waitingService answers a stream once, and reports its context.
type waitingService struct {
	testpb.UnimplementedTestServiceServer
	calls chan context.Context
}

func (s waitingService) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	s.calls <- stream.Context()
	stream.Send(&testpb.StreamingOutputCallResponse{})
	<-stream.Context().Done()
	return status.FromContextError(stream.Context().Err()).Err()
}

func TestDeadlinesCancellationAndCutStreamsReachTheOtherEnd(t *testing.T) {
	onEveryPath(t, "grpc", func(t *testing.T, p path) {
		service := waitingService{calls: make(chan context.Context, 4)}
		server := p.serveGRPC(t, service)
		client := testpb.NewTestServiceClient(p.caller.GRPC(p.service.Addr()))
		open := func(ctx context.Context) (testpb.TestService_FullDuplexCallClient, context.Context) {
			stream, err := client.FullDuplexCall(ctx)
			harness.Must(t, err)
			_, err = stream.Recv()
			harness.Must(t, err)
			return stream, receive(t, "the call", service.calls)
		}

		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, atServer := open(ctx)
		if deadline, _ := atServer.Deadline(); time.Until(deadline).Round(10*time.Minute) != time.Hour {
			t.Errorf("the server's deadline is %v, want an hour from now", deadline)
		}
		cancel()
		receive(t, "the cancellation", atServer.Done())

		stream, _ := open(harness.Context(t))
		server.Stop()
		_, err := stream.Recv()
		equal(t, fmt.Sprintf("a cut stream (%v)", err), status.Code(err), codes.Unavailable)
	})
}

func TestAServerThatRetiresItsConnectionsLosesNoCall(t *testing.T) {
	onEveryPath(t, "grpc", func(t *testing.T, p path) {
		p.backend.ServeGRPC(p.port, grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: time.Second}))
		p.backend.App.SetDelay(5 * time.Millisecond)
		load := harness.StartLoad(t, 4, p.caller.GRPCCaller(p.service.Addr()))
		harness.Eventually(t, func() error {
			if n := p.backend.App.Connections(); n < 4 {
				return fmt.Errorf("only %d connections so far", n)
			}
			return nil
		})
		load.StopClean()
		equal(t, "calls at the server", p.backend.App.Requests(), load.Calls())
	})
}
