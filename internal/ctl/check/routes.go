package check

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/kube"
	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
	"github.com/outrigger-mesh/outrigger/internal/kube/inject"
	"github.com/outrigger-mesh/outrigger/internal/kube/jsonpatch"
	"github.com/outrigger-mesh/outrigger/internal/kube/manifest"
)

// statusWithin is ample for the controller to write a new route's status, even if it must first elect a writer.
const statusWithin = time.Minute

// routing holds the routes and fallbacks that have been read, and the Services that they may name.
type routing struct {
	gateway.Objects
	routes    []locatedRoute
	fallbacks []fallback
	// serviceNames holds those of each namespace, to suggest one for a name that is misspelt.
	serviceNames map[string][]string
	// complete reports whether all of a namespace's Services are known, and may first read them. It is nil for files,
	// which are seldom all that a cluster has.
	complete func(namespace string) bool
}

type locatedRoute struct {
	*gateway.Route
	// locate is nil for a route that is not to be checked, and is only there for its effect on what is.
	locate func(jsonpatch.Path) string
}

// Service returns nil if none is known.
func (r *routing) Service(name gateway.Name) *gateway.Service {
	if r.complete != nil {
		r.complete(name.Namespace)
	}
	return r.Objects.Service(name)
}

// noteServiceForRoutes passes over a Service that cannot be read, such as a template with a variable for a port.
func (r *report) noteServiceForRoutes(source inject.Source) {
	var service corev1.Service
	if source.Decode(&service) != nil {
		return
	}
	name := gateway.Name{Namespace: cmp.Or(service.Namespace, r.defaultNamespace), Name: service.Name}
	r.routing.AddService(name, gateway.NewService(&service))
	if r.routing.serviceNames == nil {
		r.routing.serviceNames = map[string][]string{}
	}
	r.routing.serviceNames[name.Namespace] = append(r.routing.serviceNames[name.Namespace], name.Name)
}

// noteRoute keeps a route if it is for the mesh.
func (r *report) noteRoute(source metav1.Object, locate func(jsonpatch.Path) string) *gateway.Route {
	source.SetNamespace(cmp.Or(source.GetNamespace(), r.defaultNamespace))
	route := gateway.Translate(source)
	if len(route.Parents) > 0 {
		r.routing.AddRoute(route)
		r.routing.routes = append(r.routing.routes, locatedRoute{route, locate})
	}
	return route
}

// readRoute passes over any object that is no route and was not meant for one.
func (r *report) readRoute(o fileObject) error {
	if !gateway.IsRoute(o.source) {
		return mistakenRoute(o.source)
	}
	source, err := gateway.Decode(o.source)
	if source != nil && err == nil {
		r.noteRoute(source, o.locate)
	}
	return err
}

// mistakenRoute catches a route with a misspelt kind, or in a group of Kubernetes' that has none.
func mistakenRoute(source manifest.Object) error {
	for _, kind := range gateway.Kinds {
		switch {
		case source.Kind == string(kind) && manifest.IsBuiltIn(source.APIVersion):
			return source.Errorf([]string{"apiVersion"}, "%s has no kind %s: write %s", source.APIVersion, kind, kube.GatewayVersion)
		case source.Is(gatewayv1.GroupName, source.Kind) && strings.EqualFold(strings.TrimRight(source.Kind, "s. "), string(kind)):
			return source.Errorf([]string{"kind"}, "unknown kind %q: did you mean %s?", source.Kind, kind)
		}
	}
	return nil
}

// checkRoutes comes after all objects have been read.
func (r *report) checkRoutes() {
	for _, route := range r.routing.routes {
		if route.locate == nil {
			continue
		}
		r.objects++
		for _, problem := range gateway.Evaluate(&r.routing, route.Route).Problems {
			where, certain := route.locate(jsonpatch.Path(problem.Path)), true
			if problem.Missing != (gateway.Name{}) {
				problem.Message, certain = r.routing.missing(problem.Missing)
			}
			message := fmt.Sprintf("%s: %s", route, problem)
			if !certain {
				message = fmt.Sprintf("%s: %s: %s", route, problem.Path, problem.Message)
			}
			if certain && problem.Effect != gateway.Remark && problem.Effect != gateway.NoShare {
				r.fail(where, message)
			} else {
				r.warn(where, message)
			}
		}
	}
}

// missing describes a Service that was not found, and says whether it is certain not to exist.
func (r *routing) missing(name gateway.Name) (message string, certain bool) {
	certain = r.complete != nil && r.complete(name.Namespace)
	message = fmt.Sprintf("there is no Service %s", name)
	if !certain {
		message += " among the objects checked"
	}
	if meant, ok := policy.Nearest(name.Name, r.serviceNames[name.Namespace]); ok {
		message += fmt.Sprintf(" (did you mean %s?)", meant)
	}
	return message, certain
}

// readServicesAsNeeded lets a check of one namespace follow references into others.
func (c *cluster) readServicesAsNeeded(ctx context.Context, only string) {
	complete := map[string]bool{}
	c.routing.complete = func(namespace string) bool {
		if only == "" || namespace == only {
			return c.listedServices
		}
		if _, tried := complete[namespace]; !tried {
			err := c.list(ctx, "/api/v1/namespaces/"+namespace+"/services", func(text json.RawMessage) error {
				c.noteServiceForRoutes(item{text: text})
				return nil
			})
			c.skipped("the Services of "+namespace, err)
			complete[namespace] = err == nil
		}
		return complete[namespace]
	}
}

// listRoutes reads every namespace's, since they govern callers anywhere. Without the right to, it reads one's.
func (c *cluster) listRoutes(ctx context.Context, kind gateway.Kind, only string) error {
	each := func(text json.RawMessage) error {
		source := kind.DecodeStored(text)
		if only != "" && source.GetNamespace() != only {
			c.noteRoute(source, nil)
			return nil
		}
		route := c.noteRoute(source, noLocation)
		if len(route.Parents) > 0 && time.Since(route.Created) > statusWithin && !slices.ContainsFunc(gateway.StatusOf(source), gateway.IsOurs) {
			c.warn("", route.String()+": the controller has written no status for it, so it may not be in force: see the controller's version and log")
		}
		return nil
	}
	prefix := "/apis/" + kube.GatewayVersion.String()
	err := c.list(ctx, prefix+"/"+kind.Resource(), each)
	if apierrors.IsForbidden(err) && only != "" {
		err = c.list(ctx, prefix+"/namespaces/"+only+"/"+kind.Resource(), each)
	}
	if apierrors.IsNotFound(err) {
		return nil // The CRD is not installed.
	}
	return err
}
