package telemetry

import (
	"sync/atomic"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/process/logging"
)

// AccessLog writes one line of JSON for each request while it is enabled.
type AccessLog struct {
	sink       *logging.Sink
	enabled    atomic.Bool
	shownQuery atomic.Pointer[[]string]
}

// NewAccessLog returns a disabled log.
func NewAccessLog(sink *logging.Sink) *AccessLog {
	l := &AccessLog{sink: sink}
	l.ShowQuery(nil)
	return l
}

// ShowQuery names the query parameters whose values are logged, from any goroutine.
func (l *AccessLog) ShowQuery(names []string) { l.shownQuery.Store(&names) }

// SetEnabled turns the log on or off, from any goroutine.
func (l *AccessLog) SetEnabled(on bool) { l.enabled.Store(on) }

// Enabled reports whether requests are being logged.
func (l *AccessLog) Enabled() bool { return l.enabled.Load() }

// Request logs r. It never blocks.
func (l *AccessLog) Request(r *report.Request) {
	if l.Enabled() {
		_, _ = l.sink.Write(encodeLine(newRecord(r, *l.shownQuery.Load())))
	}
}
