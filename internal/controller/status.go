package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/outrigger-mesh/outrigger/internal/controller/model"
)

const statusTimeout = 30 * time.Second

// serveStatus serves /ready, /live and /metrics until ctx ends. Readiness ends with stop.
func (c *Controller) serveStatus(ctx, stop context.Context) error {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(c.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /live", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "live") })
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if err := c.blockers(stop); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	server := &http.Server{Handler: mux, ReadTimeout: statusTimeout, WriteTimeout: statusTimeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(c.metricsListener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (c *Controller) blockers(stop context.Context) error {
	if stop.Err() != nil {
		return errors.New("shutting down")
	}
	select {
	case <-c.synced:
		return c.webhook.Ready()
	default:
		return errors.Join(cmp.Or(c.environment.pending(), errors.New("reading the objects")), c.webhook.Ready())
	}
}

func (c *Controller) registerMetrics() {
	c.registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "outrigger_controller_authority_expiry_timestamp_seconds", Help: "When the signing certificate expires.",
		}, func() float64 { return float64(c.authority.Expiry().Unix()) }),
	)
	objects := prometheus.NewDesc("outrigger_controller_objects", "Kubernetes objects in the model.", []string{"kind"}, nil)
	c.registry.MustRegister(prometheus.CollectorFunc(func(metrics chan<- prometheus.Metric) {
		counts := c.model.Count()
		for _, kind := range model.Kinds {
			metrics <- prometheus.MustNewConstMetric(objects, prometheus.GaugeValue, float64(counts[kind]), string(kind))
		}
	}))
}
