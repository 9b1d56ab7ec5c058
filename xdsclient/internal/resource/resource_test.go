package resource

import (
	"fmt"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	managerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
)

const (
	web      = "10.96.0.1:80"
	one, two = "10.1.0.1:80", "10.1.0.2:80"
	abort    = `{"@type": "` + xdstest.Extensions + `filters.http.fault.v3.HTTPFault", "abort": {"http_status": 403}}`
)

func decodeWith(d *Decoder, in proto.Message) Decoded {
	raw := xdstest.Pack(in)
	t, _ := TypeOf(raw.GetTypeUrl())
	return d.Decode(t, raw)
}

func decode[R Resource](t *testing.T, in proto.Message) R {
	t.Helper()
	decoded := decodeWith(&Decoder{Random: func() float64 { return 0.5 }}, in)
	if decoded.Err != nil {
		t.Fatal(decoded.Err)
	}
	return decoded.Value.(R)
}

func withManager(members string) *listenerv3.Listener {
	return xdstest.Object(&listenerv3.Listener{}, `"name": "x", "api_listener": {"api_listener": {`+xdstest.Manager+`,`+members+`}}`)
}

func withChain(members string) *listenerv3.Listener {
	return xdstest.Object(&listenerv3.Listener{}, `"name": "x", "filter_chains": [{`+members+`
		"filters": [{"typed_config": {`+xdstest.Manager+`, "rds": {"route_config_name": "r"}}}]}]`)
}

func withHost(members string) *routev3.RouteConfiguration {
	return xdstest.Object(&routev3.RouteConfiguration{}, `"name": "x", "virtual_hosts": [{`+members+`}]`)
}

func withAction(members string) *routev3.RouteConfiguration {
	return xdstest.Routes("x", xdstest.To("c", members))
}

func withMatch(members string) *routev3.RouteConfiguration {
	return xdstest.Routes("x", `{"match": {`+members+`}, "route": {"cluster": "c"}}`)
}

func withSplit(clusters string) *routev3.RouteConfiguration {
	return xdstest.Routes("x", `{"match": {"prefix": ""}, "route": {"weighted_clusters": {"clusters": [`+clusters+`]}}}`)
}

func adding(name, value string) *routev3.RouteConfiguration {
	return withHost(fmt.Sprintf(`"domains": ["*"], "request_headers_to_add": [{"header": {"key": %q, "value": %q}}]`, name, value))
}

func withEndpoint(endpoint string) *endpointv3.ClusterLoadAssignment {
	return xdstest.Localities("x", xdstest.Locality("", "", endpoint))
}

