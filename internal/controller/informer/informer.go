// Package informer feeds the model from a Kubernetes API server. Each object is cut down as it arrives and kept
// in the model alone, so there is no second cache of whole objects.
package informer

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/kube"
)

// retry is quicker than client-go's half a minute: the model is stale for as long as it waits.
var retry = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt32, Cap: 4 * time.Second}

var watched = []struct {
	kind     model.Kind
	version  schema.GroupVersion
	resource string
	example  runtime.Object
	// optional is set for what older clusters do not serve.
	optional bool
}{
	{model.KindService, corev1.SchemeGroupVersion, "services", &corev1.Service{}, false},
	{model.KindEndpointSlice, discoveryv1.SchemeGroupVersion, "endpointslices", &discoveryv1.EndpointSlice{}, false},
	{model.KindPod, corev1.SchemeGroupVersion, "pods", &corev1.Pod{}, false},
	{model.KindNode, corev1.SchemeGroupVersion, "nodes", &corev1.Node{}, false},
	{model.KindNamespace, corev1.SchemeGroupVersion, "namespaces", &corev1.Namespace{}, false},
	{model.KindServiceCIDR, networkingv1.SchemeGroupVersion, "servicecidrs", &networkingv1.ServiceCIDR{}, true},
}

// Source keeps a model equal to a cluster.
type Source struct {
	log     *zap.Logger
	events  *recorder
	watches []watch
	failing prometheus.Gauge
}

type watch struct {
	store    *store
	client   *rest.RESTClient
	resource string
	example  runtime.Object
	optional bool
}

// New returns a source. It makes no request.
func New(cluster *kube.Client, m *model.Model, metrics prometheus.Registerer, log *zap.Logger) (*Source, error) {
	s := &Source{log: log, events: newRecorder(cluster, log)}
	s.failing = promauto.With(metrics).NewGauge(prometheus.GaugeOpts{
		Name: "outrigger_controller_watches_failing", Help: "Kinds of object that the API server cannot be watched for now.",
	})
	for _, w := range watched {
		client, err := cluster.For(w.version, runtime.ContentTypeProtobuf)
		if err != nil {
			return nil, err
		}
		s.watches = append(s.watches, watch{newStore(w.kind, m, s.events, log), client, w.resource, w.example, w.optional})
	}
	return s, nil
}

// Run follows the cluster until ctx ends. It calls synced once every kind has been listed.
func (s *Source) Run(ctx context.Context, synced func()) error {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { s.events.run(ctx) })
	for _, w := range s.watches {
		running.Go(func() { s.follow(ctx, w) })
	}
	for _, w := range s.watches {
		select {
		case <-w.store.listed:
		case <-ctx.Done():
			return nil
		}
	}
	synced()
	return nil
}

// Pending says which kinds have yet to be listed, or returns nil.
func (s *Source) Pending() error {
	var resources []string
	for _, w := range s.watches {
		select {
		case <-w.store.listed:
		default:
			resources = append(resources, w.resource)
		}
	}
	if len(resources) == 0 {
		return nil
	}
	return fmt.Errorf("waiting for the API server to list %s", strings.Join(resources, ", "))
}

func (s *Source) follow(ctx context.Context, w watch) {
	if w.optional && !s.served(ctx, w) {
		w.store.markListed()
		return
	}
	backoff := retry
	source := cache.NewListWatchFromClient(w.client, w.resource, corev1.NamespaceAll, fields.Everything())
	// The reflector retries a refused connection in silence.
	open, failing := source.WatchFuncWithContext, false
	source.WatchFuncWithContext = func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
		stream, err := open(ctx, options)
		switch {
		case ctx.Err() != nil || failing == (err != nil):
		case err != nil:
			failing = true
			s.failing.Inc()
			s.log.Warn("cannot watch "+w.resource+"; what was last seen stays", zap.Error(err))
		default:
			failing = false
			s.failing.Dec()
			s.log.Info("watching " + w.resource + " again")
		}
		return stream, err
	}
	cache.NewReflectorWithOptions(source, w.example, w.store, cache.ReflectorOptions{Name: w.resource, Backoff: &backoff}).RunWithContext(ctx)
}

// served asks until the API server says whether it has a resource.
func (s *Source) served(ctx context.Context, w watch) bool {
	for backoff := retry; ; {
		err := w.client.Get().Resource(w.resource).Param("limit", "1").Do(ctx).Error()
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			s.log.Warn("cannot list "+w.resource+"; give the Service range with --cluster-cidrs", zap.Error(err))
			return false
		}
		if err == nil {
			return true
		}
		select {
		case <-ctx.Done():
			return true
		case <-time.After(backoff.Step()):
		}
	}
}
