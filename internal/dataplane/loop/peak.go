package loop

import "time"

// An idle Go program collects garbage only every two minutes, and returns memory to the system slower still.
// So the loop says when a burst is over.

const (
	// minFreed is the least fall that is worth a collection.
	minFreed = 4 << 20
	// freedFor is how long the fall must last, so that bursts which follow each other reuse their memory.
	freedFor = 3 * time.Second
)

// memoryPeak is the most that the loop has held since it last called Options.OnMemoryFreed.
type memoryPeak struct {
	bytes int64
	timer Timer
}

func (l *Loop) memoryUse() int64 { return l.BufferedBytes() + l.emptySocketBytes() }

func (l *Loop) watchPeak() {
	use := l.memoryUse()
	l.peak.bytes = max(l.peak.bytes, use)
	switch {
	case use > l.peak.bytes/2 || l.peak.bytes-use < minFreed:
		l.peak.timer.Stop()
	case !l.peak.timer.Pending() && l.options.OnMemoryFreed != nil:
		l.After(&l.peak.timer, freedFor, func() {
			l.peak.bytes = l.memoryUse()
			l.options.OnMemoryFreed()
		})
	}
}
