package transparency

import (
	"net"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

// silent is a handler that keeps its socket open.
type silent struct{}

func (silent) OnBytes(p []byte) int { return len(p) }
func (silent) OnEOF()               {}
func (silent) OnError(error)        {}
func (silent) OnCongestion(bool)    {}

func listen(t *testing.T) *net.TCPListener {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func TestOnlyAConnectionInTheListenQueueIsUnaccepted(t *testing.T) {
	l, listener := looptest.Start(t), listen(t)
	own := addressOf(listener.Addr())
	var socket *loop.Socket
	connected := make(chan error, 1)
	l.Post(func() {
		var err error
		socket, err = l.DialOwn(loop.Source{}, own, time.Minute, func(err error) {
			socket.SetHandler(silent{})
			connected <- err
		})
		if err != nil {
			connected <- err
		}
	})
	if err := <-connected; err != nil {
		t.Fatal(err)
	}
	expect := func(want bool, when string) {
		looptest.Do(t, l, func() {
			if got := Unaccepted(socket, own.Addr(), own); got != want {
				t.Errorf("%s, Unaccepted is %v", when, got)
			}
		})
	}
	expect(true, "before accept")
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	expect(false, "after accept")
	accepted.Close()
	expect(false, "after the application has closed it")
	looptest.Do(t, l, socket.Reset)
}
