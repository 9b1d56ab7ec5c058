package pool

import (
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/h2"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

// outcome is a waiter that sends nothing.
type outcome struct {
	message.ReplyHandler
	lease   Lease
	granted bool
	why     failure.Failure
}

func (o *outcome) OnStream(message.BackendStream) { o.granted = true }
func (o *outcome) OnNoStream(why failure.Failure) { o.why = why }
func (*outcome) OnFailure(failure.Failure)        {}

func ask(p *Pool, need Need) *outcome {
	o := &outcome{}
	p.Acquire(&o.lease, o, need)
	return o
}

// withStuckDial runs a test within one turn of the loop. The pool has a dial that only the test can end.
func withStuckDial(t *testing.T, newPool func(*Set, Key) *Pool, kind Kind, test func(*Pool, *sharedDial)) {
	l := looptest.Start(t)
	looptest.Do(t, l, func() {
		p := newPool(NewSet(&Dialer{Loop: l, MaxLinks: 100}), Key{Kind: kind, Address: netip.MustParseAddrPort("127.0.0.1:0")})
		d := &sharedDial{pool: p}
		p.dials = append(p.dials, d)
		test(p, d)
	})
}

func TestADialsTimeoutEndsTheWaitsThatHaveNoOtherLimit(t *testing.T) {
	t.Parallel()
	for kind, newPool := range map[Kind]func(*Set, Key) *Pool{Passthrough: (*Set).Get, Application: (*Set).NewPrivate} {
		withStuckDial(t, newPool, kind, func(p *Pool, d *sharedDial) {
			o := ask(p, Need{Version: message.HTTP2})
			d.fail(p.connectFailure(unix.ETIMEDOUT))
			if !o.why.Stalled || len(p.dials) > 0 {
				t.Errorf("kind %d: the waiter heard %+v, and %d dials are under way", kind, o.why, len(p.dials))
			}
			o.lease.Release()
		})
	}
}

func TestOnlyOneLeaseWaitsForALinkThatDoesNotCome(t *testing.T) {
	t.Parallel()
	withStuckDial(t, (*Set).Get, Meshed, func(p *Pool, d *sharedDial) {
		newLink := func() *sharedConn {
			_, socket := looptest.NewPeer(p.set.loop)
			return &sharedConn{Conn: h2.Connect(socket, h2.Standard(), h2.Owner{}), lane: streamLane}
		}
		request, stream := Need{Version: message.HTTP11}, Need{Version: message.Opaque, Heavy: true}
		p.shared, p.peerRoom = append(p.shared, newLink()), h2.HasRoom
		ask(p, stream)
		first := ask(p, request)
		if first.granted {
			t.Error("a request shared a stream's link without waiting for its own")
		}
		first.lease.watchWait(p.set.loop.Now().Add(2 * time.Second))
		p.serveWaiting()
		if !first.granted || !ask(p, request).granted || !ask(p, stream).granted {
			t.Error("a lease still waits for the dial")
		}

		d.succeed(newLink())
		ask(p, request)
		p.dials = append(p.dials, d)
		next := ask(p, stream)
		if next.granted {
			t.Error("streams still share after a dial has succeeded")
		}
		next.lease.Release()
	})
}
