package xdswire

import (
	"fmt"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire/metadatapb"
)

// Listener is the metadata of a listener. Its fields are those of mesh.Destination.
type Listener struct {
	Kind        mesh.Kind
	Name        string
	Protocol    mesh.Protocol
	HTTP2       bool
	Annotations policy.Annotations
	// ConfirmedRemoval is set on an unowned address whose owner the controller saw removed. If it is unset, the
	// controller may just have an incomplete view, so a client that knew a Service there keeps it for a while.
	ConfirmedRemoval bool
	Unmanaged        bool
}

// Metadata encodes l.
func (l Listener) Metadata() *corev3.Metadata {
	f := fields{}
	f.setText("kind", kindNames[l.Kind])
	f.setText("name", l.Name)
	f.setText("protocol", protocolNames[l.Protocol])
	f.setAnnotations("annotations", l.Annotations)
	f.setFlag("deliberate", l.ConfirmedRemoval)
	return withTyped(f.metadata(), &metadatapb.Listener{Unmanaged: l.Unmanaged, Http2: l.HTTP2})
}

// DecodeListener reads a listener's metadata. A listener from another server, which has none, is a Service.
func DecodeListener(metadata *corev3.Metadata) (Listener, error) {
	f, ours := fieldsOf(metadata)
	if !ours {
		return Listener{Kind: mesh.Service}, nil
	}
	kind, ok := named(kindNames, f.text("kind"))
	if !ok {
		return Listener{}, fmt.Errorf("unknown kind of destination %q", f.text("kind"))
	}
	protocol, _ := named(protocolNames, f.text("protocol"))
	var typed metadatapb.Listener
	if err := readTyped(metadata, &typed); err != nil {
		return Listener{}, err
	}
	return Listener{
		Kind:             kind,
		Name:             f.text("name"),
		Protocol:         protocol,
		HTTP2:            typed.GetHttp2(),
		Annotations:      f.annotations("annotations"),
		ConfirmedRemoval: f.flag("deliberate"),
		Unmanaged:        typed.GetUnmanaged(),
	}, nil
}

// Cluster is the metadata of a cluster: what the Service's spec says. Its fields are those of mesh.Cluster.
type Cluster struct {
	Policy     policy.Annotations
	NodeLocal  bool
	PreferNode bool
	// PreferZone restricts a caller to the endpoints in its zone, if there are any.
	PreferZone      bool
	AffinitySeconds int
	// Service is "namespace/name:port", and Annotations is that Service's call policy.
	Service     string
	Annotations policy.Annotations
	// Invalid, if set, says why the backend that the cluster stands for could not be resolved.
	Invalid string
}

// Metadata encodes c.
func (c Cluster) Metadata() *corev3.Metadata {
	f := fields{}
	f.setAnnotations("policy", c.Policy)
	f.setFlag("node_local", c.NodeLocal)
	f.setFlag("prefer_node", c.PreferNode)
	f.setFlag("prefer_zone", c.PreferZone)
	f.setCount("affinity_seconds", c.AffinitySeconds)
	return withTyped(f.metadata(), &metadatapb.Cluster{Service: c.Service, Annotations: c.Annotations, Invalid: c.Invalid})
}

// DecodeCluster reads a cluster's metadata. When ours is true, the cluster's standard balancing fields are there
// for stock gRPC clients only: a sidecar ignores them and the weights of localities.
func DecodeCluster(metadata *corev3.Metadata) (c Cluster, ours bool, err error) {
	f, ours := fieldsOf(metadata)
	var typed metadatapb.Cluster
	err = readTyped(metadata, &typed)
	return Cluster{
		Policy:          f.annotations("policy"),
		NodeLocal:       f.flag("node_local"),
		PreferNode:      f.flag("prefer_node"),
		PreferZone:      f.flag("prefer_zone"),
		AffinitySeconds: f.count("affinity_seconds"),
		Service:         typed.GetService(),
		Annotations:     typed.GetAnnotations(),
		Invalid:         typed.GetInvalid(),
	}, ours, err
}

// Endpoint is the metadata of an LbEndpoint. Its fields are those of mesh.Endpoint; the zone is in the locality.
type Endpoint struct {
	Pod, UID   string
	Node       string
	Identity   string
	ReadySince time.Time
	// Terminating marks a DRAINING endpoint that still serves, as a last resort.
	Terminating bool
}

// Metadata encodes e.
func (e Endpoint) Metadata() *corev3.Metadata {
	f := fields{}
	f.setText("pod", e.Pod)
	f.setText("uid", e.UID)
	f.setText("node", e.Node)
	f.setText("identity", e.Identity)
	if !e.ReadySince.IsZero() {
		f.setText("ready_since", e.ReadySince.UTC().Format(time.RFC3339))
	}
	f.setFlag("terminating", e.Terminating)
	return f.metadata()
}

// DecodeEndpoint reads an LbEndpoint's metadata.
func DecodeEndpoint(metadata *corev3.Metadata) Endpoint {
	f, _ := fieldsOf(metadata)
	e := Endpoint{
		Pod:         f.text("pod"),
		UID:         f.text("uid"),
		Node:        f.text("node"),
		Identity:    f.text("identity"),
		Terminating: f.flag("terminating"),
	}
	if since, err := time.Parse(time.RFC3339, f.text("ready_since")); err == nil {
		e.ReadySince = since
	}
	return e
}

// MarkConfirmedEmpty says that an assignment really has no endpoints. Assignments have no metadata, so the mark
// is a locality with no endpoints and no weight, which other clients skip.
func MarkConfirmedEmpty(assignment *endpointv3.ClusterLoadAssignment) {
	f := fields{}
	f.setFlag("deliberate", true)
	assignment.Endpoints = append(assignment.Endpoints,
		&endpointv3.LocalityLbEndpoints{Locality: &corev3.Locality{}, Metadata: f.metadata()})
}

// IsConfirmedEmpty reports whether an assignment has the mark of MarkConfirmedEmpty.
func IsConfirmedEmpty(assignment *endpointv3.ClusterLoadAssignment) bool {
	for _, locality := range assignment.GetEndpoints() {
		if f, _ := fieldsOf(locality.GetMetadata()); f.flag("deliberate") {
			return true
		}
	}
	return false
}
