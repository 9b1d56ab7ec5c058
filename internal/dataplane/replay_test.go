package dataplane_test

import (
	"context"
	"io"
	"net/http"
	"net/netip"
	"testing"

	"golang.org/x/net/http2"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const replayBudget = 1 << 20

// upload sends a whole request whose body is short enough to be kept for a resend.
func (h *h2Peer) upload(stream uint32) {
	h.sendHead(stream, false, h2Request("POST", "/"))
	for i := range 4 {
		h.WriteData(stream, i == 3, make([]byte, 15<<10))
	}
}

// misdirect gives the caller another address for its first backend. Call it before the first connection.
func (r *rig) misdirect(to netip.AddrPort) (before netip.AddrPort) {
	r.entry.mu.Lock()
	defer r.entry.mu.Unlock()
	endpoint := &r.entry.destination.Hosts[0].Routes[0].Targets[0].Cluster.Endpoints[0]
	before, endpoint.Address = endpoint.Address, to
	return before
}

func (r *rig) checkWithinReplayBudget() {
	r.Helper()
	for _, s := range r.sidecars {
		if held := must(s.Held(context.Background())); held.Bytes > replayBudget {
			r.Errorf("%d bytes are buffered", held.Bytes)
		}
	}
}

func TestBodiesKeptForAResendStayWithinTheBudgetAndTheirRequestsSucceed(t *testing.T) {
	t.Parallel()
	const uploads = 50
	r := newRig(t, twoSidecars, setup{budget: replayBudget})
	read, answer := make(chan struct{}, uploads), make(chan struct{})
	r.app.serve(func(_ http.ResponseWriter, request *http.Request) {
		io.Copy(io.Discard, request.Body)
		read <- struct{}{}
		<-answer
	})
	client := r.dialH2()
	for i := range uint32(uploads) {
		client.upload(2*i + 1)
		eventually(t, "the body is read", func() bool { return len(read) > int(i) })
	}
	r.checkWithinReplayBudget()
	close(answer)
	for range uploads {
		if f := expectFrame[*http2.MetaHeadersFrame](client); f.PseudoValue("status") != "200" {
			t.Fatalf("got %v", f.Fields)
		}
	}
	for _, s := range r.sidecars {
		eventually(t, "nothing is kept", func() bool { return must(s.Held(context.Background())).Kept == 0 })
	}
}

func TestBodiesThatWaitForAConnectionStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	r := newRig(t, twoSidecars, setup{budget: replayBudget})
	r.misdirect(r.app.address) // where no handshake is answered
	client := r.dialH2()
	for id := uint32(1); id < 100; id += 2 {
		client.upload(id)
	}
	if f := expectFrame[*http2.MetaHeadersFrame](client); f.PseudoValue("status") != "503" || !r.entry.hit(report.LimitBuffers) {
		t.Errorf("got %v", f.Fields)
	}
	r.checkWithinReplayBudget()
}
