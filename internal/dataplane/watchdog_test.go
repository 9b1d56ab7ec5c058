package dataplane_test

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

func TestARequestLeavesAHandshakeThatGetsNoAnswer(t *testing.T) {
	t.Parallel()
	r := newRig(t, twoSidecars, setup{apps: 2, call: policy.Annotations{policy.Prefix + "balancer": "round-robin"}})
	r.misdirect(r.apps[0].address) // where nothing is answered
	client := r.dial()
	r.roundTrip(client, "/").conn.Close()
	for r.lastFailure(0) == failure.None {
		r.roundTrip(client, "/").conn.Close()
	}
	// A handshake's own deadline would have said handshake-failed.
	if got := r.lastFailure(0); got != failure.ConnectFailed {
		t.Errorf("the silent backend was left with %s", got)
	}
}

func TestTheOnlyBackendIsWaitedForThoughItsHandshakeIsSlow(t *testing.T) {
	t.Parallel()
	r := newRig(t, twoSidecars, setup{})
	gate := newApp(t)
	receiver := r.misdirect(gate.address)
	client := r.dial()
	client.send(getRoot)
	link := gate.acceptAny()
	time.Sleep(1500 * time.Millisecond) // longer than a request waits if it can go elsewhere
	relay(t, link.conn, receiver)
	server := r.app.accept()
	server.expectHead(getRoot)
	server.send(replyOK)
	client.expect(replyOK)
}

func (r *rig) lastFailure(backend int) failure.Reason {
	state := must(r.entry.State(context.Background()))
	return state.Destinations[0].Clusters[0].Backends[backend].LastFailure.Reason
}

// relay joins a connection to an address until the test ends.
func relay(t *testing.T, near net.Conn, to netip.AddrPort) {
	far := must(net.Dial("tcp", to.String()))
	var copiers sync.WaitGroup
	copiers.Go(func() { io.Copy(far, near) })
	copiers.Go(func() { io.Copy(near, far) })
	t.Cleanup(func() {
		near.Close()
		far.Close()
		copiers.Wait()
	})
}
