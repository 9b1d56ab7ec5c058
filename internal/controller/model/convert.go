package model

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
)

// FieldError is a value that the API server would have refused.
type FieldError struct {
	// Path leads to the value, by keys and list indices.
	Path    []string
	Message string
}

func (f FieldError) String() string { return strings.Join(f.Path, ".") + ": " + f.Message }

// Convert keeps what the mesh needs of a Service, EndpointSlice, Pod, Node, Namespace, ServiceCIDR or route, and
// fills in what the API server would default. The object leaves out each value that is invalid. Other types give nil.
func (m *Model) Convert(source metav1.Object) (Object, []FieldError) {
	c := converter{fromManifests: m.options.FromManifests}
	if source.GetName() == "" {
		c.reject("metadata.name", "the object has no name")
	}
	if strings.ContainsAny(source.GetName()+source.GetNamespace(), "/ ") {
		c.reject("metadata", "a name or namespace cannot contain a slash or a space")
	}
	var object Object
	switch source := source.(type) {
	case *corev1.Service:
		object = c.service(source)
	case *discoveryv1.EndpointSlice:
		object = c.slice(source)
	case *corev1.Pod:
		object = c.pod(source)
	case *corev1.Node:
		object = c.node(source)
	case *corev1.Namespace:
		object = &Namespace{identified{ID{Kind: KindNamespace, Name: source.Name}}, policy.Select(source.Annotations)}
	case *networkingv1.ServiceCIDR:
		object = &ServiceCIDR{identified{ID{Kind: KindServiceCIDR, Name: source.Name}}, c.prefixes("spec.cidrs", source.Spec.CIDRs)}
	case *gatewayv1.HTTPRoute, *gatewayv1.GRPCRoute, *gateway.Unreadable:
		object = c.route(source)
	}
	return object, c.invalid
}

type converter struct {
	fromManifests bool
	invalid       []FieldError
}

func (c *converter) reject(path, format string, args ...any) {
	c.invalid = append(c.invalid, FieldError{strings.Split(path, "."), fmt.Sprintf(format, args...)})
}

// checkChoice refuses a misspelt value, which would otherwise pass for the default. A cluster has checked its own,
// and may know values that we do not.
func checkChoice[T ~string](c *converter, path string, value T, choices ...T) {
	if c.fromManifests && value != "" && !slices.Contains(choices, value) {
		c.reject(path, "%q is none of %q", value, choices)
	}
}

func item(path string, i int) string { return path + "." + strconv.Itoa(i) }

func namespaced(kind Kind, meta *metav1.ObjectMeta) identified {
	return identified{ID{kind, cmp.Or(meta.Namespace, metav1.NamespaceDefault), meta.Name}}
}

func valueOr[T any](pointer *T, fallback T) T {
	if pointer == nil {
		return fallback
	}
	return *pointer
}

// isTCP reads the protocol of the port at path.
func (c *converter) isTCP(path string, protocol corev1.Protocol) bool {
	protocol = corev1.Protocol(strings.ToUpper(string(protocol)))
	checkChoice(c, path+".protocol", protocol, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
	return protocol == "" || protocol == corev1.ProtocolTCP
}

// appendAddress adds text to addresses, unless it is there already.
func (c *converter) appendAddress(addresses []netip.Addr, path, text string) []netip.Addr {
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" {
		c.reject(path, "%q is not an IP address", text)
		return addresses
	}
	for _, known := range addresses {
		if known == address.Unmap() {
			return addresses
		}
	}
	return append(addresses, address.Unmap())
}

func (c *converter) prefixes(path string, texts []string) []netip.Prefix {
	var prefixes []netip.Prefix
	for i, text := range texts {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			c.reject(item(path, i), "%q is not a CIDR, such as 10.96.0.0/16", text)
			continue
		}
		prefixes = append(prefixes, prefix.Masked())
	}
	return prefixes
}

// port returns zero for a number that is no port.
func (c *converter) port(path string, number int32) uint16 {
	if number < 1 || number > 65535 {
		c.reject(path, "a port must be from 1 to 65535, not %d", number)
		return 0
	}
	return uint16(number)
}

func (c *converter) node(source *corev1.Node) *Node {
	node := &Node{
		identified: identified{ID{Kind: KindNode, Name: source.Name}},
		zone:       source.Labels[corev1.LabelTopologyZone],
		podRanges:  c.prefixes("spec.podCIDRs", source.Spec.PodCIDRs),
	}
	if len(source.Spec.PodCIDRs) == 0 && source.Spec.PodCIDR != "" {
		node.podRanges = c.prefixes("spec.podCIDR", []string{source.Spec.PodCIDR})
	}
	for i, address := range source.Status.Addresses {
		if address.Type == corev1.NodeInternalIP || address.Type == corev1.NodeExternalIP {
			node.addresses = c.appendAddress(node.addresses, item("status.addresses", i), address.Address)
		}
	}
	return node
}

// AnnotationProblems returns the mistakes in the annotations of a Service, Pod or Namespace.
func AnnotationProblems(object Object) []policy.Problem {
	switch object := object.(type) {
	case *Service:
		return policy.Validate(policy.OnService, object.annotations)
	case *Pod:
		return policy.Validate(policy.OnPod, object.annotations)
	case *Namespace:
		return policy.Validate(policy.OnNamespace, object.annotations)
	}
	return nil
}
