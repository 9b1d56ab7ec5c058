package informer

import (
	"context"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
)

// lookEvery is how often the API server is asked for a custom resource that it does not have. Asking needs no right
// to watch the cluster's CRDs.
const lookEvery = 2 * time.Second

// untypedSource leaves it to the store to decode each object. A CRD may admit a value that the Go type cannot hold,
// and one such object would fail a typed watch and every list.
func untypedSource(resource dynamic.ResourceInterface) cache.ListWatch {
	return cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return resource.List(ctx, options)
		},
		WatchFuncWithContext: resource.Watch,
	}
}

// followCustom follows a resource whose CRD may be installed and removed at any time.
func (s *Source) followCustom(ctx context.Context, w watch) {
	for ctx.Err() == nil {
		s.awaitCustom(ctx, w)
		s.reflect(ctx, w)
		select {
		case <-ctx.Done():
		case <-time.After(retry.Duration):
		}
	}
}

// awaitCustom returns once a resource can be listed. Only a clear answer that it cannot lets the controller start
// without it: to serve a Service without its routes would send its traffic to the wrong place.
func (s *Source) awaitCustom(ctx context.Context, w watch) {
	var absent, forbidden bool
	for {
		switch err := w.probe(ctx); {
		case err == nil:
			s.log.Info("watching " + w.resource)
			return
		case apierrors.IsNotFound(err) && !absent:
			absent, forbidden = true, false
			s.log.Info("the cluster has no " + w.resource + "; they are used as soon as the Gateway API's CRDs are installed")
			_ = w.store.Replace(nil, "") // Only an item can make it fail.
		case apierrors.IsForbidden(err) && !forbidden:
			absent, forbidden = false, true
			s.log.Warn("cannot list "+w.resource+", so they are not followed; give the controller the chart's ClusterRole", zap.Error(err))
			w.store.markListed()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(lookEvery):
		}
	}
}
