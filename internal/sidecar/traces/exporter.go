// Package traces turns traced requests into OpenTelemetry spans, and sends them to an OTLP/HTTP receiver.
// The data path only puts a copy of each on a bounded queue, and never waits.
package traces

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const (
	// queueLength bounds the requests that wait for export. The spans of further ones are dropped.
	queueLength = 1024
	// A batch is sent when it has batchLength requests, or batchWait after its first.
	batchLength = 256
	batchWait   = 2 * time.Second
	// A batch is sent at most maxTries times. The pause between them starts at firstPause, and doubles.
	maxTries   = 3
	firstPause = time.Second
)

// Exporter sends spans. Any goroutine may call its methods.
type Exporter struct {
	sender *sender
	now    func() time.Time
	queue  chan *request
	// filled has a value if the queue has come to hold a whole batch.
	filled chan struct{}
	// batch belongs to Run, and then to Flush.
	batch []*request

	mu     sync.Mutex
	source Source
	status api.Traces
}

// New returns an exporter that has no endpoint yet.
func New(dial Dial, now func() time.Time) *Exporter {
	return &Exporter{sender: &sender{dial: dial}, now: now, queue: make(chan *request, queueLength), filled: make(chan struct{}, 1)}
}

// Configure sets the URL to which spans are posted, or "" for none.
func (e *Exporter) Configure(endpoint string, source Source) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if endpoint != e.status.Endpoint {
		e.status.LastDrop, e.status.LastError = time.Time{}, ""
	}
	e.status.Endpoint, e.source = endpoint, source
}

// Status returns nil if the pod has no endpoint and has never made a span.
func (e *Exporter) Status() *api.Traces {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.status == (api.Traces{}) {
		return nil
	}
	return new(e.status)
}

// Add queues the spans of a request that has a Trace, which it takes over. It never blocks.
func (e *Exporter) Add(r *report.Request) {
	if len(e.queue) < cap(e.queue) { // which saves the copy
		select {
		case e.queue <- newRequest(r):
			e.signalIfFilled()
			return
		default:
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.status.Dropped.QueueFull += spanCount(r.Trace)
	e.status.LastDrop = r.Start.Add(r.Duration)
}

func (e *Exporter) signalIfFilled() {
	if len(e.queue) >= batchLength {
		select {
		case e.filled <- struct{}{}:
		default:
		}
	}
}

// Run exports until ctx ends. What has not been sent by then is left for Flush.
func (e *Exporter) Run(ctx context.Context) {
	for ctx.Err() == nil {
		e.gather(ctx)
		err := e.send(ctx)
		for try := 1; try < maxTries && isRetryable(err) && ctx.Err() == nil; try++ {
			sleep(ctx, max(firstPause<<(try-1), retryAfter(err)))
			err = e.send(ctx)
		}
		if ctx.Err() == nil {
			e.dropBatch()
		}
	}
}

// Flush makes one try at all that is left, after Run has returned.
func (e *Exporter) Flush(ctx context.Context) {
	defer e.sender.close()
	for len(e.batch)+len(e.queue) > 0 {
		e.topUp()
		if err := e.send(ctx); err != nil {
			e.dropBatch()
		}
	}
}

// gather fills the batch. It is woken for the first request and for the last, since being woken for each would
// cost more than encoding it.
func (e *Exporter) gather(ctx context.Context) {
	select {
	case r := <-e.queue:
		e.batch = append(e.batch, r)
	case <-ctx.Done():
	}
	timeout := time.After(batchWait)
	for waiting := true; waiting && len(e.queue) < batchLength; {
		select {
		case <-e.filled: // It may be left from an earlier batch.
		case <-timeout:
			waiting = false
		case <-ctx.Done():
			waiting = false
		}
	}
	e.topUp()
}

func (e *Exporter) topUp() {
	for len(e.batch) < batchLength && len(e.queue) > 0 {
		e.batch = append(e.batch, <-e.queue)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

var errNoEndpoint = errors.New("trace-endpoint has been removed")

// send makes one try. If it returns nil, the batch has been counted and emptied.
func (e *Exporter) send(ctx context.Context) error {
	e.mu.Lock()
	endpoint, source := e.status.Endpoint, e.source
	e.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case endpoint == "":
		return errNoEndpoint
	}
	response, err := e.sender.post(ctx, endpoint, encodeBatch(source, e.batch))

	e.mu.Lock()
	defer e.mu.Unlock()
	if err != nil {
		e.status.LastError = keep(err.Error())
		return err
	}
	spans := e.takeBatch()
	rejected, why := readRejection(response)
	rejected = min(rejected, spans)
	e.status.Exported += spans - rejected
	e.status.Dropped.Rejected += rejected
	e.status.LastError = ""
	if rejected > 0 {
		e.status.LastDrop, e.status.LastError = e.now(), keep("the receiver rejected spans: "+why)
	}
	return nil
}

// takeBatch empties the batch, and returns its number of spans.
func (e *Exporter) takeBatch() (spans uint64) {
	for _, r := range e.batch {
		spans += spanCount(r.trace)
	}
	e.batch = nil
	return spans
}

func (e *Exporter) dropBatch() {
	if len(e.batch) == 0 {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.status.Dropped.ExportFailed += e.takeBatch()
	e.status.LastDrop = e.now()
}
