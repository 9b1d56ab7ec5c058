package dataplane_test

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

const (
	getRoot = "GET / HTTP/1.1\r\nHost: web\r\n\r\n"
	replyOK = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
)

// app is an application whose every move is scripted by the test.
type app struct {
	t        testing.TB
	listener *net.TCPListener
	address  netip.AddrPort
	accepted []net.Conn
}

func newApp(t testing.TB) *app {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 77, 0, 1)}))
	t.Cleanup(func() { listener.Close() })
	return &app{t: t, listener: listener, address: listener.Addr().(*net.TCPAddr).AddrPort()}
}

// acceptAny returns the next connection, whether or not anything is sent on it.
func (a *app) acceptAny() *peer {
	a.t.Helper()
	a.listener.SetDeadline(time.Now().Add(patience))
	conn, err := a.listener.AcceptTCP()
	if err != nil {
		a.t.Fatalf("the application was not dialled: %v", err)
	}
	a.accepted = append(a.accepted, conn)
	return newPeer(a.t, conn)
}

// accept returns the next connection on which something is sent.
func (a *app) accept() *peer {
	a.t.Helper()
	for {
		server := a.acceptAny()
		if _, err := server.in.Peek(1); err == nil {
			return server
		}
	}
}

// serve leaves the application's connections to net/http.
func (a *app) serve(handler http.HandlerFunc) *http.Server {
	server := &http.Server{Handler: handler, Protocols: &http.Protocols{}}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go server.Serve(a.listener)
	a.t.Cleanup(func() { server.Close() })
	return server
}

func (a *app) hangUp() {
	for _, conn := range a.accepted {
		conn.Close()
	}
}

// peer is either end of a connection, driven byte by byte.
type peer struct {
	t    testing.TB
	conn *net.TCPConn
	in   *bufio.Reader
}

func newPeer(t testing.TB, conn *net.TCPConn) *peer {
	conn.SetDeadline(time.Now().Add(2 * patience))
	return &peer{t: t, conn: conn, in: bufio.NewReader(conn)}
}

func (p *peer) send(text string) {
	p.t.Helper()
	if _, err := io.WriteString(p.conn, text); err != nil {
		p.t.Fatalf("send: %v", err)
	}
}

// reset hangs up with RST.
func (p *peer) reset() {
	p.conn.SetLinger(0)
	p.conn.Close()
}

func (p *peer) expect(want string) {
	p.t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(p.in, got); string(got) != want {
		p.t.Fatalf("read %.300q (%v), want %.300q", got[:n], err, want)
	}
}

// expectHead reads a request's head, in which the caller's identity may have been added.
func (p *peer) expectHead(want string) {
	p.t.Helper()
	var got string
	for !strings.HasSuffix(got, "\r\n\r\n") {
		line, err := p.in.ReadString('\n')
		if err != nil {
			p.t.Fatalf("read %q and then %v, want %q", got+line, err, want)
		}
		if line != message.ClientIDField+": "+callerIdentity+"\r\n" {
			got += line
		}
	}
	if got != want {
		p.t.Fatalf("read %.300q, want %.300q", got, want)
	}
}

func (p *peer) request() *http.Request {
	p.t.Helper()
	request, err := http.ReadRequest(p.in)
	if err != nil {
		p.t.Fatalf("read a request: %v", err)
	}
	return request
}

func (p *peer) reply() *http.Response {
	p.t.Helper()
	reply, err := http.ReadResponse(p.in, nil)
	if err != nil {
		p.t.Fatalf("read a reply: %v", err)
	}
	return reply
}

// expectRefusal reads a reply that the sidecar made itself.
func (p *peer) expectRefusal(status int, reason string) *http.Response {
	p.t.Helper()
	reply := p.reply()
	body, _ := io.ReadAll(reply.Body)
	if reply.StatusCode != status || reply.Header.Get(message.ErrorField) != reason {
		p.t.Fatalf("got %d %v %q, want %d with reason %s", reply.StatusCode, reply.Header, body, status, reason)
	}
	return reply
}

// rest reads until the connection ends, and returns the error unless it ended with FIN.
func (p *peer) rest() (string, error) {
	p.t.Helper()
	rest, err := io.ReadAll(p.in)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("the connection stayed open after %.300q", rest)
	}
	return string(rest), err
}

func (p *peer) expectEnd() {
	p.t.Helper()
	if rest, _ := p.rest(); rest != "" {
		p.t.Fatalf("read %.300q, want the connection's end", rest)
	}
}

// sendForever writes from another goroutine until that fails or limit is reached; wait returns how much was taken.
func (p *peer) sendForever(limit int64) (wait func() int64) {
	done := make(chan int64, 1)
	go func() {
		n, _ := io.CopyN(p.conn, zeros{}, limit)
		done <- n
	}()
	return func() int64 { return <-done }
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// holdPort binds a port that was just closed and does not listen, so that it refuses connections
// and no other test is given it.
func holdPort(t testing.TB, address netip.AddrPort) {
	fd := must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	t.Cleanup(func() { unix.Close(fd) })
	unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}); err != nil {
		t.Fatal(err)
	}
}
