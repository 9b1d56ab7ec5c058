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
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/controller/routestatus"
	"github.com/outrigger-mesh/outrigger/internal/kube"
)

// retry is quicker than client-go's half a minute: the model is stale for as long as it waits.
var retry = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt32, Cap: 4 * time.Second}

const probeTimeout = 30 * time.Second

// presence says whether a cluster can lack a resource.
type presence uint8

const (
	required presence = iota
	// optional is for what older clusters do not serve.
	optional
	// custom is for what a CRD defines.
	custom
)

var watched = []struct {
	kind     model.Kind
	version  schema.GroupVersion
	resource string
	example  runtime.Object
	presence presence
}{
	{model.KindService, corev1.SchemeGroupVersion, "services", &corev1.Service{}, required},
	{model.KindEndpointSlice, discoveryv1.SchemeGroupVersion, "endpointslices", &discoveryv1.EndpointSlice{}, required},
	{model.KindPod, corev1.SchemeGroupVersion, "pods", &corev1.Pod{}, required},
	{model.KindNode, corev1.SchemeGroupVersion, "nodes", &corev1.Node{}, required},
	{model.KindNamespace, corev1.SchemeGroupVersion, "namespaces", &corev1.Namespace{}, required},
	{model.KindServiceCIDR, networkingv1.SchemeGroupVersion, "servicecidrs", &networkingv1.ServiceCIDR{}, optional},
	{model.KindHTTPRoute, kube.GatewayVersion, "httproutes", &unstructured.Unstructured{}, custom},
	{model.KindGRPCRoute, kube.GatewayVersion, "grpcroutes", &unstructured.Unstructured{}, custom},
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
	source   cache.ListWatch
	resource string
	example  runtime.Object
	presence presence
}

// New returns a source, which keeps statuses informed too. It makes no request.
func New(cluster *kube.Client, m *model.Model, statuses *routestatus.Writer, metrics prometheus.Registerer, log *zap.Logger) (*Source, error) {
	s := &Source{log: log, events: newRecorder(cluster, log)}
	s.failing = promauto.With(metrics).NewGauge(prometheus.GaugeOpts{
		Name: "outrigger_controller_watches_failing", Help: "Kinds of object that the API server cannot be watched for now.",
	})
	untyped, err := dynamic.NewForConfigAndClient(cluster.Config, cluster.HTTP)
	if err != nil {
		return nil, fmt.Errorf("set up the Kubernetes client for routes: %w", err)
	}
	for _, w := range watched {
		encoding := runtime.ContentTypeProtobuf
		if w.presence == custom {
			encoding = runtime.ContentTypeJSON
		}
		client, err := cluster.For(w.version, encoding)
		if err != nil {
			return nil, err
		}
		source := *cache.NewListWatchFromClient(client, w.resource, corev1.NamespaceAll, fields.Everything())
		if w.presence == custom {
			source = untypedSource(untyped.Resource(w.version.WithResource(w.resource)))
		}
		s.watches = append(s.watches, watch{newStore(w.kind, m, statuses, s.events, log), client, source, w.resource, w.example, w.presence})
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
	switch {
	case w.presence == custom:
		s.followCustom(ctx, w)
	case w.presence == required || s.served(ctx, w):
		s.reflect(ctx, w)
	default:
		w.store.markListed()
	}
}

// reflect lists and watches a resource until ctx ends, or the resource is a custom one and its CRD has gone.
func (s *Source) reflect(ctx context.Context, w watch) {
	present, stop := context.WithCancel(ctx)
	defer stop()
	stopIfGone := func(err error) {
		if w.presence == custom && apierrors.IsNotFound(err) {
			stop()
		}
	}
	source := w.source
	list := source.ListWithContextFunc
	source.ListWithContextFunc = func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		objects, err := list(ctx, options)
		stopIfGone(err)
		return objects, err
	}
	// The reflector retries a refused connection in silence.
	open, failing := source.WatchFuncWithContext, false
	source.WatchFuncWithContext = func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
		stream, err := open(ctx, options)
		stopIfGone(err)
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
	backoff := retry
	cache.NewReflectorWithOptions(&source, w.example, w.store, cache.ReflectorOptions{Name: w.resource, Backoff: &backoff}).RunWithContext(present)
	// A resource that has gone no longer counts as failing.
	if failing && ctx.Err() == nil {
		s.failing.Dec()
	}
}

// probe returns the error that listing the resource would give.
func (w watch) probe(ctx context.Context) error {
	return w.client.Get().Resource(w.resource).Param("limit", "1").Timeout(probeTimeout).Do(ctx).Error()
}

// served asks until the API server says whether it has a resource.
func (s *Source) served(ctx context.Context, w watch) bool {
	for backoff := retry; ; {
		err := w.probe(ctx)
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
