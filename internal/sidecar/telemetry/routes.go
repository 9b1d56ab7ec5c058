package telemetry

import (
	"cmp"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const (
	// maxRouteSeries bounds the combinations of destination, rule and backend. Further ones count as overflowName.
	maxRouteSeries = 512
	// When there are that many, those that have been idle for routeSeriesIdle make room. Rollouts rename their rules
	// and backends, and the series of past ones must not keep the next canary from being seen.
	routeSeriesIdle = 10 * time.Minute
)

// routeCounts counts the requests that a rule, a fallback or a mirror sent on their way. The zero value has none.
type routeCounts struct {
	mu     sync.Mutex
	series map[routeKey]*routeSeries
	// swept is when idle series were last looked for.
	swept time.Time
}

type routeKey struct {
	destination, route, rule, backend string
	mirror                            bool
}

var overflowRoute = routeKey{destination: overflowName, route: overflowName, rule: overflowName, backend: overflowName}

type routeSeries struct {
	succeeded, failed uint64
	duration          histogram
	last              time.Time
}

func (c *routeCounts) record(r *report.Request) {
	routing := r.Routing
	key := routeKey{cmp.Or(routing.MirrorOf, r.Destination), routing.Route, routing.Rule, routing.Backend, routing.MirrorOf != ""}
	now := r.Start.Add(r.Duration)
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.series[key]
	if s == nil {
		s = c.add(key, now)
	}
	s.last = now
	if Failed(r) {
		s.failed++
	} else {
		s.succeeded++
	}
	if !r.Head.OpensStream() {
		s.duration.observe(r.Duration)
	}
}

// add returns a new series, or the one for the overflow.
func (c *routeCounts) add(key routeKey, now time.Time) *routeSeries {
	if len(c.series) >= maxRouteSeries && now.Sub(c.swept) > time.Minute {
		c.swept = now
		maps.DeleteFunc(c.series, func(_ routeKey, s *routeSeries) bool { return now.Sub(s.last) > routeSeriesIdle })
	}
	if len(c.series) >= maxRouteSeries {
		key = overflowRoute
	}
	if c.series == nil {
		c.series = map[routeKey]*routeSeries{}
	}
	if c.series[key] == nil {
		c.series[key] = &routeSeries{}
	}
	return c.series[key]
}

func (c *routeCounts) forget(destination string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.series, func(key routeKey, _ *routeSeries) bool { return key.destination == destination })
}

func (c *routeCounts) snapshot() map[routeKey]routeSeries {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make(map[routeKey]routeSeries, len(c.series))
	for key, s := range c.series {
		all[key] = *s
	}
	return all
}

// routes gives both outcomes even while one is zero, so that a rate sees a canary's first failure.
func (out output) routes(c *routeCounts) {
	for key, s := range c.snapshot() {
		mirror := strconv.FormatBool(key.mirror)
		out.put(routeRequests, float64(s.succeeded), key.destination, key.route, key.rule, key.backend, mirror, "success")
		out.put(routeRequests, float64(s.failed), key.destination, key.route, key.rule, key.backend, mirror, "failure")
		out.histogram(routeDuration, &s.duration, key.destination, key.route, key.rule, key.backend, mirror)
	}
}
