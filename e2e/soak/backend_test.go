//go:build soak

package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// Long streams have ports of their own, so that a fault can single out one of their connections.
const (
	httpPort, grpcPort, tcpPort              = 8080, 9090, 2525
	webSocketPort, longGRPCPort, longTCPPort = 8081, 9091, 2526
)

var ports = []harness.Port{
	{Name: "http", Port: httpPort}, {Name: "grpc", Port: grpcPort}, {Name: "tcp", Port: tcpPort},
	{Name: "http-long", Port: webSocketPort}, {Name: "grpc-long", Port: longGRPCPort}, {Name: "tcp-long", Port: longTCPPort},
}

// backend is a pod whose application answers each message with one of the same ID.
type backend struct {
	testpb.UnimplementedTestServiceServer
	*harness.Pod
	ledger *ledger
	grpc   *grpc.Server
	// stop ends the application at once.
	stop func()
	// stalled is locked to keep the application from reading past the head of a message.
	stalled sync.RWMutex
	// leaving makes it ask HTTP/1 clients to close their connections.
	leaving atomic.Bool
}

func startBackend(t *testing.T, pod *harness.Pod, ledger *ledger) *backend {
	b := &backend{Pod: pod, ledger: ledger, grpc: grpc.NewServer()}
	running, kill := context.WithCancel(context.Background())
	pod.ServeHandler(httpPort, b.serveHTTP)
	pod.ServeHandler(webSocketPort, func(w http.ResponseWriter, r *http.Request) { b.serveWebSocket(running, w, r) })
	pod.ServeTCP(tcpPort, b.serveTCP)
	pod.ServeTCP(longTCPPort, b.serveTCP)
	testpb.RegisterTestServiceServer(b.grpc, b)
	var serving sync.WaitGroup
	for _, port := range []int{grpcPort, longGRPCPort} {
		listener := pod.Listen(fmt.Sprint(":", port))
		serving.Go(func() { b.grpc.Serve(listener) })
	}
	b.stop = func() {
		kill()
		b.grpc.Stop()
		pod.App.Close()
		serving.Wait()
	}
	t.Cleanup(b.stop)
	return b
}

func (b *backend) answer(request io.Reader) (id uint64, reply []byte, err error) {
	largest := false
	id, err = decode(request, func(id uint64, size uint32) {
		largest = size == maxPayload
		b.ledger.ran(id, b.Name)
		b.stalled.RLock()
		defer b.stalled.RUnlock()
	})
	switch {
	case errors.Is(err, errCorrupt):
		b.ledger.wrong(fmt.Errorf("at %s: %w", b.Name, err))
		return 0, nil, err
	case err != nil:
		return 0, nil, err
	case largest:
		return id, encodeLargest(id), nil
	}
	return id, encode(id, true), nil
}

// checkCaller compares a request's identity with its path, which is its caller's account.
func (b *backend) checkCaller(r *http.Request) {
	if got, want := r.Header.Get("Outrigger-Client-Id"), "spiffe://cluster.local/ns/default/sa"+r.URL.Path; !b.Unmeshed && got != want {
		b.ledger.wrong(fmt.Errorf("%s saw %s as %q", b.Name, want, got))
	}
}

func (b *backend) serveHTTP(w http.ResponseWriter, r *http.Request) {
	b.checkCaller(r)
	_, reply, err := b.answer(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if b.leaving.Load() {
		w.Header().Set("Connection", "close")
	}
	w.Write(reply)
}

func (b *backend) serveWebSocket(running context.Context, w http.ResponseWriter, r *http.Request) {
	b.checkCaller(r)
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer conn.CloseNow()
	conn.SetReadLimit(-1)
	for {
		_, request, err := conn.Read(running)
		if err != nil {
			return
		}
		_, reply, err := b.answer(bytes.NewReader(request))
		if err != nil {
			return
		}
		if err := conn.Write(running, websocket.MessageBinary, reply); err != nil {
			return
		}
	}
}

// serveTCP closes cleanly only after the client has, and so does the client only after its last message.
// Both reset the connection otherwise. Any other clean end was therefore made up on the way.
func (b *backend) serveTCP(conn *net.TCPConn) {
	conn.SetLinger(0)
	var latest uint64
	for answered := 0; ; answered++ {
		id, reply, err := b.answer(conn)
		switch {
		case err == io.EOF && answered == 0:
			// A sidecar may connect and then have nothing to send.
			return
		case err == io.EOF && b.ledger.isLast(latest):
			conn.SetLinger(-1)
			return
		case isCleanEnd(err):
			b.ledger.wrong(fmt.Errorf("at %s, TCP after request %d: %w", b.Name, latest, errCutShort))
			return
		case err != nil:
			return
		}
		latest = id
		// A write that meets a reset clears it, and a read would then see a clean end.
		if _, err := conn.Write(reply); err != nil {
			return
		}
	}
}

func (b *backend) UnaryCall(_ context.Context, request *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	_, reply, err := b.answer(bytes.NewReader(request.GetPayload().GetBody()))
	return &testpb.SimpleResponse{Payload: &testpb.Payload{Body: reply}}, err
}

func (b *backend) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	for {
		request, err := stream.Recv()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		_, reply, err := b.answer(bytes.NewReader(request.GetPayload().GetBody()))
		if err != nil {
			return err
		}
		if err := stream.Send(&testpb.StreamingOutputCallResponse{Payload: &testpb.Payload{Body: reply}}); err != nil {
			return err
		}
	}
}
