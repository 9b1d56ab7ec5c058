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
	"net/netip"
	"syscall"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// A client calls one Service from one pod.
type client struct {
	pod     *harness.Pod
	service netip.Addr
	ledger  *ledger
	// pooled keeps its connections alive, and unpooled makes one for each request.
	pooled, unpooled *http.Client
	grpc             *grpc.ClientConn
}

func newClient(pod *harness.Pod, service netip.Addr, grpcPort uint16, ledger *ledger) *client {
	c := &client{pod: pod, service: service, ledger: ledger}
	c.pooled = &http.Client{Transport: &http.Transport{DialContext: c.dial, MaxIdleConnsPerHost: mostOpen}}
	c.unpooled = &http.Client{Transport: &http.Transport{DialContext: c.dial, DisableKeepAlives: true}}
	// While gRPC reconnects, calls wait. They would otherwise fail for a second after the fault is over.
	c.grpc = pod.GRPC(c.address(grpcPort), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	return c
}

func (c *client) address(port uint16) string { return netip.AddrPortFrom(c.service, port).String() }

// dial connects from the pod. The pod's own DialContext holds a thread until it has connected, and
// hundreds of those at once starve a busy machine. This swaps in a socket that was made in the pod.
func (c *client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		var inPod int
		err := c.pod.Do(func() (err error) {
			inPod, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
			return err
		})
		if err != nil {
			return err
		}
		defer unix.Close(inPod)
		controlErr := raw.Control(func(fd uintptr) { err = unix.Dup3(inPod, int(fd), unix.O_CLOEXEC) })
		return errors.Join(controlErr, err)
	}}
	return dialer.DialContext(ctx, network, address)
}

func (c *client) close() {
	c.pooled.CloseIdleConnections()
	c.grpc.Close()
}

// A call sends one request or more, each under an ID that it takes from next.
type call func(c *client, ctx context.Context, next func() uint64) error

func (c *client) post(ctx context.Context, next func() uint64) error {
	id := next()
	return c.send(ctx, c.pooled, id, encode(id, false), 0)
}

func (c *client) postOnNewConnection(ctx context.Context, next func() uint64) error {
	id := next()
	return c.send(ctx, c.unpooled, id, encode(id, false), 0)
}

// send posts a message, and begins to read the reply's body after delay.
func (c *client) send(ctx context.Context, by *http.Client, id uint64, message []byte, delay time.Duration) error {
	// A body that net/http cannot replay, so that it hides no failure.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+c.address(httpPort)+"/"+c.pod.Account, io.NopCloser(bytes.NewReader(message)))
	if err != nil {
		return err
	}
	if id%4 != 0 { // The rest are chunked.
		request.ContentLength = int64(len(message))
	}
	response, err := by.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	time.Sleep(delay)
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %.200q", response.Status, body)
	}
	return expectWhole(body, id)
}

func (c *client) unary(ctx context.Context, next func() uint64) error {
	id := next()
	reply, err := testpb.NewTestServiceClient(c.grpc).UnaryCall(ctx, &testpb.SimpleRequest{Payload: &testpb.Payload{Body: encode(id, false)}})
	if err != nil {
		return err
	}
	return expectWhole(reply.GetPayload().GetBody(), id)
}

// A stream sends one request and checks its reply. With the last, it also checks that both sides end cleanly.
type stream func(id uint64, last bool) error

// An opener starts a stream, which is aborted when ctx ends.
type opener func(c *client, ctx context.Context) (stream, error)

// briefly makes a call of a stream that carries count requests.
func (open opener) briefly(count int) call {
	const pause = 20 * time.Millisecond
	return func(c *client, ctx context.Context, next func() uint64) error {
		exchange, err := open(c, ctx)
		if err != nil {
			return err
		}
		for range count - 1 {
			if err := exchange(next(), false); err != nil {
				return err
			}
			time.Sleep(pause)
		}
		return exchange(next(), true)
	}
}

