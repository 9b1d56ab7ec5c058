package sidecar

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// calmPercent halves the garbage that Go's default allows. The request path makes so little that
	// collecting twice as often costs less than the memory does in every pod.
	calmPercent = 50
	// At many thousands of requests a second a small heap is collected every second or so, for a few percent of
	// the sidecar's CPU. It may then hold busyGarbage, until collections have become rare again.
	busyGarbage = 6 << 20
	busyPercent = 200
	busyCycle   = 2 * time.Second
	// busyAfter is longer than the burst of collections that starting up or a large update makes.
	busyAfter       = 3 * time.Second
	calmCycle       = 20 * time.Second
	liveHeapMeasure = "/gc/heap/live:bytes"
)

// collectorPace chooses GOGC after each collection.
type collectorPace struct {
	lastCycle time.Time
	// quickSince is the last collection that did not come within busyCycle of the one before.
	quickSince time.Time
	busy       bool
	// percent is the value in force.
	percent int
}

func (p *collectorPace) next(now time.Time, liveHeap uint64) (percent int) {
	cycle := now.Sub(p.lastCycle)
	p.lastCycle = now
	if cycle >= busyCycle {
		p.quickSince = now
	}
	p.busy = now.Sub(p.quickSince) > busyAfter || p.busy && cycle < calmCycle
	if !p.busy {
		return calmPercent
	}
	return min(max(int(100*busyGarbage/max(liveHeap, 1)), calmPercent), busyPercent)
}

var tuneCollector = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(calmPercent)
		afterNextCollection(&collectorPace{percent: calmPercent})
	}
})

func afterNextCollection(pace *collectorPace) {
	// The object holds a pointer so that the runtime does not batch it with others, which could keep it alive.
	runtime.AddCleanup(new(*byte), func(pace *collectorPace) {
		live := []metrics.Sample{{Name: liveHeapMeasure}}
		metrics.Read(live)
		before := pace.percent
		pace.percent = pace.next(time.Now(), live[0].Value.Uint64())
		if pace.percent != before {
			debug.SetGCPercent(pace.percent) // which stops the world
		}
		afterNextCollection(pace)
	}, pace)
}
