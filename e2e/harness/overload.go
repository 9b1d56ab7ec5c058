package harness

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

// ServeJammed serves HTTP like an application with an endless queue: it answers nothing, and does not notice
// clients that give up. After unjam it answers at once.
func (p *Pod) ServeJammed(port uint16) (unjam func()) {
	jam, unjam := context.WithCancel(p.t.Context())
	p.ServeHandler(port, func(w http.ResponseWriter, r *http.Request) {
		<-jam.Done()
		p.App.ServeHTTP(w, r)
	})
	return unjam
}

// CallImpatiently sends about 50 requests a second until stop is called or the test ends. Each gives up after half a second.
func (p *Pod) CallImpatiently(url string) (stop func()) {
	ctx, cancel := context.WithCancel(p.t.Context())
	client := p.HTTP2()
	var calls sync.WaitGroup
	calls.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			calls.Go(func() {
				call, giveUp := context.WithTimeout(ctx, 500*time.Millisecond)
				defer giveUp()
				_, _ = testapp.Get(call, client, url)
			})
		}
	})
	stop = func() {
		cancel()
		calls.Wait()
	}
	p.t.Cleanup(stop)
	return stop
}

// AwaitRefusal calls until a sidecar refuses a request with 503, and returns that reply's outrigger-error.
func (p *Pod) AwaitRefusal(url string) (reason string) {
	p.t.Helper()
	client := p.HTTP1()
	client.Timeout = time.Second
	Eventually(p.t, func() error {
		reply, err := client.Get(url)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		reason = reply.Header.Get("outrigger-error")
		if reply.StatusCode != http.StatusServiceUnavailable || reason == "" {
			return fmt.Errorf("got %s", reply.Status)
		}
		return nil
	})
	return reason
}