var openGRPC opener = func(c *client, ctx context.Context) (stream, error) {
	duplex, err := testpb.NewTestServiceClient(c.grpc).FullDuplexCall(ctx)
	if err != nil {
		return nil, err
	}
	return func(id uint64, last bool) error {
		duplex.Send(&testpb.StreamingOutputCallRequest{Payload: &testpb.Payload{Body: encode(id, false)}}) // Recv has any error.
		reply, err := duplex.Recv()
		if err == io.EOF {
			return errCutShort
		} else if err != nil {
			return err
		}
		if err := expectWhole(reply.GetPayload().GetBody(), id); err != nil || !last {
			return err
		}
		duplex.CloseSend()
		switch _, err := duplex.Recv(); err {
		case io.EOF:
			return nil
		case nil:
			return fmt.Errorf("%w: a stream had a reply too many", errCorrupt)
		default:
			return err
		}
	}, nil
}

var openWebSocket opener = func(c *client, ctx context.Context) (stream, error) {
	conn, _, err := websocket.Dial(ctx, "ws://"+c.address(webSocketPort)+"/"+c.pod.Account, &websocket.DialOptions{HTTPClient: c.pooled})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.CloseNow() })
	conn.SetReadLimit(-1)
	return func(id uint64, last bool) error {
		if err := conn.Write(ctx, websocket.MessageBinary, encode(id, false)); err != nil {
			return err
		}
		_, reply, err := conn.Read(ctx)
		if err != nil {
			return err
		}
		if err := expectWhole(reply, id); err != nil || !last {
			return err
		}
		return conn.Close(websocket.StatusNormalClosure, "")
	}, nil
}

// dialTCP makes a connection that is reset when ctx ends, unless both sides have ended it by then.
func (c *client) dialTCP(ctx context.Context, port uint16) (*net.TCPConn, error) {
	dialed, err := c.dial(ctx, "tcp", c.address(port))
	if err != nil {
		return nil, err
	}
	conn := dialed.(*net.TCPConn)
	conn.SetLinger(0)
	context.AfterFunc(ctx, func() { conn.Close() })
	return conn, nil
}

func openTCP(port uint16) opener {
	return func(c *client, ctx context.Context) (stream, error) {
		conn, err := c.dialTCP(ctx, port)
		if err != nil {
			return nil, err
		}
		return func(id uint64, last bool) error { return c.exchangeTCP(conn, id, encode(id, false), last, 0) }, nil
	}
}

// exchangeTCP sends a message, and begins to read the reply after delay.
func (c *client) exchangeTCP(conn *net.TCPConn, id uint64, message []byte, last bool, delay time.Duration) error {
	if _, err := conn.Write(message); err != nil {
		return err
	}
	if last {
		c.ledger.markLast(id)
		conn.CloseWrite()
	}
	time.Sleep(delay)
	err := expectReply(conn, id)
	if isCleanEnd(err) {
		return fmt.Errorf("the reply to %d: %w", id, errCutShort)
	}
	if err != nil || !last {
		return err
	}
	rest, err := io.ReadAll(conn)
	if len(rest) > 0 {
		return fmt.Errorf("%w: %d bytes followed the last reply", errCorrupt, len(rest))
	}
	return err
}

// slowReaders are calls that fetch a large reply, and leave it unread for delay.
func slowReaders(delay time.Duration) map[string]call {
	return map[string]call{
		"slow HTTP/1 POST": func(c *client, ctx context.Context, next func() uint64) error {
			id := next()
			return c.send(ctx, c.unpooled, id, encodeLargest(id), delay)
		},
		"slow TCP": func(c *client, ctx context.Context, next func() uint64) error {
			conn, err := c.dialTCP(ctx, tcpPort)
			if err != nil {
				return err
			}
			id := next()
			return c.exchangeTCP(conn, id, encodeLargest(id), true, delay)
		},
	}
}
