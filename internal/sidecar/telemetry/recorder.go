// Package telemetry records what the data path does: metrics, the journal of events, taps and the access log.
// The admin port and Prometheus read from it. Counting a request allocates nothing and never waits for a reader.
package telemetry

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const (
	// maxDestinations bounds the destination label, in each direction. Further ones count as overflowName.
	maxDestinations = 256
	overflowName    = "other"
)

// Recorder is a report.Observer. The methods of that interface must all be called from one
// goroutine; the others may be called from any.
type Recorder struct {
	Callers Callers

	// mu guards changes to the maps, and reads by other goroutines. The one writer reads without it.
	mu                sync.Mutex
	outbound, inbound map[string]*series
	connections       map[connectionKey]*connectionCounts
	handshakes        map[handshakeKey]*atomic.Uint64
	limits            map[report.Limit]*atomic.Uint64

	// routes has a lock of its own.
	routes routeCounts
}

type connectionKey struct {
	direction report.Direction
	kind      report.ConnectionKind
}

type connectionCounts struct{ open, opened atomic.Int64 }

type handshakeKey struct {
	direction report.Direction
	result    string
}

// NewRecorder returns a Recorder that has counted nothing.
func NewRecorder() *Recorder {
	m := &Recorder{
		outbound:    map[string]*series{},
		inbound:     map[string]*series{},
		connections: map[connectionKey]*connectionCounts{},
		handshakes:  map[handshakeKey]*atomic.Uint64{},
		limits:      map[report.Limit]*atomic.Uint64{},
	}
	for _, direction := range []report.Direction{report.Outbound, report.Inbound} {
		m.connections[connectionKey{direction, report.ClientConnection}] = new(connectionCounts)
		m.handshakes[handshakeKey{direction, handshakeOK}] = new(atomic.Uint64)
	}
	return m
}

const handshakeOK = "ok"

// Request implements report.Observer.
func (m *Recorder) Request(r *report.Request) {
	m.series(r.Direction, r.Destination, r.Start).record(r)
	if r.Routing != nil {
		m.routes.record(r)
	}
	if r.Direction == report.Inbound {
		m.Callers.record(r)
	}
}

// Connection implements report.Observer.
func (m *Recorder) Connection(direction report.Direction, kind report.ConnectionKind, change int) {
	c := entry(&m.mu, m.connections, connectionKey{direction, kind})
	c.open.Add(int64(change))
	if change > 0 {
		c.opened.Add(int64(change))
	}
}

// Handshake implements report.Observer.
func (m *Recorder) Handshake(direction report.Direction, result string) {
	entry(&m.mu, m.handshakes, handshakeKey{direction, result}).Add(1)
}

// Limit implements report.Observer.
func (m *Recorder) Limit(limit report.Limit) { entry(&m.mu, m.limits, limit).Add(1) }

// Event implements report.Observer.
func (m *Recorder) Event(e report.Event) {
	if e.Kind != report.EventEjection {
		return
	}
	s := m.series(report.Outbound, e.Destination, e.Time)
	s.mu.Lock()
	s.ejected++
	s.mu.Unlock()
}

// Forget implements report.Observer.
func (m *Recorder) Forget(destination string) {
	m.mu.Lock()
	delete(m.outbound, destination)
	m.mu.Unlock()
	m.routes.forget(destination)
}

// Traffic sums up each destination, outbound ones first.
func (m *Recorder) Traffic(now time.Time) []api.Traffic {
	all := m.allSeries()
	slices.SortFunc(all, func(a, b *series) int {
		return cmp.Or(cmp.Compare(b.direction, a.direction), cmp.Compare(a.name, b.name))
	})
	traffic := make([]api.Traffic, len(all))
	for i, s := range all {
		traffic[i] = s.traffic(now)
	}
	return traffic
}

func (m *Recorder) series(direction report.Direction, name string, now time.Time) *series {
	byName := m.outbound
	if direction == report.Inbound {
		byName = m.inbound
	}
	if s := byName[name]; s != nil {
		return s
	}
	if len(byName) >= maxDestinations && name != overflowName {
		return m.series(direction, overflowName, now)
	}
	s := &series{direction: direction, name: strings.Clone(name), first: now}
	m.mu.Lock()
	byName[s.name] = s
	m.mu.Unlock()
	return s
}

func (m *Recorder) allSeries() []*series {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Values(m.outbound)), maps.Values(m.inbound))
}

// entry finds or adds a map's entry, for the map's only writer.
func entry[K comparable, V any](mu *sync.Mutex, entries map[K]*V, key K) *V {
	value := entries[key]
	if value == nil {
		value = new(V)
		mu.Lock()
		entries[key] = value
		mu.Unlock()
	}
	return value
}
