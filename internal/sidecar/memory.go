package sidecar

import (
	"context"
	"runtime"
	"runtime/debug"
)

// memoryReturner gives the heap's free memory back to the system when asked, away from the data path's goroutine.
type memoryReturner chan struct{}

func newMemoryReturner() memoryReturner { return make(memoryReturner, 1) }

// request never blocks.
func (m memoryReturner) request() {
	select {
	case m <- struct{}{}:
	default:
	}
}

func (m memoryReturner) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m:
			runtime.GC() // a sync.Pool lets go of its buffers only in the second collection
			debug.FreeOSMemory()
		}
	}
}
