// Package testapp is the application that the demo, the end-to-end tests and
// the benchmarks put in pods. It knows nothing of the sidecar, and says its
// name in every reply, so that a caller can tell who answered.
package testapp

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// App serves any number of listeners until it is closed.
type App struct {
	name string

	delay       atomic.Int64
	failing     atomic.Bool
	requests    atomic.Int64
	inFlight    atomic.Int64
	connections atomic.Int64

	mu      sync.Mutex
	closers []func()
	serving sync.WaitGroup
}

// New returns an application that serves nothing yet.
func New(name string) *App { return &App{name: name} }

// SetDelay makes every request take this long.
func (a *App) SetDelay(delay time.Duration) { a.delay.Store(int64(delay)) }

// SetFailing makes every request fail, with 503 or UNAVAILABLE.
func (a *App) SetFailing(failing bool) { a.failing.Store(failing) }

// Requests counts the HTTP and gRPC requests that have arrived.
func (a *App) Requests() int { return int(a.requests.Load()) }

// InFlight counts those that are not yet answered.
func (a *App) InFlight() int { return int(a.inFlight.Load()) }

// Connections counts the connections accepted so far.
func (a *App) Connections() int { return int(a.connections.Load()) }

// Close drops every listener and connection at once, as a process that dies
// does. The application can be given new listeners afterwards.
func (a *App) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, stop := range a.closers {
		stop()
	}
	a.closers = nil
	a.serving.Wait()
}

// start runs serve, which stop must end.
func (a *App) start(serve, stop func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closers = append(a.closers, stop)
	a.serving.Go(serve)
}

// work counts a request and takes its time over it. It reports whether to succeed.
func (a *App) work(ctx context.Context, extra time.Duration) bool {
	a.requests.Add(1)
	a.inFlight.Add(1)
	defer a.inFlight.Add(-1)
	if delay := time.Duration(a.delay.Load()) + extra; delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	return !a.failing.Load()
}

type countingListener struct {
	net.Listener
	app *App
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.app.connections.Add(1)
	}
	return conn, err
}
