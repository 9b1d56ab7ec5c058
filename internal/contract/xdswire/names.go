// Package xdswire is the contract between the controller and the sidecar's xDS client: how resources are
// named, and what the "outrigger" metadata says where standard Envoy fields cannot.
//
// Sidecars and controllers of different releases talk to each other, so the schema only grows: readers
// ignore keys that they do not know, and an absent key means the zero value. The untyped keys are fixed:
// whatever is new goes in a message of package metadatapb.
//
// The controller answers every listener named by an address at once:
//
//	Service port  listener -> RDS route -> EDS cluster -> assignment
//	pod           listener with an inline route -> EDS cluster -> assignment of one endpoint
//	anything else listener with an inline route that has no hosts, marked unowned
//
// Names of routes, clusters and assignments are opaque to clients, except for those of ServiceCluster. A dual-stack
// Service has one cluster for each family, which lists that family's addresses alone, so that a backend counts once.
package xdswire

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// The resource types.
const (
	ListenerType   = "type.googleapis.com/envoy.config.listener.v3.Listener"
	RouteType      = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"
	ClusterType    = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	AssignmentType = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
)

// A stream's gRPC metadata carries the pod's token as TokenHeader: TokenPrefix + token.
const (
	TokenHeader = "authorization"
	TokenPrefix = "Bearer "
)

// UserAgent is the user_agent_name of a sidecar's node.
const UserAgent = "outrigger"

// RouteActions is the client feature of a sidecar that redirects, rewrites, mirrors and reads the metadata of routes.
const RouteActions = "outrigger.dev/route-actions"

// HasRouteActions reports whether a client has that feature.
func HasRouteActions(node *corev3.Node) bool {
	return slices.Contains(node.GetClientFeatures(), RouteActions)
}

// ServiceCluster names the cluster of a Service's port. A sidecar asks for a fallback by this name.
func ServiceCluster(namespace, name string, port uint16, ipv6 bool) string {
	cluster := fmt.Sprintf("service/%s/%s/%d", namespace, name, port)
	if ipv6 {
		return cluster + "/ipv6"
	}
	return cluster
}

const selfPrefix = "self/"

// Node is how the sidecar of pod ("namespace/name") introduces itself. It grants nothing: the token does.
func Node(pod, version string) *corev3.Node {
	return &corev3.Node{
		Id:                   pod,
		UserAgentName:        UserAgent,
		UserAgentVersionType: &corev3.Node_UserAgentVersion{UserAgentVersion: version},
		ClientFeatures:       []string{RouteActions},
	}
}

// ListenerName names the listener of a dialled address: "10.96.0.80:80" or "[fd00::1]:80".
func ListenerName(address netip.AddrPort) string {
	return netip.AddrPortFrom(address.Addr().Unmap().WithZone(""), address.Port()).String()
}

// ParseListenerName is the inverse of ListenerName.
func ParseListenerName(name string) (netip.AddrPort, bool) {
	address, err := netip.ParseAddrPort(name)
	if err != nil {
		return netip.AddrPort{}, false
	}
	return netip.AddrPortFrom(address.Addr().Unmap().WithZone(""), address.Port()), true
}

// SelfName names the listener that holds what is private to pod ("namespace/name"). It has metadata and no
// routes. It is absent until the controller knows the pod, and is never withdrawn from a stream that has it.
// Asking for another pod's ends the stream with PERMISSION_DENIED.
func SelfName(pod string) string { return selfPrefix + pod }

// ParseSelfName is the inverse of SelfName.
func ParseSelfName(name string) (pod string, ok bool) { return strings.CutPrefix(name, selfPrefix) }
