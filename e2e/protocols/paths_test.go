// Package protocols tests that what works between two programs works the same through sidecars.
package protocols

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A path is one way from a caller to a Service with one backend.
type path struct {
	name            string
	caller, backend *harness.Pod
	service         *harness.Service
	// port is the backend's, and this path's alone.
	port uint16
	// direct means with no sidecar. That path shows that the test itself is right.
	direct bool
}

// newPaths makes a lab with every path. Their ports declare protocol, but for one.
func newPaths(t *testing.T, protocol string) []path {
	l := harness.New(t)
	pods := l.PodsOf(
		harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "plain-caller", Unmeshed: true},
		harness.PodSpec{Name: "backend"}, harness.PodSpec{Name: "plain-backend", Unmeshed: true})
	caller, plainCaller, backend, plainBackend := pods[0], pods[1], pods[2], pods[3]
	paths := []path{
		{name: "direct", caller: plainCaller, backend: plainBackend, direct: true},
		{name: "outbound", caller: caller, backend: plainBackend},
		{name: "inbound", caller: plainCaller, backend: backend},
		{name: "both", caller: caller, backend: backend},
		{name: "both-undeclared", caller: caller, backend: backend},
	}
	for i := range paths {
		p := &paths[i]
		p.port = 8000 + uint16(i)
		portName := protocol
		if p.undeclared() {
			portName = ""
		}
		p.service = l.Service(harness.ServiceSpec{Name: p.name, Ports: harness.Ports(portName, 80, p.port)}, p.backend)
	}
	return paths
}

func (p path) undeclared() bool { return strings.HasSuffix(p.name, "undeclared") }

func (p path) within(t *testing.T) path {
	p.caller, p.backend = p.caller.For(t), p.backend.For(t)
	return p
}

// onEveryPath runs test once for each path.
func onEveryPath(t *testing.T, protocol string, test func(*testing.T, path)) {
	t.Parallel()
	for _, p := range newPaths(t, protocol) {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			test(t, p.within(t))
		})
	}
}

// A wire is one end of a connection, over which a test speaks HTTP/1 by hand.
type wire struct {
	*net.TCPConn
	in *bufio.Reader
}

func newWire(conn net.Conn) wire { return wire{conn.(*net.TCPConn), bufio.NewReader(conn)} }

func (w wire) Read(p []byte) (int, error) { return w.in.Read(p) }

// WriteTo hides the connection's own, which would skip what is buffered.
func (w wire) WriteTo(to io.Writer) (int64, error) { return w.in.WriteTo(to) }

func (p path) dial() wire { return newWire(p.caller.Dial(p.service.Addr())) }

func (p path) serve(handle func(wire)) {
	p.backend.ServeTCP(p.port, func(conn *net.TCPConn) { handle(newWire(conn)) })
}

// serveRequests calls handle for each request, until it returns false.
func (p path) serveRequests(handle func(wire, *http.Request) bool) {
	p.serve(func(w wire) {
		for {
			request, err := http.ReadRequest(w.in)
			if err != nil || !handle(w, request) {
				return
			}
		}
	})
}

// send writes text, with each newline as CRLF.
func (w wire) send(format string, args ...any) {
	io.WriteString(w, strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "\r\n"))
}

// answer sends a plain successful reply.
func (w wire) answer(body string) {
	w.send("HTTP/1.1 200 OK\nContent-Length: %d\n\n", len(body))
	io.WriteString(w, body)
}

// head reads up to the blank line, and gives each CRLF as a newline.
func (w wire) head() (string, error) {
	var head string
	for !strings.HasSuffix(head, "\r\n\r\n") {
		line, err := w.in.ReadString('\n')
		head += line
		if err != nil {
			return head, err
		}
	}
	return strings.ReplaceAll(head, "\r\n", "\n"), nil
}

// expect reads one whole reply, which must have this status, and returns its body.
func (w wire) expect(t *testing.T, status int) string {
	t.Helper()
	reply, err := http.ReadResponse(w.in, nil)
	harness.Must(t, err)
	body, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != status {
		t.Fatalf("got %s %v %.200q (%v), want status %d", reply.Status, reply.Header, body, err, status)
	}
	return string(body)
}

// expectBytes reads exactly want.
func (w wire) expectBytes(t *testing.T, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(w, got); err != nil || string(got) != want {
		t.Fatalf("got %q (%v), want %q", got[:n], err, want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.500q, want %.500q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func receive[T any](t *testing.T, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-harness.Context(t).Done():
		t.Fatalf("still waiting for %s", what)
	}
	return value
}
