package incluster

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/outrigger-mesh/outrigger/internal/controller/ca"
	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
	"github.com/outrigger-mesh/outrigger/internal/kube"
)

const (
	// publishInterval is how often the roots are compared, from memory, and failed writes are repeated.
	publishInterval = 5 * time.Second
	// publishPause gathers a burst of events into one pass, and bounds a fight with anyone who edits the ConfigMaps back.
	publishPause = 100 * time.Millisecond
)

// RootsPublisher keeps the authority's roots in a ConfigMap in every namespace, for pods to mount.
// Every replica may run one.
type RootsPublisher struct {
	core      rest.Interface
	authority *ca.Authority
	log       *zap.Logger

	namespaces, configMaps cache.Store
	// failures holds the error last logged for each namespace that is still out of date.
	failures map[string]string
}

// NewRootsPublisher returns a publisher, which does nothing until Run.
func NewRootsPublisher(client *kube.Client, ca *ca.Authority, log *zap.Logger) *RootsPublisher {
	return &RootsPublisher{core: client.Core, authority: ca, log: log}
}

// Run publishes until ctx ends, and then returns nil.
func (p *RootsPublisher) Run(ctx context.Context) error {
	changed := make(chan struct{}, 1)
	notify := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	watch := func(resource string, kind runtime.Object, selector fields.Selector) (cache.Store, cache.InformerSynced) {
		store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			ListerWatcher: cache.NewListWatchFromClient(p.core, resource, metav1.NamespaceAll, selector),
			ObjectType:    kind,
			Handler:       cache.ResourceEventHandlerFuncs{AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(_, latest any) { notify(latest) }},
		})
		watching.Go(func() { informer.RunWithContext(ctx) })
		return store, informer.HasSynced
	}
	var namespacesSynced, configMapsSynced cache.InformerSynced
	p.namespaces, namespacesSynced = watch("namespaces", &corev1.Namespace{}, fields.Everything())
	p.configMaps, configMapsSynced = watch("configmaps", &corev1.ConfigMap{}, fields.OneTermEqualSelector("metadata.name", pki.RootsConfigMap))
	if !cache.WaitForCacheSync(ctx.Done(), namespacesSynced, configMapsSynced) {
		return nil
	}
	for {
		p.publish(ctx)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(publishPause):
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-time.After(publishInterval):
		}
	}
}

func (p *RootsPublisher) publish(ctx context.Context) {
	outdated := p.outdated()
	if len(outdated) == 0 {
		p.failures = nil
		return
	}
	// Another replica may have published roots that are newer than ours. Reading the Secret after the
	// ConfigMaps, and writing with the versions read, means that old roots never replace new ones.
	if err := p.authority.Reload(ctx); err != nil {
		p.log.Debug("publishing the last good roots", zap.Error(err))
	}
	roots, failures := string(p.authority.Roots()), map[string]string{}
	for _, configMap := range outdated {
		if configMap.Data[pki.RootsName] == roots {
			continue
		}
		err := p.write(ctx, configMap, roots)
		if ctx.Err() != nil {
			return
		}
		if err == nil || apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) || apierrors.IsNotFound(err) ||
			apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			continue // If someone else got there first, the watch brings what they did.
		}
		failures[configMap.Namespace] = err.Error()
		if p.failures[configMap.Namespace] != err.Error() {
			p.log.Warn("cannot publish the roots; meshed pods in this namespace need them", zap.String("namespace", configMap.Namespace), zap.Error(err))
		}
	}
	p.failures = failures
}

// outdated returns a copy of each ConfigMap that differs from our roots, and a blank for each that is missing.
func (p *RootsPublisher) outdated() []*corev1.ConfigMap {
	roots := string(p.authority.Roots())
	var outdated []*corev1.ConfigMap
	for _, object := range p.namespaces.List() {
		namespace := object.(*corev1.Namespace)
		if namespace.DeletionTimestamp != nil {
			continue
		}
		stored, _, _ := p.configMaps.GetByKey(cache.NewObjectName(namespace.Name, pki.RootsConfigMap).String())
		if configMap, exists := stored.(*corev1.ConfigMap); !exists {
			outdated = append(outdated, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: pki.RootsConfigMap, Labels: managedLabels()},
			})
		} else if configMap.Data[pki.RootsName] != roots {
			outdated = append(outdated, configMap.DeepCopy())
		}
	}
	return outdated
}

func (p *RootsPublisher) write(ctx context.Context, configMap *corev1.ConfigMap, roots string) error {
	if configMap.Data == nil {
		configMap.Data = map[string]string{}
	}
	configMap.Data[pki.RootsName] = roots
	request := p.core.Post()
	if configMap.ResourceVersion != "" {
		request = p.core.Put().Name(configMap.Name)
	}
	return request.Namespace(configMap.Namespace).Resource("configmaps").Timeout(requestTimeout).Body(configMap).Do(ctx).Error()
}
