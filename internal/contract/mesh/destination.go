// Package mesh holds the sidecar's configuration as plain structs. They are validated before they are
// published and never change afterwards, so any goroutine may read them.
package mesh

import (
	"crypto/tls"
	"net/netip"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/lb"
)

// Kind says what owns an address.
type Kind uint8

// The kinds of destination.
const (
	// Unowned is an address of no known Service or pod.
	Unowned Kind = iota
	Service
	Pod
)

// Protocol is what a port is declared to speak.
type Protocol uint8

// The protocols.
const (
	Undeclared Protocol = iota
	// HTTP covers HTTP/1, HTTP/2 and gRPC: the client's first bytes tell which.
	HTTP
	TCP
	// Mixed is for a pod's own port that a name declares as HTTP and something more telling as another protocol.
	// HTTP is parsed as on an HTTP port, and what no HTTP server would accept is passed on. No Destination has it.
	Mixed
)

// Destination is all that is known about one dialled address, with every reference resolved.
type Destination struct {
	Address netip.AddrPort
	Kind    Kind
	// Unmanaged is set for an Unowned address that is known to belong to something else, such as a node. Any other
	// Unowned address in the cluster's ranges may be a pod that has not been reported yet.
	Unmanaged bool
	// Name is for people and metrics: "namespace/name:port" for a Service, the workload for a pod.
	Name     string
	Protocol Protocol
	// HTTP2 is set for an HTTP port that is declared as HTTP/2 or gRPC. It still takes HTTP/1.
	HTTP2 bool
	// Annotations is the Service's call policy.
	Annotations policy.Annotations
	// Hosts is empty for an Unowned address. A Pod has one route to one cluster of one endpoint.
	Hosts []VirtualHost
	// Aliases are other names of the destination, starting with the dialled address. They are tried in order when
	// no virtual host matches the request's authority.
	Aliases []string
}

// Cluster is a set of interchangeable endpoints.
type Cluster struct {
	Name string
	// Service is "namespace/name:port", and Annotations is that Service's call policy. If Service is empty, the
	// control plane has not said, and the annotations of the destination apply.
	Service     string
	Annotations policy.Annotations
	// Invalid, if set, says why the backend that the cluster stands for could not be resolved. Its requests fail.
	Invalid string
	// Policy is what standard xDS fields and the Service's spec say.
	Policy policy.Overrides
	// MinRingSize and EjectSeconds have no annotation; zero means the default.
	MinRingSize  int
	EjectSeconds float64
	// Endpoints leaves out those that serve nothing new.
	Endpoints []Endpoint
	// NodeLocal restricts a caller to the endpoints on its node.
	NodeLocal bool
	// PreferNode restricts a caller to the endpoints on its node, if there are any.
	PreferNode bool
	// PreferZone does the same for its zone, unless an annotation sets a zone policy.
	PreferZone bool
	// AffinitySeconds keeps a caller on one endpoint until it has been idle for this long.
	AffinitySeconds int
	Drops           []Drop
	// TLS makes the configuration for a connection to an unmeshed endpoint; nil means plaintext.
	TLS func() (*tls.Config, error)
	// TLSKey differs whenever TLS would verify or present something else.
	TLSKey string
}

// Drop is a share of calls that the control plane wants refused.
type Drop struct {
	Category string
	Share    float64
}

// Endpoint is one backend of a cluster.
type Endpoint struct {
	lb.Backend
	// Pod is "namespace/name", and UID its UID; both are empty if the endpoint is no known pod.
	Pod, UID string
	Node     string
	// Identity is the SPIFFE ID that a meshed endpoint must prove; empty means unmeshed.
	Identity string
	Locality Locality
}

// Locality is where xDS places an endpoint.
type Locality struct{ Region, Zone, SubZone string }
