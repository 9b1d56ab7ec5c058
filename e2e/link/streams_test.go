package link

import (
	"context"
	"io"
	"net/http"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func webSocketEcho(w http.ResponseWriter, r *http.Request) {
	if socket, err := websocket.Accept(w, r, nil); err == nil {
		conn := websocket.NetConn(r.Context(), socket, websocket.MessageBinary)
		io.Copy(conn, conn)
		socket.CloseNow()
	}
}

func openWebSocket(ctx context.Context, t *testing.T, caller *harness.Pod, address string) io.ReadWriter {
	t.Helper()
	client := &http.Client{Transport: &http.Transport{DialContext: caller.DialContext}}
	socket, _, err := websocket.Dial(ctx, "ws://"+address, &websocket.DialOptions{HTTPClient: client})
	harness.Must(t, err)
	t.Cleanup(func() { socket.CloseNow() })
	return websocket.NetConn(ctx, socket, websocket.MessageBinary)
}

var grpcEcho = grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
	_, err := io.Copy(grpcBytes{stream}, grpcBytes{stream})
	return err
})

func openGRPCStream(ctx context.Context, t *testing.T, conn *grpc.ClientConn) io.ReadWriter {
	t.Helper()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test.Echo/Echo")
	harness.Must(t, err)
	return grpcBytes{stream}
}

// grpcBytes carries each write as one message. A read must have room for a whole one.
type grpcBytes struct {
	stream interface {
		SendMsg(any) error
		RecvMsg(any) error
	}
}

func (g grpcBytes) Write(p []byte) (int, error) { return len(p), g.stream.SendMsg(wrapperspb.Bytes(p)) }

func (g grpcBytes) Read(p []byte) (int, error) {
	var message wrapperspb.BytesValue
	err := g.stream.RecvMsg(&message)
	return copy(p, message.GetValue()), err
}
