package xdswire

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire/metadatapb"
)

// Route is the metadata of a route that was made from a rule of the Gateway API.
type Route struct {
	// Kind is "HTTPRoute" or "GRPCRoute", and Name is "namespace/name".
	Kind, Name string
	// Rule is the rule's name, or its index if it has none.
	Rule string
	// NoRetries says that the rule turns retries off.
	NoRetries bool
}

// Metadata encodes r.
func (r Route) Metadata() *corev3.Metadata {
	return withTyped(&corev3.Metadata{}, &metadatapb.Route{Kind: r.Kind, Name: r.Name, Rule: r.Rule, NoRetries: r.NoRetries})
}

// DecodeRoute reads a route's metadata. It returns the zero value for a route that has none of ours.
func DecodeRoute(metadata *corev3.Metadata) (Route, error) {
	var typed metadatapb.Route
	err := readTyped(metadata, &typed)
	return Route{Kind: typed.GetKind(), Name: typed.GetName(), Rule: typed.GetRule(), NoRetries: typed.GetNoRetries()}, err
}
