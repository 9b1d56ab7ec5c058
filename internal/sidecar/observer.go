package sidecar

import (
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/telemetry"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/traces"
)

// Events beyond these are logged at the debug level only.
const eventsLoggedPerSecond, eventsLoggedAtOnce = 1, 50

// observer hands what the data path reports to everything that wants it.
type observer struct {
	*telemetry.Recorder
	log        *zap.Logger
	journal    telemetry.Journal
	edges      telemetry.Edges
	taps       telemetry.Taps
	accessLog  *telemetry.AccessLog
	spans      *traces.Exporter
	reportLoad func(*report.Request)
	// logged keeps a peer that fails handshake after handshake from filling the log.
	logged *rate.Limiter
}

func (o *observer) Request(r *report.Request) {
	o.Recorder.Request(r)
	o.edges.Request(r)
	o.reportLoad(r)
	o.taps.Request(r)
	o.accessLog.Request(r)
	if r.Trace != nil {
		o.spans.Add(r)
	}
}

func (o *observer) Event(e report.Event) {
	o.Recorder.Event(e)
	level := zapcore.InfoLevel
	o.journal.Add(e)
	switch {
	case e.Kind == report.EventConfig, e.Kind != report.EventDrain && !o.logged.AllowN(e.Time, 1):
		level = zapcore.DebugLevel
	case e.Kind == report.EventEjection, e.Kind == report.EventHandshake:
		level = zapcore.WarnLevel
	}
	o.log.Log(level, e.Message, zap.String("event", string(e.Kind)), zap.String("destination", e.Destination))
}
