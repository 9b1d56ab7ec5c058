package loop_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

// patience bounds every wait. It is long because nothing here is about speed.
const patience = 30 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// until waits for a condition that is evaluated on the loop.
func until(t *testing.T, l *loop.Loop, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		var held bool
		looptest.Do(t, l, func() { held = holds() })
		if held {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// recorder is a handler that notes what it is told. Read it on the loop.
type recorder struct {
	input          []byte
	eof, congested bool
	err            error
	// consume, if set, decides how much of the input is taken.
	consume func(p []byte) int
}

func (r *recorder) OnBytes(p []byte) int {
	if r.consume != nil {
		p = p[:r.consume(p)]
	}
	r.input = append(r.input, p...)
	return len(p)
}

func (r *recorder) OnEOF()                      { r.eof = true }
func (r *recorder) OnError(err error)           { r.err = err }
func (r *recorder) OnCongestion(congested bool) { r.congested = congested }

// connect returns a socket that the loop dialled, its handler, and its far end.
func connect(t *testing.T, l *loop.Loop) (*loop.Socket, *recorder, *net.TCPConn) {
	t.Helper()
	listener := must(net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.MustParseAddrPort("127.0.0.1:0"))))
	defer listener.Close()
	var socket *loop.Socket
	var handler *recorder
	looptest.Do(t, l, func() {
		socket = must(l.Dial(listener.Addr().(*net.TCPAddr).AddrPort(), patience, func(err error) {
			handler = &recorder{err: err}
			socket.SetHandler(handler)
		}))
	})
	far := must(listener.AcceptTCP())
	far.SetDeadline(time.Now().Add(patience))
	t.Cleanup(func() { far.Close() })
	until(t, l, "the dial ends", func() bool { return handler != nil })
	return socket, handler, far
}
