package telemetry

import (
	"slices"
	"strings"
	"sync"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const (
	// eventsPerKind is kept for each kind apart, so that a flood of failed handshakes cannot push out an ejection.
	eventsPerKind = 25
	maxEventBytes = 1 << 10
)

// Journal keeps the latest events. The zero value is ready, and any goroutine may use it.
type Journal struct {
	mu     sync.Mutex
	byKind map[report.EventKind][]api.Event
}

// Add records an event. A repeat of a kept one only raises its count.
func (j *Journal) Add(e report.Event) {
	event := api.Event{
		Time: e.Time, Kind: string(e.Kind), Destination: strings.Clone(e.Destination),
		Message: strings.Clone(e.Message[:min(len(e.Message), maxEventBytes)]), Count: 1,
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	events := j.byKind[e.Kind]
	repeated := slices.IndexFunc(events, func(old api.Event) bool { return old.Destination == event.Destination && old.Message == event.Message })
	switch {
	case repeated >= 0:
		event.Count += events[repeated].Count
		events = slices.Delete(events, repeated, repeated+1)
	case len(events) == eventsPerKind:
		events = slices.Delete(events, 0, 1)
	}
	if j.byKind == nil {
		j.byKind = map[report.EventKind][]api.Event{}
	}
	j.byKind[e.Kind] = append(events, event)
}

// Latest returns the kept events, the latest first.
func (j *Journal) Latest() []api.Event {
	all := []api.Event{}
	j.mu.Lock()
	for _, events := range j.byKind {
		all = append(all, events...)
	}
	j.mu.Unlock()
	slices.SortStableFunc(all, func(a, b api.Event) int { return b.Time.Compare(a.Time) })
	return all
}
