package pool_test

import (
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pool"
)

// patience bounds every wait. It is long because nothing here is about speed.
const patience = 30 * time.Second

// rig is a set of pools on a running loop.
type rig struct {
	*testing.T
	loop *loop.Loop
	set  *pool.Set
}

// connectionsOnly takes the one report that a pool always makes. Any other is a mistake, and panics.
type connectionsOnly struct{ report.Observer }

func (connectionsOnly) Connection(report.Direction, report.ConnectionKind, int) {}

func newRig(t *testing.T) *rig {
	t.Parallel()
	l := looptest.Start(t)
	return &rig{T: t, loop: l, set: pool.NewSet(&pool.Dialer{Loop: l, Observer: connectionsOnly{}})}
}

func (r *rig) do(f func()) { looptest.Do(r, r.loop, f) }

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		var held bool
		r.do(func() { held = holds() })
		if held {
			return
		}
		if time.Now().After(deadline) {
			r.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (r *rig) awaitEmpty() {
	r.Helper()
	r.eventually("the set is empty", func() bool {
		for range r.set.All() {
			return false
		}
		return r.loop.Sockets() == 0
	})
}

func (r *rig) listen() (net.Listener, netip.AddrPort) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { listener.Close() })
	return listener, listener.Addr().(*net.TCPAddr).AddrPort()
}

// serve starts Go's own server, for HTTP/1 and HTTP/2, and counts its connections.
func (r *rig) serve(streamLimit int, handler http.HandlerFunc) (pool.Key, *atomic.Int32) {
	listener, address := r.listen()
	var connections atomic.Int32
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: streamLimit}}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	go server.Serve(listener)
	r.Cleanup(func() { server.Close() })
	return pool.Key{Kind: pool.Unmeshed, Address: address}, &connections
}

// waiter sends one request on the stream that it gets, and releases its lease when that has ended.
type waiter struct {
	lease   pool.Lease
	version message.Version
	stream  message.BackendStream
	status  int
	body    []byte
	why     failure.Failure
	ended   bool
}

// acquire must be called on the loop.
func acquire(p *pool.Pool, need pool.Need) *waiter {
	w := &waiter{version: need.Version}
	p.Acquire(&w.lease, w, need)
	return w
}

// call makes one request, and waits for its end.
func (r *rig) call(key pool.Key, need pool.Need) *waiter {
	r.Helper()
	var w *waiter
	r.do(func() { w = acquire(r.set.Get(key), need) })
	r.eventually("the request has ended", func() bool { return w.ended })
	return w
}

func (w *waiter) OnStream(stream message.BackendStream) {
	w.stream = stream
	head := &message.Head{Version: w.version, Method: "GET", Target: "/"}
	if w.version == message.HTTP2 {
		head.Scheme, head.Authority = "http", "web"
	} else {
		head.Fields = []message.Field{{Name: "Host", Value: "web"}}
	}
	stream.SendHead(head, true)
}

func (w *waiter) end(why failure.Failure) {
	w.why, w.ended = why, true
	if w.stream != nil {
		w.stream.Close(why)
	}
	w.lease.Release()
}

func (w *waiter) OnHead(head *message.Head, end bool) {
	w.status = head.Status
	w.OnData(nil, end)
}

func (w *waiter) OnData(p []byte, end bool) {
	w.body = append(w.body, p...)
	if end {
		w.end(failure.Failure{})
	}
}

func (w *waiter) OnNoStream(why failure.Failure) { w.end(why) }
func (w *waiter) OnFailure(why failure.Failure)  { w.end(why) }
func (w *waiter) OnTrailers([]message.Field)     { w.end(failure.Failure{}) }
func (w *waiter) OnCongestion(bool)              {}
