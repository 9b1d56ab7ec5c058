// Package routestatus keeps the status of a cluster's routes up to date. Every replica follows the routes, and one
// that is elected writes.
package routestatus

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/internal/controller/lease"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/kube"
	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
)

const (
	leaseName = "outrigger-route-status"
	// pause gathers a burst of changes into one pass, and bounds a fight with anyone who edits a status back.
	pause          = 100 * time.Millisecond
	retryAfter     = 5 * time.Second
	requestTimeout = 10 * time.Second
)

// Stored is one version of a route, as the API server has it.
type Stored struct {
	Route           *model.Route
	ResourceVersion string
	Parents         []gatewayv1.RouteParentStatus
}

// concernsUs also holds for a route that has left the mesh, and whose status still says otherwise.
func (s Stored) concernsUs() bool {
	return len(s.Route.Parents) > 0 || slices.ContainsFunc(s.Parents, gateway.IsOurs)
}

// Writer is safe for concurrent use.
type Writer struct {
	cluster *kube.Client
	model   *model.Model
	log     *zap.Logger
	writes  prometheus.Counter
	changed chan struct{}
	// needed is closed by the first route that concerns us. Until then there is no election.
	needed     chan struct{}
	markNeeded func()

	mu     sync.Mutex
	routes map[model.ID]Stored
}

// New returns a writer, which makes no request until Run.
func New(cluster *kube.Client, m *model.Model, metrics prometheus.Registerer, log *zap.Logger) *Writer {
	needed := make(chan struct{})
	return &Writer{
		cluster: cluster, model: m, log: log,
		writes: promauto.With(metrics).NewCounter(prometheus.CounterOpts{
			Name: "outrigger_controller_route_status_writes_total", Help: "Times that this replica changed a route's status.",
		}),
		changed: make(chan struct{}, 1),
		needed:  needed, markNeeded: sync.OnceFunc(func() { close(needed) }),
		routes: map[model.ID]Stored{},
	}
}

// Put records a route's latest version, which the model must already have.
func (w *Writer) Put(route Stored) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.routes, route.Route.ID())
	if route.concernsUs() {
		w.routes[route.Route.ID()] = route
		w.markNeeded()
	}
	w.Reconsider()
}

// Forget drops the routes that are gone.
func (w *Writer) Forget(gone func(model.ID) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.routes, func(id model.ID, _ Stored) bool { return gone(id) })
	w.Reconsider()
}

// Reconsider says that something has changed which a status may depend on.
func (w *Writer) Reconsider() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// Run stands for election in a namespace, and writes whenever it is elected, until ctx ends. The model must be
// complete, or routes would be told that their Services do not exist.
func (w *Writer) Run(ctx context.Context, namespace string) {
	select {
	case <-ctx.Done():
	case <-w.needed:
		lease.New(w.cluster, namespace, leaseName, w.log).Run(ctx, w.lead)
	}
}

func (w *Writer) lead(ctx context.Context) {
	var failures map[model.ID]string
	for {
		failures = w.writeAll(ctx, failures)
		var retry <-chan time.Time
		if len(failures) > 0 {
			retry = time.After(retryAfter)
		}
		select {
		case <-ctx.Done():
			return
		case <-w.changed:
		case <-retry:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// writeAll returns the error of each write that failed, and logs those that differ from the last pass's.
func (w *Writer) writeAll(ctx context.Context, logged map[model.ID]string) map[model.ID]string {
	w.mu.Lock()
	routes := maps.Clone(w.routes)
	w.mu.Unlock()

	failures := map[model.ID]string{}
	for id, stored := range routes {
		parents := merge(stored.Parents, w.model.Evaluate(stored.Route.Route).Parents)
		if equality.Semantic.DeepEqual(parents, stored.Parents) {
			continue
		}
		switch err := w.write(ctx, stored, parents); {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			w.writes.Inc()
		case apierrors.IsConflict(err), apierrors.IsNotFound(err):
			// The route has changed, and the watch is about to say how.
		default:
			failures[id] = err.Error()
			if logged[id] != err.Error() {
				w.log.Warn("cannot write a route's status", zap.Stringer("route", stored.Route), zap.Error(err))
			}
		}
	}
	return failures
}

// write replaces the list of parents, which all controllers share. Naming the version that was read makes it fail
// if another has written since.
func (w *Writer) write(ctx context.Context, stored Stored, parents []gatewayv1.RouteParentStatus) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
		Status gatewayv1.RouteStatus `json:"status"`
	}
	patch.Metadata.ResourceVersion, patch.Status.Parents = stored.ResourceVersion, parents
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	route := stored.Route
	return w.cluster.Gateway.Patch(types.MergePatchType).Namespace(route.Name.Namespace).Resource(route.Kind.Resource()).Name(route.Name.Name).
		SubResource("status").Body(body).Timeout(requestTimeout).Do(ctx).Error()
}
