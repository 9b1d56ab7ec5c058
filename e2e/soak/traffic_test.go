//go:build soak

package soak

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// mostOpen bounds a caller's open calls of one kind. While that many hang, it makes no more.
const mostOpen = 8

var errHung = fmt.Errorf("hung for %s", harness.Patience)

// shortCalls are made on a schedule, so that both copies are asked the same however fast they answer.
var shortCalls = []struct {
	kind      string
	perSecond time.Duration
	call      call
}{
	{"HTTP/1 POST", 120, (*client).post},
	{"HTTP/1 POST on a new connection", 40, (*client).postOnNewConnection},
	{"gRPC unary", 120, (*client).unary},
	{"short gRPC stream", 6, openGRPC.briefly(10)},
	{"short TCP", 6, openTCP(tcpPort).briefly(10)},
}

// traffic is the short calls that a site's callers make to its balanced Service.
type traffic struct {
	clients    []*client
	cancel     context.CancelFunc
	schedulers sync.WaitGroup

	mu     sync.Mutex
	paused bool
	// open holds the calls begun since the last awaitOpenCalls.
	open *sync.WaitGroup
}

func startTraffic(ledger *ledger, service netip.Addr, callers []*harness.Pod) *traffic {
	running, cancel := context.WithCancel(context.Background())
	t := &traffic{cancel: cancel, open: new(sync.WaitGroup)}
	for _, pod := range callers {
		c := newClient(pod, service, grpcPort, ledger)
		t.clients = append(t.clients, c)
		for _, short := range shortCalls {
			t.schedulers.Go(func() {
				room := semaphore.NewWeighted(mostOpen)
				for ticks := time.Tick(time.Second / short.perSecond); running.Err() == nil; <-ticks {
					t.offer(room, func() { c.record(short.kind, short.call) })
				}
			})
		}
	}
	return t
}

func (t *traffic) offer(room *semaphore.Weighted, makeCall func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.paused {
		return
	}
	admitted := room.TryAcquire(1)
	if admitted {
		t.open.Go(func() {
			defer room.Release(1)
			makeCall()
		})
	}
}

// awaitOpenCalls returns when the calls that are open now have ended.
func (t *traffic) awaitOpenCalls() {
	t.mu.Lock()
	open := t.open
	t.open = new(sync.WaitGroup)
	t.mu.Unlock()
	open.Wait()
}

func (t *traffic) setPaused(paused bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.paused = paused
}

func (t *traffic) closeIdleConnections() {
	for _, c := range t.clients {
		c.pooled.CloseIdleConnections()
	}
}

// burst makes count calls of each kind from each caller, all at once, and waits for them.
func (t *traffic) burst(count int, calls map[string]call) {
	var open sync.WaitGroup
	for range count {
		for _, c := range t.clients {
			for kind, call := range calls {
				open.Go(func() { c.record(kind, call) })
			}
		}
	}
	open.Wait()
}

func (t *traffic) stop() {
	t.cancel()
	t.schedulers.Wait()
	t.awaitOpenCalls()
	for _, c := range t.clients {
		c.close()
	}
}

// record makes a call to the balanced Service, and enters it in the ledger.
func (c *client) record(kind string, call call) {
	c.recordAs(failure{kind: kind, class: balancedCall}, c.ledger.newID(), call)
}

// recordAs makes a call whose first request has the ID first. If the call fails, it is entered as f.
func (c *client) recordAs(f failure, first uint64, call call) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	f.caller, f.start = c.pod.Name, time.Now()
	taken := 0
	f.err = call(c, ctx, func() uint64 {
		taken++
		if taken == 1 {
			return first
		}
		return c.ledger.newID()
	})
	if ctx.Err() != nil {
		c.ledger.wrong(fmt.Errorf("%s of request %d %w", f.kind, first, errHung))
	}
	if f.err == nil {
		c.ledger.succeed(f.kind, taken)
		return
	}
	f.backend = c.ledger.backendOf(first)
	c.ledger.fail(f)
}
