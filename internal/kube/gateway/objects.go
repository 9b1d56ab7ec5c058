package gateway

import "slices"

// Objects is a Cluster that is filled once and then read. The zero value is empty.
type Objects struct {
	services map[Name]*Service
	routes   map[attachment][]*Route
}

type attachment struct {
	namespace string
	parent    Name
}

// AddService adds or replaces a Service.
func (o *Objects) AddService(name Name, service *Service) {
	if o.services == nil {
		o.services = map[Name]*Service{}
	}
	o.services[name] = service
}

// AddRoute adds a route.
func (o *Objects) AddRoute(route *Route) {
	if o.routes == nil {
		o.routes = map[attachment][]*Route{}
	}
	for _, parent := range route.Parents {
		if key := (attachment{route.Name.Namespace, parent.Service}); !slices.Contains(o.routes[key], route) {
			o.routes[key] = append(o.routes[key], route)
		}
	}
}

// Service returns nil if there is none.
func (o *Objects) Service(name Name) *Service { return o.services[name] }

// Routes returns the routes of one namespace that name a Service as a parent.
func (o *Objects) Routes(namespace string, parent Name) []*Route {
	return o.routes[attachment{namespace, parent}]
}
