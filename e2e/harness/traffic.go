package harness

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

const (
	// loadPause keeps background load from taking the processor from other tests.
	loadPause = 2 * time.Millisecond
	// longestLoad ends background load that its test forgot.
	longestLoad = 5 * time.Minute
)

// HTTP1 returns a client inside the pod that keeps its connections alive.
func (p *Pod) HTTP1() *http.Client { return p.client((*http.Protocols).SetHTTP1) }

// HTTP2 returns a client inside the pod that speaks HTTP/2 without TLS.
func (p *Pod) HTTP2() *http.Client { return p.client((*http.Protocols).SetUnencryptedHTTP2) }

func (p *Pod) client(enable func(*http.Protocols, bool)) *http.Client {
	transport := &http.Transport{DialContext: p.DialContext, Protocols: new(http.Protocols), MaxIdleConnsPerHost: 256, DisableCompression: true}
	enable(transport.Protocols, true)
	p.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: Patience}
}

// GRPC returns a client inside the pod, with one connection to address.
func (p *Pod) GRPC(address string, options ...grpc.DialOption) *grpc.ClientConn {
	p.t.Helper()
	conn, err := testapp.DialGRPC(p.DialContext, address, options...)
	Must(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Reply is an HTTP reply that has been read to its end.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Get makes one HTTP/1.1 request on a new connection. Any status will do.
func (p *Pod) Get(url string) Reply {
	p.t.Helper()
	client := p.HTTP1()
	defer client.CloseIdleConnections()
	response, err := client.Get(url)
	Must(p.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	Must(p.t, err)
	return Reply{response.StatusCode, response.Header, string(body)}
}

// A Caller makes one call and returns the name of the pod that answered it with success.
type Caller func(context.Context) (string, error)

// HTTP1Caller requests url. Calls made one at a time share a connection.
func (p *Pod) HTTP1Caller(url string) Caller { return httpCaller(p.HTTP1(), url) }

// HTTP2Caller requests url, on one connection.
func (p *Pod) HTTP2Caller(url string) Caller { return httpCaller(p.HTTP2(), url) }

func httpCaller(client *http.Client, url string) Caller {
	return func(ctx context.Context) (string, error) { return testapp.Get(ctx, client, url) }
}

// GRPCCaller makes unary calls to address, on one connection.
func (p *Pod) GRPCCaller(address string) Caller {
	conn := p.GRPC(address)
	return func(ctx context.Context) (string, error) { return testapp.Call(ctx, conn) }
}

func (call Caller) patiently() (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return call(ctx)
}

// Count makes n calls one after another, which must all succeed, and counts the answers by pod.
func Count(t testing.TB, n int, call Caller) map[string]int {
	t.Helper()
	answers := map[string]int{}
	for i := range n {
		name, err := call.patiently()
		if err != nil {
			t.Fatalf("call %d of %d: %v", i+1, n, err)
		}
		answers[name]++
	}
	return answers
}

// Load is calls being made in the background.
type Load struct {
	t       testing.TB
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu       sync.Mutex
	calls    int
	answers  map[string]int
	failures []error
}

// StartLoad keeps each of calls going, on workers goroutines, until Stop.
func StartLoad(t testing.TB, workers int, calls ...Caller) *Load {
	return startLoad(t, math.MaxInt, slices.Repeat(calls, workers))
}

// StartCalls makes n calls, one after another, in the background.
func StartCalls(t testing.TB, n int, call Caller) *Load { return startLoad(t, n, []Caller{call}) }

func startLoad(t testing.TB, callsEach int, workers []Caller) *Load {
	ctx, stop := context.WithTimeout(t.Context(), longestLoad)
	load := &Load{t: t, stop: stop, answers: map[string]int{}}
	for _, call := range workers {
		load.workers.Go(func() {
			for i := 0; i < callsEach && ctx.Err() == nil; i++ {
				load.record(call.patiently())
				time.Sleep(loadPause)
			}
		})
	}
	t.Cleanup(func() { load.Stop() })
	return load
}

func (l *Load) record(name string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls++
	if err != nil {
		l.failures = append(l.failures, err)
	} else {
		l.answers[name]++
	}
}

// Calls counts the calls that have ended, well or badly.
func (l *Load) Calls() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls
}

// Answers counts the successes so far, by pod.
func (l *Load) Answers() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.answers)
}

// Await waits until n more calls have ended.
func (l *Load) Await(n int) {
	l.t.Helper()
	l.AwaitTotal(l.Calls() + n)
}

// AwaitTotal waits until target calls have ended in all.
func (l *Load) AwaitTotal(target int) {
	l.t.Helper()
	// Patience starts anew whenever there is progress.
	for seen := l.Calls(); seen < target; seen = l.Calls() {
		Eventually(l.t, func() error {
			if l.Calls() == seen {
				return fmt.Errorf("the load has stalled %d calls short", target-seen)
			}
			return nil
		})
	}
}

// Stop lets the open calls end, and returns the errors of all that failed.
func (l *Load) Stop() []error {
	l.stop()
	l.workers.Wait()
	return l.failures
}

// StopClean is Stop, and fails the test if any call did.
func (l *Load) StopClean() {
	l.t.Helper()
	if failures := l.Stop(); len(failures) > 0 {
		l.t.Errorf("%d of %d calls failed; the first: %v", len(failures), l.calls, failures[0])
	}
}
