package gateway

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/kube/ports"
)

// Cluster holds the objects among which a route is read.
type Cluster interface {
	// Service returns nil if there is none.
	Service(Name) *Service
	// Routes returns the routes of one namespace that name a Service as a parent.
	Routes(namespace string, parent Name) []*Route
}

// Service is what routes need to know of a Kubernetes Service.
type Service struct {
	ports    []servicePort
	headless bool
	// outside says why the mesh knows no endpoints for the Service, if it does not.
	outside string
}

type servicePort struct {
	name   string
	number uint16
	// opaque is set if the port is declared as something other than HTTP.
	opaque bool
}

// NewService keeps a Service's TCP ports.
func NewService(source *corev1.Service) *Service {
	spec := &source.Spec
	if spec.Type == corev1.ServiceTypeExternalName {
		return &Service{outside: "is of type ExternalName"}
	}
	if _, foreign := source.Labels[ports.ProxyNameLabel]; foreign {
		return &Service{outside: "is left to another proxy"}
	}
	service := &Service{headless: spec.ClusterIP == corev1.ClusterIPNone || slices.Contains(spec.ClusterIPs, corev1.ClusterIPNone)}
	for _, port := range spec.Ports {
		if port.Protocol == "" || strings.EqualFold(string(port.Protocol), string(corev1.ProtocolTCP)) {
			declared := ports.OnService(valueOr(port.AppProtocol, ""), port.Name)
			service.ports = append(service.ports, servicePort{port.Name, uint16(port.Port), declared.Protocol == mesh.TCP})
		}
	}
	return service
}

// Ports returns the numbers of the Service's TCP ports.
func (s *Service) Ports() (numbers []uint16) {
	for _, port := range s.ports {
		numbers = append(numbers, port.number)
	}
	return numbers
}

// CannotServe says why a port leads to no endpoints, in words that follow the Service's name. It returns "" if it may.
func (s *Service) CannotServe(port uint16) string {
	switch {
	case s.outside != "":
		return s.outside + ", so it cannot be a backend"
	case !slices.Contains(s.Ports(), port):
		return fmt.Sprintf("has no TCP port %d: %s", port, s.listPorts())
	}
	return ""
}

// listPorts is for a message about a port that is not there.
func (s *Service) listPorts() string {
	var names []string
	for _, port := range s.ports {
		if len(names) == maxListed {
			names = append(names, "and more")
			break
		}
		name := strconv.Itoa(int(port.number))
		if port.name != "" {
			name += " (" + port.name + ")"
		}
		names = append(names, name)
	}
	if len(names) == 0 {
		return "it has none"
	}
	return "it has " + strings.Join(names, ", ")
}

const opaqueAdvice = "is declared as a protocol other than HTTP: if it speaks HTTP, give it appProtocol: http"

// ports returns the ports of the parent's Service that the reference selects, or else why there are none.
func (p Parent) ports(cluster Cluster) ([]uint16, *Problem) {
	refuse := func(reason gatewayv1.RouteConditionReason, format string, args ...any) *Problem {
		return &Problem{Path: p.path, Message: fmt.Sprintf(format, args...), Effect: NotAttached, Reason: reason}
	}
	if !isCore(valueOr(p.ref.Group, gatewayv1.GroupName)) || *p.ref.Kind != serviceKind {
		return nil, refuse(gatewayv1.RouteReasonUnsupportedValue, `to attach the route to a Service, write both group: "" and kind: Service`)
	}
	service := cluster.Service(p.Service)
	switch {
	case service == nil:
		problem := refuse(gatewayv1.RouteReasonNoMatchingParent, "there is no Service %s", p.Service)
		problem.Missing = p.Service
		return nil, problem
	case service.outside != "":
		return nil, refuse(gatewayv1.RouteReasonNoMatchingParent, "Service %s %s, so it cannot have routes", p.Service, service.outside)
	case service.headless:
		return nil, refuse(gatewayv1.RouteReasonNoMatchingParent, "Service %s is headless, and a call to a pod's address uses no route", p.Service)
	}
	var numbers []uint16
	var opaque uint16
	for _, port := range service.ports {
		switch {
		case p.ref.Port != nil && *p.ref.Port != gatewayv1.PortNumber(port.number):
		case p.ref.SectionName != nil && string(*p.ref.SectionName) != port.name:
		case port.opaque:
			opaque = port.number
		default:
			numbers = append(numbers, port.number)
		}
	}
	switch {
	case len(numbers) > 0:
		return numbers, nil
	case opaque != 0:
		return nil, refuse(gatewayv1.RouteReasonUnsupportedValue, "port %d of Service %s %s", opaque, p.Service, opaqueAdvice)
	}
	return nil, refuse(gatewayv1.RouteReasonNoMatchingParent, "Service %s has no such TCP port: %s", p.Service, service.listPorts())
}

// Resolves reports whether requests can be sent to the reference.
func (r Reference) Resolves(cluster Cluster) bool { return r.Port != 0 && r.problem(cluster) == nil }

// problem says why a well-formed reference leads nowhere, or returns nil. The caller sets the effect.
func (r Reference) problem(cluster Cluster) *Problem {
	problem := &Problem{Path: r.path, Reason: gatewayv1.RouteReasonBackendNotFound}
	service := cluster.Service(r.Service)
	if service == nil {
		problem.Message, problem.Missing = fmt.Sprintf("there is no Service %s", r.Service), r.Service
		return problem
	}
	switch why := service.CannotServe(r.Port); {
	case why != "":
		problem.Message = fmt.Sprintf("Service %s %s", r.Service, why)
	case slices.ContainsFunc(service.ports, func(p servicePort) bool { return p.number == r.Port && p.opaque }):
		problem.Message = fmt.Sprintf("port %d of Service %s %s", r.Port, r.Service, opaqueAdvice)
		problem.Reason = gatewayv1.RouteReasonUnsupportedProtocol
	default:
		return nil
	}
	return problem
}