// refusals holds invalid resources, by a part of the reason that each must be given.
func refusals() map[string]proto.Message {
	const socket = `{"endpoint": {"address": {"socket_address": {"address": %q, "port_value": %d}}}}`
	return map[string]proto.Message{
		"has no name":                     xdstest.Cluster(""),
		"want an api_listener":            &listenerv3.Listener{Name: "x"},
		"filter chain: transport_socket":  withChain(`"transport_socket": {},`),
		`HTTP filter "rbac"`:              xdstest.Listener("x", web, "r", `{"name": "rbac"}`),
		`HTTP filter "fault" (envoy.exte`: xdstest.Listener("x", web, "r", `{"name": "fault", "typed_config": `+abort+`}`),
		"scoped_routes":                   withManager(`"scoped_routes": {}`),
		"rds.route_config_name must be":   xdstest.Listener("x", web, "*"),
		"config_source must be ads or":    withManager(`"rds": {"route_config_name": "r", "config_source": {"api_config_source": {}}}`),

		"vhds":                        xdstest.Object(&routev3.RouteConfiguration{}, `"name": "x", "vhds": {}`),
		"domains is empty":            withHost(""),
		"may have one * only":         withHost(`"domains": ["a*b"]`),
		"require_tls":                 withHost(`"domains": ["*"], "require_tls": "ALL"`),
		`typed_per_filter_config "f"`: withHost(`"domains": ["*"], "typed_per_filter_config": {"f": ` + abort + `}`),
		"want prefix, path":           withMatch(""),
		"dynamic_metadata":            withMatch(`"prefix": "", "dynamic_metadata": [{}]`),
		"unexpected )":                withMatch(`"safe_regex": {"regex": "a)|(b"}`),
		"4096 instructions":           withMatch(`"safe_regex": {"regex": "(abcdef){1000}"}`),
		`header "h": want exact`:      withMatch(`"prefix": "", "headers": [{"name": "h", "string_match": {}}]`),
		"path_rewrite_policy":         withAction(`"path_rewrite_policy": {}`),
		"host_rewrite_header":         withAction(`"host_rewrite_header": "h"`),
		"auto_host_rewrite":           withAction(`"auto_host_rewrite": true`),
		"metadata_match":              withAction(`"metadata_match": {}`),
		"a timeout is negative":       withAction(`"timeout": "-1s"`),
		"retriable_request_headers":   withAction(`"retry_policy": {"retry_on": "5xx", "retriable_request_headers": [{"name": ":method"}]}`),
		"from 400 to 599":             withAction(`"retry_policy": {"retry_on": "retriable-status-codes", "retriable_status_codes": [200]}`),
		"hash_policy: regex_rewrite":  withAction(`"hash_policy": [{"header": {"header_name": "h", "regex_rewrite": {}}}]`),
		"add up to 0":                 withSplit(`{"name": "a"}`),
		"add up to 4294967296":        withSplit(`{"name": "a", "weight": 4294967295}, {"name": "b", "weight": 1}`),
		`"content-length" is not`:     adding("Content-Length", "1"),
		`"outrigger-client-id" is no`: adding("outrigger-client-id", "x"),
		`":path" is not`:              adding(":path", "/"),
		"control character":           adding("x-a", "1\r\nx-b: 2"),
		"substitutions":               adding("x-a", "%HOSTNAME%"),

		"ORIGINAL_DST":               xdstest.Object(&clusterv3.Cluster{}, `"name": "x", "type": "ORIGINAL_DST"`),
		"load_assignment is missing": &clusterv3.Cluster{Name: "x"},
		"cluster_type":               xdstest.Object(&clusterv3.Cluster{}, `"name": "x", "cluster_type": {"name": "aggregate"}`),
		"transport_socket_matches":   xdstest.Cluster("x", `"transport_socket_matches": [{}]`),
		"lrs_server must be":         xdstest.Cluster("x", `"lrs_server": {"api_config_source": {}}`),
		"hash_function":              xdstest.Cluster("x", `"lb_policy": "RING_HASH", "ring_hash_lb_config": {"hash_function": "MURMUR_HASH_2"}`),
		"no supported policy":        xdstest.Cluster("x", `"load_balancing_policy": {"policies": [{}]}`),
		"max_requests is 0":          xdstest.Cluster("x", `"circuit_breakers": {"thresholds": [{"max_requests": 0}]}`),
		"panic-threshold":            xdstest.Cluster("x", `"common_lb_config": {"healthy_panic_threshold": {"value": 101}}`),
		"to verify the backend by":   xdstest.Cluster("x", xdstest.UpstreamTLS("", "")),
		`provider named "absent"`:    xdstest.Cluster("x", xdstest.UpstreamTLS("", `"tls_certificate_provider_instance": {"instance_name": "absent"}`)),
		"sds_secret_config":          xdstest.Cluster("x", xdstest.UpstreamTLS("", `"validation_context_sds_secret_config": {}`)),
		"crl":                        xdstest.Cluster("x", xdstest.UpstreamTLS("", `"validation_context": {"system_root_certs": {}, "crl": {}}`)),

		`"db.test" is not the IP`: withEndpoint(fmt.Sprintf(socket, "db.test", 80)),
		`"0.0.0.0" is not the IP`: withEndpoint(fmt.Sprintf(socket, "0.0.0.0", 80)),
		"port_value 65536":        withEndpoint(fmt.Sprintf(socket, "10.1.0.1", 65536)),
		"weight of 0":             withEndpoint(xdstest.Endpoint(one, `"load_balancing_weight": 0`)),
		"leds_cluster":            xdstest.Localities("x", `{"leds_cluster_locality_config": {}}`),
	}
}

func TestWhatIsUnsafeToIgnoreIsRefusedWithItsReason(t *testing.T) {
	for want, in := range refusals() {
		if decoded := decodeWith(&Decoder{}, in); decoded.Value != nil || decoded.Err == nil || !strings.Contains(decoded.Err.Error(), want) {
			t.Errorf("got %v, want %q", decoded.Err, want)
		}
	}
}

