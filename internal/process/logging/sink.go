// Package logging writes JSON lines without ever making the writer wait, so that a log pipe which
// nobody reads cannot stop traffic.
package logging

import (
	"io"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/outrigger-mesh/outrigger/internal/process/printable"
)

const (
	// maxPendingBytes holds about two thousand access log lines.
	maxPendingBytes = 1 << 20
	// keptBufferBytes is the most that a buffer keeps after a burst.
	keptBufferBytes = 64 << 10
	// closeTimeout is short because a stuck pipe must not delay the pod's end.
	closeTimeout = 250 * time.Millisecond
)

// Sink queues whole lines for an output that may block, and drops those that do not fit.
type Sink struct {
	out     io.Writer
	wake    chan struct{}
	stop    chan struct{}
	stopped chan struct{}
	dropped atomic.Uint64

	mu      sync.Mutex
	pending []byte
	lines   uint64
}

// NewSink starts a sink. Close stops it.
func NewSink(out io.Writer) *Sink {
	s := &Sink{out: out, wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{})}
	go s.run()
	return s
}

// Write takes one line of JSON. It never blocks and never fails.
func (s *Sink) Write(line []byte) (int, error) {
	escaped := printable.JSON(line)
	s.mu.Lock()
	if len(s.pending)+len(escaped) <= maxPendingBytes {
		s.pending = append(s.pending, escaped...)
		s.lines++
	} else {
		s.dropped.Add(1)
	}
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
	return len(line), nil
}

// Dropped counts the lines that were lost.
func (s *Sink) Dropped() uint64 { return s.dropped.Load() }

// Close writes what is queued, unless the output is stuck.
func (s *Sink) Close() {
	close(s.stop)
	select {
	case <-s.stopped:
	case <-time.After(closeTimeout):
	}
}

func (s *Sink) run() {
	defer close(s.stopped)
	var spare []byte
	for {
		select {
		case <-s.wake:
			spare = s.flush(spare)
		case <-s.stop:
			s.flush(spare)
			return
		}
	}
}

// flush swaps the pending buffer for spare, writes it, and returns it as the next spare.
func (s *Sink) flush(spare []byte) []byte {
	s.mu.Lock()
	batch, lines := s.pending, s.lines
	s.pending, s.lines = spare[:0], 0
	s.mu.Unlock()
	if len(batch) > 0 {
		if _, err := s.out.Write(batch); err != nil {
			s.dropped.Add(lines)
		}
	}
	if cap(batch) > keptBufferBytes {
		return nil
	}
	return batch
}

// NewLogger returns a JSON logger that writes to sink.
func NewLogger(sink *Sink, level zap.AtomicLevel) *zap.Logger {
	format := zap.NewProductionEncoderConfig()
	format.TimeKey = "time"
	format.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	format.EncodeDuration = zapcore.StringDurationEncoder
	out := zapcore.AddSync(sink)
	return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(format), out, level), zap.ErrorOutput(out))
}
