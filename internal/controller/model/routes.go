package model

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
)

// Route is an HTTPRoute or a GRPCRoute.
type Route struct{ *gateway.Route }

// ID names the route.
func (r *Route) ID() ID { return ID{Kind(r.Kind), r.Name.Namespace, r.Name.Name} }

func (r *Route) keys() []Key {
	var keys []Key
	for _, parent := range r.Parents {
		keys = append(keys, parentKey(r.Name.Namespace, parent.Service))
	}
	return keys
}

// parentKey has the route's namespace, so that a consumer route touches no answer for the callers in another.
func parentKey(namespace string, parent gateway.Name) Key {
	return Key{index: byParent, scope: namespace, name: parent.String()}
}

func serviceID(name gateway.Name) ID { return ID{KindService, name.Namespace, name.Name} }

// route refuses in a file what the API server would have refused. In a cluster, the route's status tells of it.
func (c *converter) route(source metav1.Object) *Route {
	route := gateway.Translate(source)
	for _, problem := range route.Problems {
		if problem.Malformed && c.fromManifests {
			c.invalid = append(c.invalid, FieldError{problem.Path, problem.Message})
		}
	}
	return &Route{route}
}

// routing is a View as package gateway reads it.
type routing struct{ view *View }

func (r routing) Service(name gateway.Name) *gateway.Service {
	if service := get[*Service](r.view, serviceID(name)); service != nil {
		return service.forRoutes
	}
	return nil
}

func (r routing) Routes(namespace string, parent gateway.Name) (routes []*gateway.Route) {
	for _, route := range find[*Route](r.view, parentKey(namespace, parent)) {
		routes = append(routes, route.Route)
	}
	return routes
}

// Governing returns the routes for the calls that one namespace makes to a pool's Service and port.
func (v *View) Governing(callers string, pool Pool) []*gateway.Route {
	return gateway.Governing(routing{v}, callers, gateway.Name{Namespace: pool.Namespace, Name: pool.Service}, pool.Port)
}

// Backend returns the pool that a reference leads to for a call that was made to the pool dialled, if it leads anywhere.
func (v *View) Backend(dialled Pool, reference gateway.Reference) (Pool, bool) {
	if !reference.Resolves(routing{v}) {
		return Pool{}, false
	}
	pool := Pool{Namespace: reference.Service.Namespace, Service: reference.Service.Name, Port: reference.Port, Family: dialled.Family}
	if service := get[*Service](v, serviceID(reference.Service)); !service.has(pool.Family) {
		pool.Family = service.primary
	}
	pool.External = dialled.External && pool.Namespace == dialled.Namespace && pool.Service == dialled.Service
	return pool, true
}

// Evaluate judges a route among the model's objects.
func (m *Model) Evaluate(route *gateway.Route) (verdict gateway.Verdict) {
	m.Read(func(v *View) { verdict = gateway.Evaluate(routing{v}, route) })
	return verdict
}
