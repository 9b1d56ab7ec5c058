package loop

import (
	"container/heap"
	"time"
)

// Timer calls a function once, on the loop. The zero value is a stopped timer.
type Timer struct {
	loop *Loop // nil unless pending
	when time.Time
	fire func()
	slot int
}

// After makes t call fire after d, in place of whatever it was set to do.
func (l *Loop) After(t *Timer, d time.Duration, fire func()) {
	t.Stop()
	// Never in this turn: a timer that sets itself again must not spin.
	t.loop, t.when, t.fire = l, l.now.Add(max(d, time.Nanosecond)), fire
	heap.Push(&l.timers, t)
}

// Stop cancels the timer, if it is pending.
func (t *Timer) Stop() {
	if t.loop != nil {
		heap.Remove(&t.loop.timers, t.slot)
	}
}

// Pending reports whether the timer is yet to fire.
func (t *Timer) Pending() bool { return t.loop != nil }

type timerHeap []*Timer

func (h timerHeap) next() time.Time {
	if len(h) == 0 {
		return time.Time{}
	}
	return h[0].when
}

func (h *timerHeap) due(now time.Time) *Timer {
	if len(*h) == 0 || h.next().After(now) {
		return nil
	}
	return heap.Pop(h).(*Timer)
}

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].when.Before(h[j].when) }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i, j
}

func (h *timerHeap) Push(item any) {
	t := item.(*Timer)
	t.slot = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.loop = nil, (*h)[:last], nil
	return t
}