func TestUnknownExtensionsThatAreNotNeededAreAccepted(t *testing.T) {
	unknown := &anypb.Any{TypeUrl: "type.googleapis.com/vendor.Unknown", Value: []byte{0xff}}
	listener := xdstest.Listener("x", web, "r", xdstest.IdleFault, `{"name": "envoy.filters.http.router"}`)
	var manager managerv3.HttpConnectionManager
	if err := listener.GetApiListener().GetApiListener().UnmarshalTo(&manager); err != nil {
		t.Fatal(err)
	}
	manager.HttpFilters = append(manager.HttpFilters,
		&managerv3.HttpFilter{IsOptional: true, ConfigType: &managerv3.HttpFilter_TypedConfig{TypedConfig: unknown}})
	manager.RequestIdExtension = &managerv3.RequestIDExtension{TypedConfig: unknown}
	listener.ApiListener.ApiListener = xdstest.Pack(&manager)
	for _, in := range []*listenerv3.Listener{listener, withChain("")} {
		if got := decode[*Listener](t, in); got.RoutesName != "r" || got.Kind != mesh.Service {
			t.Errorf("got %+v", got)
		}
	}

	routes := xdstest.Routes("x", xdstest.To("c"))
	routes.TypedPerFilterConfig = map[string]*anypb.Any{"f": xdstest.Pack(&routev3.FilterConfig{Config: unknown, IsOptional: true})}
	routes.VirtualHosts[0].RetryPolicyTypedConfig = unknown
	decode[*Routes](t, routes)

	cluster := xdstest.Cluster("x")
	cluster.TypedExtensionProtocolOptions = map[string]*anypb.Any{"o": unknown}
	decode[*Cluster](t, cluster)
}

// FuzzDecode checks that no bytes crash the decoder, and that what it accepts keeps the data path's promises.
func FuzzDecode(f *testing.F) {
	seeds := xdstest.Istiod(web, []string{one}, []string{two}, "10.1.0.3:80")
	for _, seed := range refusals() {
		seeds = append(seeds, seed)
	}
	for _, seed := range seeds {
		raw := xdstest.Pack(seed)
		t, _ := TypeOf(raw.GetTypeUrl())
		f.Add(uint8(t), raw.GetValue())
	}
	decoder := &Decoder{Random: func() float64 { return 0.5 }}
	f.Fuzz(func(t *testing.T, number uint8, content []byte) {
		kind := Type(number) % TypeCount
		decoded := decoder.Decode(kind, &anypb.Any{TypeUrl: kind.URL(), Value: content})
		if (decoded.Value == nil) == (decoded.Err == nil) || decoded.Err == nil && decoded.Name == "" {
			t.Fatalf("verdict: %+v", decoded)
		}
		switch value := decoded.Value.(type) {
		case *Listener:
			checkRoutes(t, value.Routes)
		case *Routes:
			checkRoutes(t, value)
		case *Cluster:
			checkAssignment(t, value.Assignment)
			if value.WeighLocalities {
				checkPolicy(t, value.Config.Policy.Annotations())
			}
		case *Assignment:
			checkAssignment(t, value)
		}
	})
}

func checkRoutes(t *testing.T, routes *Routes) {
	if routes == nil {
		return
	}
	(&mesh.Destination{Hosts: routes.Hosts}).Select(&message.Head{Version: message.HTTP2, Target: "/a?b=c", Authority: "cart:80"})
	for _, host := range routes.Hosts {
		for _, route := range host.Routes {
			checkPolicy(t, route.Policy.Annotations())
			for _, target := range route.Targets {
				if target.Weight == 0 || target.Cluster.Name == "" {
					t.Errorf("target: %+v", target)
				}
				for _, change := range append(target.Request, target.Reply...) {
					if change.Name == "" || strings.ContainsAny(change.Name, ": \r\n") || strings.ContainsAny(change.Value, "\r\n\x00") {
						t.Errorf("header change: %+v", change)
					}
				}
			}
		}
	}
}

func checkPolicy(t *testing.T, annotations policy.Annotations) {
	if problems := policy.Validate(policy.OnService, annotations); len(problems) != 0 {
		t.Errorf("%v: %v", annotations, problems)
	}
}

func checkAssignment(t *testing.T, assignment *Assignment) {
	if assignment == nil {
		return
	}
	seen := map[string]bool{}
	for _, endpoint := range assignment.Weighed() {
		if seen[endpoint.ID] || !endpoint.Address.IsValid() || endpoint.Address.Port() == 0 || endpoint.Weight == 0 {
			t.Errorf("endpoint: %+v", endpoint)
		}
		seen[endpoint.ID] = true
	}
}
