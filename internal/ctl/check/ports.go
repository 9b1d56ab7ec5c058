package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/kube/inject"
	"github.com/outrigger-mesh/outrigger/internal/kube/ports"
)

// service is the part of a Service that says what its pods' ports speak.
type service struct {
	name string
	Spec struct {
		Selector map[string]string    `json:"selector"`
		Ports    []corev1.ServicePort `json:"ports"`
	} `json:"spec"`
}

// noteService keeps a Service for the pods that are checked later. One whose ports cannot be read, such as a template
// with a variable for a number, declares nothing.
func (r *report) noteService(o inject.Object, source inject.Source) {
	if o.Role != inject.IsService {
		return
	}
	r.noteServiceForRoutes(source)
	var s service
	if source.Decode(&s) != nil || len(s.Spec.Selector) == 0 {
		return
	}
	s.name = o.Metadata.Name
	if r.services == nil {
		r.services = map[string][]service{}
	}
	namespace := cmp.Or(o.Metadata.Namespace, r.defaultNamespace)
	r.services[namespace] = append(r.services[namespace], s)
}

// claim is a declaration, with words for where it stands.
type claim struct {
	ports.Declaration
	origin string
	// servicePort names the Service's port that it stands on, if it does.
	servicePort string
}

// portConflicts describes each port on which the sidecar will take only HTTP, although something says that it speaks
// another protocol.
func (r *report) portConflicts(o inject.Object) (messages []string) {
	byPort := claimsOn(o.Pod, r.services[cmp.Or(o.Metadata.Namespace, r.defaultNamespace)])
	skipped, _ := policy.ParsePorts(o.Pod.Meta().Annotations[policy.SkipInboundPortsAnnotation]) // A bad value is a finding of its own.
	for _, number := range slices.Sorted(maps.Keys(byPort)) {
		if message := conflictAmong(byPort[number]); message != "" && number != 0 && !skipped.Contains(number) {
			messages = append(messages, fmt.Sprintf("port %d %s", number, message))
		}
	}
	return messages
}

func conflictAmong(claims []claim) string {
	var declarations []ports.Declaration
	strongest := map[mesh.Protocol]claim{}
	for _, c := range claims {
		declarations = append(declarations, c.Declaration)
		if c.Source >= strongest[c.Protocol].Source {
			strongest[c.Protocol] = c
		}
	}
	http := strongest[mesh.HTTP]
	other, disputed := strongest[mesh.TCP]
	// An appProtocol that says HTTP has settled a dispute with a name.
	if !disputed || ports.Resolve(declarations) != mesh.HTTP || http.Source == ports.AppProtocol && other.Source < ports.AppProtocol {
		return ""
	}
	cure := "rename the HTTP one"
	switch {
	case http.Source == ports.AppProtocol:
		cure = "change the appProtocol of " + http.servicePort
	case other.servicePort != "" || http.servicePort != "":
		cure = `set "appProtocol: https", or tcp, on ` + cmp.Or(http.servicePort, other.servicePort)
	}
	return fmt.Sprintf("takes only plain HTTP because of %s, despite %s: if it speaks TLS or another protocol, %s", http.origin, other.origin, cure)
}

func claimsOn(pod *inject.Pod, services []service) map[uint16][]claim {
	byPort := map[uint16][]claim{}
	var declared []corev1.ContainerPort
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, port := range container.Ports {
			if isTCP(port.Protocol) {
				declared = append(declared, port)
				number := uint16(port.ContainerPort)
				byPort[number] = append(byPort[number], claim{Declaration: ports.OnContainer(port.Name), origin: fmt.Sprintf("the container's port name %q", port.Name)})
			}
		}
	}
	for _, number := range ports.ProbedByHTTPS(&pod.Spec) {
		byPort[number] = append(byPort[number], claim{Declaration: ports.Probed, origin: "its HTTPS probe"})
	}
	for _, s := range services {
		if !labels.SelectorFromValidatedSet(s.Spec.Selector).Matches(labels.Set(pod.Meta().Labels)) {
			continue
		}
		for _, port := range s.Spec.Ports {
			number := ports.Number(port.TargetPort, declared)
			if port.TargetPort.StrVal == "" && port.TargetPort.IntVal == 0 {
				number = uint16(port.Port)
			}
			if isTCP(port.Protocol) {
				byPort[number] = append(byPort[number], s.claim(port))
			}
		}
	}
	return byPort
}

func (s service) claim(port corev1.ServicePort) claim {
	appProtocol := *cmp.Or(port.AppProtocol, new(""))
	c := claim{Declaration: ports.OnService(appProtocol, port.Name), servicePort: fmt.Sprintf("port %d of Service %s", port.Port, s.name)}
	c.origin = fmt.Sprintf("the name %q of %s", port.Name, c.servicePort)
	if c.Source == ports.AppProtocol {
		c.origin = fmt.Sprintf("the appProtocol %q of %s", appProtocol, c.servicePort)
	}
	return c
}

func isTCP(protocol corev1.Protocol) bool { return protocol == "" || protocol == corev1.ProtocolTCP }
