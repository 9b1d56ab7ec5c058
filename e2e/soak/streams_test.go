//go:build soak

package soak

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// busyPause is the time between the requests of a busy stream. An idle one carries a request only between faults.
const busyPause = 200 * time.Millisecond

var streamKinds = []struct {
	name string
	port uint16
	open opener
}{{"TCP", longTCPPort, openTCP(longTCPPort)}, {"WebSocket", webSocketPort, openWebSocket}, {"gRPC", longGRPCPort, openGRPC}}

// A position is a long stream's place in a site. Each is filled before each fault.
type position struct {
	caller, backend, kind int
	busy                  bool
}

// A longStream stays open, through fault after fault, until one ends it.
type longStream struct {
	position
	client *client
	// entry is what the ledger gets if the stream fails.
	entry  failure
	ctx    context.Context
	abort  context.CancelFunc
	ticker sync.WaitGroup

	mu       sync.Mutex // held for each exchange
	exchange stream
}

// openStreams fills the positions whose streams have ended.
func (s *site) openStreams() {
	s.dropEndedStreams()
	var opening sync.WaitGroup
	for caller := range callerCount {
		for backend := range backendCount {
			for kind := range streamKinds {
				// The two streams of a kind share a client, and so for gRPC a connection.
				c := s.streamClient(caller, backend, kind)
				for _, busy := range []bool{true, false} {
					at := position{caller, backend, kind, busy}
					if !slices.ContainsFunc(s.streams, func(l *longStream) bool { return l.position == at }) {
						l := newLongStream(at, c, s.backends[backend].Name)
						s.streams = append(s.streams, l)
						opening.Go(l.open)
					}
				}
			}
		}
	}
	opening.Wait()
}

func (s *site) streamClient(caller, backend, kind int) *client {
	for _, l := range s.streams {
		if l.caller == caller && l.backend == backend && l.kind == kind {
			return l.client
		}
	}
	return newClient(s.callers[caller], s.direct[backend].IPs[0], longGRPCPort, s.ledger)
}

func (s *site) dropEndedStreams() {
	var open, ended []*longStream
	for _, l := range s.streams {
		if l.ctx.Err() == nil {
			open = append(open, l)
		} else {
			ended = append(ended, l)
		}
	}
	for _, l := range ended {
		l.ticker.Wait()
		if !slices.ContainsFunc(open, func(other *longStream) bool { return other.client == l.client }) {
			l.client.close()
		}
	}
	s.streams = open
}

// probeStreams sends a request on each stream, to learn which have survived.
func (s *site) probeStreams() {
	var probing sync.WaitGroup
	for _, l := range s.streams {
		probing.Go(func() { l.step(false) })
	}
	probing.Wait()
}

// finishStreams ends the chosen streams cleanly.
func (s *site) finishStreams(chosen func(*longStream) bool) {
	var finishing sync.WaitGroup
	for _, l := range s.streams {
		if chosen(l) {
			finishing.Go(func() { l.step(true) })
		}
	}
	finishing.Wait()
	s.dropEndedStreams()
}

func newLongStream(at position, c *client, backend string) *longStream {
	l := &longStream{position: at, client: c}
	l.entry = failure{kind: "long " + streamKinds[at.kind].name, class: longLived, caller: c.pod.Name, backend: backend, start: time.Now()}
	l.ctx, l.abort = context.WithCancel(context.Background())
	return l
}

func (l *longStream) open() {
	l.attempt(func() (err error) {
		l.exchange, err = streamKinds[l.kind].open(l.client, l.ctx)
		return err
	})
	l.step(false)
	if l.busy {
		l.ticker.Go(func() {
			for l.ctx.Err() == nil {
				time.Sleep(busyPause)
				l.step(false)
			}
		})
	}
}

func (l *longStream) step(last bool) {
	l.attempt(func() error {
		if last {
			defer l.abort()
		}
		err := l.exchange(l.client.ledger.newID(), last)
		if err == nil {
			l.client.ledger.succeed(l.entry.kind, 1)
		}
		return err
	})
}

// attempt runs do unless the stream has ended. An error, or a hang, ends it.
func (l *longStream) attempt(do func() error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return
	}
	watchdog := time.AfterFunc(harness.Patience, func() {
		l.client.ledger.wrong(fmt.Errorf("%s from %s to %s %w", l.entry.kind, l.entry.caller, l.entry.backend, errHung))
		l.abort()
	})
	defer watchdog.Stop()
	if err := do(); err != nil {
		failed := l.entry
		failed.err = err
		l.client.ledger.fail(failed)
		l.abort()
	}
}
