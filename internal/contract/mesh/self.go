package mesh

import (
	"net/netip"
	"strconv"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/lb"
)

// Self is what the control plane knows about the sidecar's own pod.
type Self struct {
	// Pod is "namespace/name".
	Pod, UID string
	Node     string
	Identity string
	Caller   lb.Caller

	// Services lists those that select the pod, as "namespace/name", sorted.
	Services    []string
	Terminating bool

	// Labels are the pod's. They are nil if they are not known: the controller sends them only if an
	// annotation that it can see may pick pods by them.
	Labels               map[string]string
	PodAnnotations       policy.Annotations
	NamespaceAnnotations policy.Annotations
	// Ports holds the protocols that the pod and its Services declare for the pod's ports.
	Ports map[uint16]Protocol
	// HTTP2Ports holds the HTTP ports that are declared as HTTP/2 or gRPC.
	HTTP2Ports []uint16
	// ClusterRanges holds the addresses that pods and Services are given.
	ClusterRanges []netip.Prefix
	// EmptyServices holds the addresses of the Services in the pod's namespace that have no endpoints,
	// so that even the first connection to one can be refused. It has at most MaxEmptyServices.
	EmptyServices []netip.AddrPort
}

// PortName is how calls to one of the pod's ports are reported. Undeclared ports share one name, to bound the metrics.
func (s *Self) PortName(number uint16) string {
	if _, declared := s.Ports[number]; declared {
		return strconv.Itoa(int(number))
	}
	return "other"
}

// MaxEmptyServices bounds Self.EmptyServices.
const MaxEmptyServices = 128
