package informer

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/kube"
)

const (
	maxQueuedEvents = 256
	eventTimeout    = 10 * time.Second
	// maxEventPrefix leaves room for the hash within the 253 characters of a name.
	maxEventPrefix = 200
	eventReason    = "InvalidAnnotation"
	eventSource    = "outrigger-controller"
)

// recorder creates Events in the background.
type recorder struct {
	cluster *kube.Client
	log     *zap.Logger
	queue   chan *corev1.Event
}

func newRecorder(cluster *kube.Client, log *zap.Logger) *recorder {
	return &recorder{cluster: cluster, log: log, queue: make(chan *corev1.Event, maxQueuedEvents)}
}

// record reports whether there was room for the Event. Its name follows from its content, so that several
// replicas raise it once.
func (r *recorder) record(id model.ID, uid types.UID, message string) bool {
	r.log.Warn(fmt.Sprintf("%s %s: %s", id.Kind, id, message))
	now := metav1.Now()
	prefix := strings.TrimRight(id.Name[:min(len(id.Name), maxEventPrefix)], ".-")
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("%s.%016x", prefix, xxhash.Sum64String(string(uid)+message)),
			// The API server keeps Events about objects outside namespaces in the default one.
			Namespace: cmp.Or(id.Namespace, metav1.NamespaceDefault),
		},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: string(id.Kind), Namespace: id.Namespace, Name: id.Name, UID: uid},
		Type:           corev1.EventTypeWarning,
		Reason:         eventReason,
		Message:        message,
		Source:         corev1.EventSource{Component: eventSource},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}
	select {
	case r.queue <- event:
		return true
	default:
		return false
	}
}

func (r *recorder) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-r.queue:
			err := r.cluster.Core.Post().Namespace(event.Namespace).Resource("events").Body(event).Timeout(eventTimeout).Do(ctx).Error()
			if err != nil && !apierrors.IsAlreadyExists(err) && ctx.Err() == nil {
				r.log.Warn("cannot create an Event", zap.String("name", event.Name), zap.Error(err))
			}
		}
	}
}
