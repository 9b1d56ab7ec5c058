package loop_test

import (
	"errors"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

func TestABusySharedConnectionOutlivesWhatStalledAfterIt(t *testing.T) {
	const budget = 8 << 20
	l := looptest.StartWith(t, loop.Options{Budget: budget})
	shared, sharedHandler, _ := connect(t, l)
	single, singleHandler, _ := connect(t, l)
	looptest.Do(t, l, func() {
		shared.MarkShared()
		shared.Write(make([]byte, budget*3/4))
		single.Write(make([]byte, budget*3/4))
	})
	until(t, l, "one is evicted", func() bool { return sharedHandler.err != nil || singleHandler.err != nil })
	looptest.Do(t, l, func() {
		if sharedHandler.err != nil || !errors.Is(singleHandler.err, loop.ErrEvicted) {
			t.Errorf("the shared one got %v, and the other %v", sharedHandler.err, singleHandler.err)
		}
	})
}

func TestInputThatWaitsInTheKernelCountsAgainstTheBudget(t *testing.T) {
	const budget, sockets, sent = 256 << 10, 20, 16 << 10
	var leftToKernel int64
	l := looptest.StartWith(t, loop.Options{Budget: budget, OnKernelBytes: func(bytes int64) { leftToKernel = bytes }})
	var oldest *recorder
	for i := range sockets {
		socket, handler, far := connect(t, l)
		if i == 0 {
			oldest = handler
		}
		looptest.Do(t, l, func() { socket.Pause(true) })
		far.Write(make([]byte, sent))
	}
	until(t, l, "the oldest is evicted", func() bool { return errors.Is(oldest.err, loop.ErrEvicted) && leftToKernel > budget/2 })
}

func TestSocketsThatAreReadingWellLeaveRoomForAStall(t *testing.T) {
	const budget, readers, sent = 1 << 20, 40, 12 << 10
	l := looptest.StartWith(t, loop.Options{Budget: budget})
	for range readers {
		_, handler, far := connect(t, l)
		far.Write(make([]byte, sent))
		until(t, l, "all is read", func() bool { return len(handler.input) == sent })
	}
	socket, handler, far := connect(t, l)
	looptest.Do(t, l, func() { socket.Pause(true) })
	far.Write(make([]byte, sent))
	until(t, l, "the input is weighed", func() bool { return l.BufferedBytes() > 0 || handler.err != nil })
	looptest.Do(t, l, func() {
		if handler.err != nil {
			t.Error(handler.err)
		}
	})
}

func TestABusySharedConnectionIsEvictedOnlyForBytesThatAreReallyHeld(t *testing.T) {
	const budget = 8 << 20
	l := looptest.StartWith(t, loop.Options{Budget: budget})
	shared, handler, _ := connect(t, l)
	looptest.Do(t, l, func() {
		for range budget / 4 / (8 << 10) { // a quarter of the budget in empty sockets
			if _, _, err := l.Pair(); err != nil {
				t.Error(err)
			}
		}
		shared.MarkShared()
		shared.Write(make([]byte, budget*15/16))
	})
	until(t, l, "it stalls", func() bool { return handler.congested })
	looptest.Do(t, l, func() {
		if handler.err != nil {
			t.Error(handler.err)
		}
		shared.Write(make([]byte, budget/2))
	})
	until(t, l, "it is evicted", func() bool { return errors.Is(handler.err, loop.ErrEvicted) })
}
