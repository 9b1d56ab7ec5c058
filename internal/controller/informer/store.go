package informer

import (
	"fmt"
	"slices"
	"sync"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/controller/routestatus"
	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
)

// store passes one reflector's findings to the model. Only that reflector's goroutine calls it.
type store struct {
	kind     model.Kind
	model    *model.Model
	statuses *routestatus.Writer
	events   *recorder
	log      *zap.Logger
	// listed is closed by markListed.
	listed     chan struct{}
	markListed func()
	// reported holds the problems for which Events have been queued.
	reported map[model.ID][]policy.Problem
}

var _ cache.TransformingStore = (*store)(nil)

// converted stands in for an object in the reflector's own store, which needs its name.
type converted struct {
	metav1.ObjectMeta
	object model.Object
	// parents is the status of a route.
	parents []gatewayv1.RouteParentStatus
}

func newStore(kind model.Kind, m *model.Model, statuses *routestatus.Writer, events *recorder, log *zap.Logger) *store {
	listed := make(chan struct{})
	return &store{
		kind: kind, model: m, statuses: statuses, events: events, log: log,
		listed: listed, markListed: sync.OnceFunc(func() { close(listed) }),
		reported: map[model.ID][]policy.Problem{},
	}
}

func (s *store) convert(item any) (*converted, error) {
	switch item := item.(type) {
	case *converted:
		return item, nil
	case *unstructured.Unstructured:
		return s.convertRoute(item)
	case metav1.Object:
		object, invalid := s.model.Convert(item)
		for _, field := range invalid {
			s.log.Warn(fmt.Sprintf("%s %s: ignoring %s", s.kind, object.ID(), field))
		}
		meta := metav1.ObjectMeta{Namespace: item.GetNamespace(), Name: item.GetName(), UID: item.GetUID(), ResourceVersion: item.GetResourceVersion()}
		return &converted{meta, object, gateway.StatusOf(item)}, nil
	}
	return nil, fmt.Errorf("got a %T, not a %s", item, s.kind)
}

// convertRoute goes by way of JSON, because runtime's own converter cuts a number that is too large down in silence.
func (s *store) convertRoute(item *unstructured.Unstructured) (*converted, error) {
	text, err := item.MarshalJSON()
	if err != nil {
		return nil, err
	}
	route := gateway.Kind(s.kind).DecodeStored(text)
	if unreadable, ok := route.(*gateway.Unreadable); ok {
		s.log.Warn(fmt.Sprintf("%s %s/%s cannot be read, so its rules are dropped", s.kind, item.GetNamespace(), item.GetName()), zap.Error(unreadable.Err))
	}
	return s.convert(route)
}

// Transformer cuts objects down while a list is still streaming in.
func (s *store) Transformer() cache.TransformFunc {
	return func(item any) (any, error) { return s.convert(item) }
}

func (s *store) Add(item any) error { return s.Update(item) }
func (s *store) Resync() error      { return nil }

func (s *store) Update(item any) error {
	c, err := s.convert(item)
	if err != nil {
		return err
	}
	s.model.Put(c.object)
	s.noteForStatus(c)
	s.report(c, s.reported[c.object.ID()])
	return nil
}

func (s *store) Delete(item any) error {
	c, err := s.convert(item)
	if err != nil {
		return err
	}
	s.model.Delete(c.object.ID())
	s.forgetForStatus(func(id model.ID) bool { return id == c.object.ID() })
	delete(s.reported, c.object.ID())
	return nil
}

func (s *store) Replace(items []any, _ string) error {
	objects := make([]model.Object, len(items))
	listed := make(map[model.ID]*converted, len(items))
	before := s.reported
	s.reported = map[model.ID][]policy.Problem{}
	for i, item := range items {
		c, err := s.convert(item)
		if err != nil {
			return err
		}
		objects[i], listed[c.object.ID()] = c.object, c
		s.report(c, before[c.object.ID()])
	}
	s.model.Replace(objects, s.kind)
	s.forgetForStatus(func(id model.ID) bool { return id.Kind == s.kind && listed[id] == nil })
	for _, c := range listed {
		s.noteForStatus(c)
	}
	s.markListed()
	return nil
}

// noteForStatus passes on the objects that a route's status depends on: routes and Services.
func (s *store) noteForStatus(c *converted) {
	switch object := c.object.(type) {
	case *model.Route:
		s.statuses.Put(routestatus.Stored{Route: object, ResourceVersion: c.ResourceVersion, Parents: c.parents})
	case *model.Service:
		s.statuses.Reconsider()
	}
}

func (s *store) forgetForStatus(gone func(model.ID) bool) {
	switch s.kind {
	case model.KindHTTPRoute, model.KindGRPCRoute:
		s.statuses.Forget(gone)
	case model.KindService:
		s.statuses.Reconsider()
	}
}

// report raises an Event for each of an object's problems that is not among those known.
func (s *store) report(c *converted, known []policy.Problem) {
	id := c.object.ID()
	delete(s.reported, id)
	for _, problem := range model.AnnotationProblems(c.object) {
		if slices.Contains(known, problem) || s.events.record(id, c.UID, problem.Message) {
			s.reported[id] = append(s.reported[id], problem)
		}
	}
}
