// Package kubelet serves the sidecar's kubelet-facing port: its own readiness and liveness, its metrics, the
// application's probes and hooks as they were fixed at injection, and the preStop hook that waits for a drain.
//
// Anyone on the network can reach this port. So nothing here changes the sidecar's state, no request chooses
// what is dialled, and all that comes back from the application is a status.
package kubelet

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/outrigger-mesh/outrigger/internal/contract/probe"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// liveTimeout is how long the data path may take to answer before it counts as stuck.
const liveTimeout = 5 * time.Second

// Options is what the handler reports on. Any goroutine may call the functions.
type Options struct {
	Log    *zap.Logger
	Probes probe.Probes
	// Dialer reaches the application without being redirected; nil means the zero Dialer.
	Dialer *net.Dialer
	// Blockers returns what keeps the sidecar from being ready, each as "name: why".
	Blockers func() []string
	// Live returns an error if only a restart can help.
	Live     func(context.Context) error
	Activity func(context.Context) (report.Activity, error)
	Metrics  http.Handler
}

type server struct{ Options }

// New returns the port's handler. Hooks may take a pod's whole grace period, so its http.Server must have no
// ReadTimeout or WriteTimeout.
func New(options Options) http.Handler {
	if options.Dialer == nil {
		options.Dialer = &net.Dialer{}
	}
	s := &server{options}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+probe.ReadyPath, s.ready)
	mux.HandleFunc("GET "+probe.LivePath, s.live)
	mux.HandleFunc("GET "+probe.DrainedPath, s.drained)
	mux.HandleFunc("GET "+probe.FeaturesPath, features)
	mux.HandleFunc("GET "+probe.PathPrefix, s.probe)
	mux.Handle("GET "+probe.MetricsPath, options.Metrics)
	return mux
}

func (s *server) ready(w http.ResponseWriter, _ *http.Request) {
	if blockers := s.Blockers(); len(blockers) > 0 {
		reply(w, http.StatusServiceUnavailable, strings.Join(blockers, "\n"))
		return
	}
	reply(w, http.StatusOK, "ready")
}

func (s *server) live(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), liveTimeout)
	defer cancel()
	if err := s.Live(ctx); err != nil {
		reply(w, http.StatusServiceUnavailable, err.Error())
		return
	}
	reply(w, http.StatusOK, "live")
}

func features(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, probe.RoutesFeature) }

func reply(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = fmt.Fprintln(w, text) // a caller that has gone needs no answer
}
