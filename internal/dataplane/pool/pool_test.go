package pool_test

import (
	"crypto/tls"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pool"
)

var (
	http1 = pool.Need{Version: message.HTTP11}
	http2 = pool.Need{Version: message.HTTP2}
	tcp   = pool.Need{Version: message.Opaque}
)

func answer(http.ResponseWriter, *http.Request) {}

func allEnded(waiters []*waiter) func() bool {
	return func() bool { return !slices.ContainsFunc(waiters, func(w *waiter) bool { return !w.ended }) }
}

func TestAnIdleHTTP1ConnectionIsReusedUnlessAFreshOneIsNeeded(t *testing.T) {
	r := newRig(t)
	key, connections := r.serve(0, answer)
	for i, step := range []struct {
		need pool.Need
		want int32
	}{{http1, 1}, {http1, 1}, {pool.Need{Version: message.HTTP11, Fresh: true}, 2}} {
		if w := r.call(key, step.need); w.status != http.StatusOK || connections.Load() != step.want {
			t.Errorf("request %d got %d (%v) after %d connections, want 200 after %d", i, w.status, w.why, connections.Load(), step.want)
		}
	}
	r.do(func() { r.set.CloseUnusedSince(r.loop.Now()) })
	r.awaitEmpty()
}

func TestAPrivatePoolSharesNoConnection(t *testing.T) {
	r := newRig(t)
	key, connections := r.serve(0, answer)
	private := r.set.NewPrivate(key)
	var w *waiter
	r.do(func() { w = acquire(private, http1) })
	r.eventually("the private request has ended", func() bool { return w.ended })
	r.call(key, http1)
	if got := connections.Load(); got != 2 {
		t.Errorf("%d connections, want 2", got)
	}
	r.do(func() {
		private.Abandon()
		r.set.CloseUnusedSince(r.loop.Now())
	})
	r.awaitEmpty()
}

func TestHTTP2WaitersShareOneDial(t *testing.T) {
	r := newRig(t)
	key, connections := r.serve(0, answer)
	var waiters []*waiter
	r.do(func() {
		for range 20 {
			waiters = append(waiters, acquire(r.set.Get(key), http2))
		}
	})
	r.eventually("all have ended", allEnded(waiters))
	if slices.ContainsFunc(waiters, func(w *waiter) bool { return w.status != http.StatusOK }) || connections.Load() != 1 {
		t.Errorf("want 20 replies on one connection; there were %d connections", connections.Load())
	}
}

func TestAFullHTTP2ConnectionIsJoinedByAnother(t *testing.T) {
	r := newRig(t)
	release := make(chan struct{}, 1)
	key, connections := r.serve(2, func(http.ResponseWriter, *http.Request) { <-release })
	release <- struct{}{}
	r.call(key, http2) // from which the pool learns the limit
	var waiters []*waiter
	r.do(func() {
		for range 5 {
			waiters = append(waiters, acquire(r.set.Get(key), http2))
		}
	})
	r.eventually("five streams have three connections", func() bool { return connections.Load() == 3 })
	close(release)
	r.eventually("all have ended", allEnded(waiters))
}

func TestAByteStreamBeginsWithAHead(t *testing.T) {
	r := newRig(t)
	listener, address := r.listen()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			conn.Write([]byte("hello"))
			conn.Close()
		}
	}()
	if w := r.call(pool.Key{Kind: pool.Passthrough, Address: address}, tcp); w.status != http.StatusOK || string(w.body) != "hello" {
		t.Errorf("got %d, %q and %v", w.status, w.body, w.why)
	}
	r.awaitEmpty()
}

func TestAWaiterIsToldWhyThereIsNoStream(t *testing.T) {
	r := newRig(t)
	listener, closed := r.listen()
	listener.Close()
	for kind, want := range map[pool.Kind]failure.Reason{
		pool.Unmeshed: failure.ConnectFailed, pool.Application: failure.NotListening, pool.Meshed: failure.NoCertificate,
	} {
		for _, need := range []pool.Need{http1, http2, tcp} {
			if w := r.call(pool.Key{Kind: kind, Address: closed}, need); w.stream != nil || w.why.Reason != want || w.why.Progress != failure.Unsent {
				t.Errorf("kind %d, %s: got %+v, want %s", kind, need.Version, w.why, want)
			}
		}
	}
	r.awaitEmpty()
}

func TestAReleasedWaiterHearsNothing(t *testing.T) {
	r := newRig(t)
	key, _ := r.serve(0, answer)
	for _, need := range []pool.Need{http1, http2} {
		var gone *waiter
		r.do(func() {
			gone = acquire(r.set.Get(key), need)
			gone.lease.Release()
		})
		if w := r.call(key, need); w.status != http.StatusOK || gone.stream != nil || gone.ended {
			t.Errorf("%s: the next waiter got %d, and the released one %+v", need.Version, w.status, gone)
		}
	}
	r.do(func() { r.set.CloseUnusedSince(r.loop.Now().Add(time.Second)) })
	r.awaitEmpty()
}

func TestOnlyAWaiterThatCanFailOverGivesUpOnASilentBackend(t *testing.T) {
	r := newRig(t)
	_, address := r.listen() // the kernel connects, and nobody answers the ClientHello
	var patient, impatient, later *waiter
	var p *pool.Pool
	r.do(func() {
		p = r.set.Get(pool.Key{Kind: pool.Unmeshed, Address: address})
		p.TLS = func() (*tls.Config, error) { return &tls.Config{ServerName: "web"}, nil }
		patient = acquire(p, http1)
		impatient = acquire(p, pool.Need{Version: message.HTTP11, CanFailOver: true})
	})
	r.eventually("the impatient waiter has left", func() bool {
		if impatient.ended {
			later = acquire(p, pool.Need{Version: message.HTTP11, CanFailOver: true})
		}
		return impatient.ended
	})
	r.do(func() {
		if !impatient.why.Stalled || !later.why.Stalled || patient.ended {
			t.Errorf("impatient: %+v; later: %+v; patient: %+v", impatient.why, later.why, patient.why)
		}
		patient.lease.Release()
	})
	r.awaitEmpty()
}
