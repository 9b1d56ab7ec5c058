// Package xdstest plays someone else's control plane in tests: resources written as Envoy's JSON, and a plain
// go-control-plane snapshot server.
package xdstest

import (
	"fmt"
	"net/netip"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	// The extensions that fixtures name.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/host/previous_hosts/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
)

// Pieces of JSON that fixtures share.
const (
	Extensions = "type.googleapis.com/envoy.extensions."
	Manager    = `"@type": "` + Extensions + `filters.network.http_connection_manager.v3.HttpConnectionManager"`
	Router     = `{"name": "router", "typed_config": {"@type": "` + Extensions + `filters.http.router.v3.Router"}}`
	IdleFault  = `{"name": "fault", "typed_config": {"@type": "` + Extensions + `filters.http.fault.v3.HTTPFault"}}`
)

// Object parses a message from the members of its JSON object. Empty members are skipped.
func Object[M proto.Message](into M, members ...string) M {
	var text []string
	for _, member := range members {
		if member != "" {
			text = append(text, member)
		}
	}
	object := "{" + strings.Join(text, ",") + "}"
	if err := protojson.Unmarshal([]byte(object), into); err != nil {
		panic(fmt.Sprintf("fixture %s: %v", object, err))
	}
	return into
}

// Pack returns a message as it travels.
func Pack(message proto.Message) *anypb.Any {
	packed := &anypb.Any{}
	if err := anypb.MarshalFrom(packed, message, proto.MarshalOptions{Deterministic: true}); err != nil {
		panic(err)
	}
	return packed
}

// Address returns the "address" member for "ip:port".
func Address(address string) string {
	parsed := netip.MustParseAddrPort(address)
	return fmt.Sprintf(`"address": {"socket_address": {"address": %q, "port_value": %d}}`, parsed.Addr(), parsed.Port())
}

func named(name string) string { return fmt.Sprintf(`"name": %q`, name) }

// Listener returns a listener at address whose routes are named routes. Filters come before the router.
func Listener(name, address, routes string, filters ...string) *listenerv3.Listener {
	return Object(&listenerv3.Listener{}, named(name), Address(address), fmt.Sprintf(
		`"api_listener": {"api_listener": {%s, "rds": {"config_source": {"ads": {}}, "route_config_name": %q}, "http_filters": [%s]}}`,
		Manager, routes, strings.Join(append(filters, Router), ",")))
}

// Routes returns a route configuration with one virtual host, for every authority.
func Routes(name string, routes ...string) *routev3.RouteConfiguration {
	return Object(&routev3.RouteConfiguration{}, named(name),
		fmt.Sprintf(`"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [%s]}]`, strings.Join(routes, ",")))
}

// To returns a route that sends everything to a cluster, with more members for its action.
func To(cluster string, members ...string) string {
	action := append([]string{fmt.Sprintf(`"cluster": %q`, cluster)}, members...)
	return `{"match": {"prefix": "/"}, "route": {` + strings.Join(action, ",") + `}}`
}

// Cluster returns an EDS cluster whose assignment has the same name.
func Cluster(name string, members ...string) *clusterv3.Cluster {
	return Object(&clusterv3.Cluster{}, append(members, named(name), `"type": "EDS", "eds_cluster_config": {"eds_config": {"ads": {}}}`)...)
}

// Endpoint returns an LbEndpoint as JSON, with more members.
func Endpoint(address string, members ...string) string {
	return "{" + strings.Join(append(members, `"endpoint": {`+Address(address)+`}`), ",") + "}"
}

// Meshed returns the member that marks an endpoint as the meshed pod with this UID and identity.
func Meshed(uid, identity string) string {
	return `"metadata": ` + metadataJSON(xdswire.Endpoint{UID: uid, Identity: identity}.Metadata())
}

func metadataJSON(metadata *corev3.Metadata) string { return protojson.Format(metadata) }

// Locality returns a LocalityLbEndpoints as JSON. members may be empty.
func Locality(zone, members string, endpoints ...string) string {
	if members != "" {
		members += ","
	}
	return fmt.Sprintf(`{"locality": {"zone": %q}, %s "lb_endpoints": [%s]}`, zone, members, strings.Join(endpoints, ","))
}

// Localities returns an assignment of the given localities.
func Localities(name string, localities ...string) *endpointv3.ClusterLoadAssignment {
	return Object(&endpointv3.ClusterLoadAssignment{}, fmt.Sprintf(`"cluster_name": %q, "endpoints": [%s]`, name, strings.Join(localities, ",")))
}

// Assignment returns an assignment of plain endpoints.
func Assignment(name string, addresses ...string) *endpointv3.ClusterLoadAssignment {
	var endpoints []string
	for _, address := range addresses {
		endpoints = append(endpoints, Endpoint(address))
	}
	return Localities(name, Locality("", "", endpoints...))
}

// Service returns the four resources, all called name, that send address to some backends.
func Service(name, address string, backends ...string) []proto.Message {
	return []proto.Message{Listener(name, address, name), Routes(name, To(name)), Cluster(name), Assignment(name, backends...)}
}

// UpstreamTLS returns a cluster's "transport_socket" member, from the members of its common_tls_context.
func UpstreamTLS(sni, common string) string {
	return fmt.Sprintf(`"transport_socket": {"name": "tls", "typed_config": {"@type": "%stransport_sockets.tls.v3.UpstreamTlsContext",
		"sni": %q, "common_tls_context": {%s}}}`, Extensions, sni, common)
}
