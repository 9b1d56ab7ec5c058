package resource_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"sigs.k8s.io/yaml"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	. "github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
	"github.com/outrigger-mesh/outrigger/internal/controller/resource"
)

const (
	toCanary    = "backendRefs: [{name: canary, port: 80}]"
	canaryShare = "weighted_clusters: {clusters: [{name: service/default/canary/80, weight: 1}]}"
	invalid     = "invalid/HTTPRoute/default/web"
	tooOld      = "sidecar-too-old/HTTPRoute/default/web"
)

func routesFor(t *testing.T, m *model.Model, name string, client resource.Client) []*routev3.Route {
	t.Helper()
	wanted := resource.Name{Type: resource.Route, Name: name, Audience: resource.Audience{Namespace: "default", Client: client}}
	configuration := build(m, wanted, nil, time.Now()).(*routev3.RouteConfiguration)
	if err := configuration.ValidateAll(); err != nil {
		t.Error(err)
	}
	return configuration.GetVirtualHosts()[0].GetRoutes()
}

// expectRoutes compares all but names and metadata. Each that is wanted is the inside of a YAML mapping.
func expectRoutes(t *testing.T, got []*routev3.Route, want ...string) {
	t.Helper()
	var host routev3.VirtualHost
	text, err := yaml.YAMLToJSON([]byte("routes: [{" + strings.Join(want, "}, {") + "}]"))
	if err == nil {
		err = protojson.Unmarshal(text, &host)
	}
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(host.Routes, got, protocmp.Transform(), protocmp.IgnoreFields(&routev3.Route{}, "name", "metadata")); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestRulesBecomeStandardRoutes(t *testing.T) {
	const all = "match: {prefix: /}, "
	for name, c := range map[string]struct {
		rule string
		want []string
	}{
		"conditions": {
			"matches: [{path: {type: Exact, value: /a}, method: PUT, headers: [{name: X-A, type: RegularExpression, value: b+}], queryParams: [{name: Q, value: c}]}], " + toCanary,
			[]string{`match: {path: /a, headers: [{name: ":method", string_match: {exact: PUT}}, {name: x-a, string_match: {safe_regex: {regex: b+}}}],
				query_parameters: [{name: Q, string_match: {exact: c}}]}, route: {` + canaryShare + "}"},
		},
		"a split with a backend that is missing": {
			"backendRefs: [{name: web, port: 80, weight: 70}, {name: gone, port: 80, weight: 30}, {name: canary, port: 80, weight: 0}]",
			[]string{all + "route: {weighted_clusters: {clusters: [{name: " + webName + ", weight: 70}, {name: " + invalid + ", weight: 30}]}}"},
		},
		"no weight":             {"backendRefs: [{name: web, port: 80, weight: 0}]", []string{all + "route: {cluster: " + invalid + "}"}},
		"no backend":            {"", []string{all + "route: {cluster: " + invalid + "}"}},
		"an unsupported filter": {toCanary + ", filters: [{type: CORS, cors: {}}]", []string{all + "route: {cluster: " + invalid + "}"}},
		"header changes": {
			`filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: A, value: 5%}], remove: [B]}}],
				backendRefs: [{name: web, port: 80, filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {add: [{name: c, value: d}]}}]}]`,
			[]string{all + `request_headers_to_remove: [b],
				request_headers_to_add: [{header: {key: a, value: 5%%}, append_action: OVERWRITE_IF_EXISTS_OR_ADD, keep_empty_value: true}],
				route: {weighted_clusters: {clusters: [{name: ` + webName + `, weight: 1, response_headers_to_add: [{header: {key: c, value: d}, keep_empty_value: true}]}]}}`},
		},
		"a prefix is stripped": {
			"matches: [{path: {value: /a/}}], filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: ''}}}], " + toCanary,
			[]string{"match: {path: /a}, route: {prefix_rewrite: /, " + canaryShare + "}", "match: {prefix: /a/}, route: {prefix_rewrite: /, " + canaryShare + "}"},
		},
		"a prefix is added": {
			"filters: [{type: URLRewrite, urlRewrite: {hostname: h, path: {type: ReplacePrefixMatch, replacePrefixMatch: /b}}}], " + toCanary,
			[]string{all + "route: {host_rewrite_literal: h, prefix_rewrite: /b/, " + canaryShare + "}"},
		},
		"a path is replaced": {
			"filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: /b}}}], " + toCanary,
			[]string{all + "route: {regex_rewrite: {pattern: {regex: ^.*$}, substitution: /b}, " + canaryShare + "}"},
		},
		"a redirect keeps the port": {
			"matches: [{path: {value: /a}}], filters: [{type: RequestRedirect, requestRedirect: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /b/}}}]",
			[]string{
				"match: {path: /a}, redirect: {prefix_rewrite: /b, port_redirect: 80, response_code: FOUND}",
				"match: {prefix: /a/}, redirect: {prefix_rewrite: /b/, port_redirect: 80, response_code: FOUND}",
			},
		},
		"a scheme brings its port": {
			"filters: [{type: RequestRedirect, requestRedirect: {scheme: https, hostname: h, statusCode: 308}}]",
			[]string{all + "redirect: {scheme_redirect: https, host_redirect: h, port_redirect: 443, response_code: PERMANENT_REDIRECT}"},
		},
		"mirrors": {
			`filters: [{type: RequestMirror, requestMirror: {backendRef: {name: web, port: 80}, fraction: {numerator: 1, denominator: 8}}},
				{type: RequestMirror, requestMirror: {backendRef: {name: web, port: 80}, percent: 0}},
				{type: RequestMirror, requestMirror: {backendRef: {name: gone, port: 80}}}], ` + toCanary,
			[]string{all + "route: {request_mirror_policies: [{cluster: " + webName + `, disable_shadow_host_suffix_append: true,
				runtime_fraction: {default_value: {numerator: 125000, denominator: MILLION}}}], ` + canaryShare + "}"},
		},
		"timeouts and retries": {
			"timeouts: {request: 1m, backendRequest: 500ms}, retry: {codes: [503], attempts: 3, backoff: 10ms}, " + toCanary,
			[]string{all + `route: {timeout: 60s, max_stream_duration: {max_stream_duration: 60s}, retry_policy: {retry_on: "reset,retriable-status-codes",
				retriable_status_codes: [503], num_retries: 3, per_try_timeout: 0.5s, retry_back_off: {base_interval: 0.01s}}, ` + canaryShare + "}"},
		},
		"both turned off": {
			"timeouts: {request: 0s}, retry: {attempts: 0}, " + toCanary,
			[]string{all + "route: {timeout: 0s, max_stream_duration: {max_stream_duration: 0s}, " + canaryShare + "}"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			expectRoutes(t, routesFor(t, Cluster(t, Web, Canary, Route(c.rule)), webName, resource.StockClient), c.want...)
		})
	}
}

func TestASidecarCarriesWhatIsNotHTTPToTheServiceItself(t *testing.T) {
	const isRequest = `match: {prefix: /, headers: [{name: ":method", present_match: true}]}, `
	routes := routesFor(t, Cluster(t, Web, Canary, Route("name: all, "+toCanary)), webName, resource.Sidecar)
	expectRoutes(t, routes, isRequest+"route: {"+canaryShare+"}", isRequest+"non_forwarding_action: {}", `match: {prefix: ""}, route: {cluster: `+webName+"}")
	if got, _ := xdswire.DecodeRoute(routes[0].GetMetadata()); got != (xdswire.Route{Kind: "HTTPRoute", Name: "default/web", Rule: "all"}) {
		t.Errorf("the rule is named %+v", got)
	}
}

func TestAnOldSidecarFailsOnlyWhatItWouldSendAstray(t *testing.T) {
	on := func(path string) string { return "matches: [{path: {type: Exact, value: " + path + "}}], " }
	const rewrite = "filters: [{type: URLRewrite, urlRewrite: {hostname: h}}]"
	m := Cluster(t, Web, Canary, Route(
		on("/a")+rewrite+", "+toCanary,
		on("/b")+"filters: [{type: RequestRedirect, requestRedirect: {}}]",
		on("/c")+"backendRefs: [{name: web, port: 80}, {name: canary, port: 80, "+rewrite+"}]",
		on("/d")+toCanary))
	expectRoutes(t, routesFor(t, m, webName, resource.OldSidecar)[:4],
		"match: {path: /a}, route: {cluster: "+tooOld+"}",
		"match: {path: /b}, route: {cluster: "+tooOld+"}",
		"match: {path: /c}, route: {weighted_clusters: {clusters: [{name: "+webName+", weight: 1}, {name: "+tooOld+", weight: 1}]}}",
		"match: {path: /d}, route: {"+canaryShare+"}")
}

func TestAGRPCMethodMatchTakesOnlyItsCalls(t *testing.T) {
	for method, taken := range map[string]string{
		"service: .shop.Cart, method: Add": "/shop.Cart/Add",
		"service: shop.Cart":               "/shop.Cart/Add /shop.Cart/AddAll",
		"method: Add":                      "/shop.Cart/Add /shop.Carts/Add",
		`type: RegularExpression, service: '^shop\.Cart$', method: 'Get|AddAll'`: "/shop.Cart/AddAll",
	} {
		m := Cluster(t, Web, Canary, Edit(Route("matches: [{method: {"+method+"}}], "+toCanary), "HTTPRoute", "GRPCRoute"))
		var got []string
		for _, path := range []string{"/shop.Cart/Add", "/shop.Cart/AddAll", "/shop.Carts/Add"} {
			for _, route := range routesFor(t, m, webName, resource.StockClient) {
				match := route.GetMatch()
				pattern, _ := mesh.CompilePattern(match.GetSafeRegex().GetRegex())
				if match.GetPath() == path || match.GetPrefix() != "" && strings.HasPrefix(path, match.GetPrefix()) || pattern.MatchString(path) {
					got = append(got, path)
				}
			}
		}
		if strings.Join(got, " ") != taken {
			t.Errorf("%s takes %v", method, got)
		}
	}
}

func TestABackendIsCalledInTheCallersFamilyIfItHasThat(t *testing.T) {
	m := Cluster(t, Edit(Web, "clusterIP: 10.96.0.1", "clusterIPs: [10.96.0.1, 'fd00::1']"), Canary, Route("backendRefs: [{name: web, port: 80}, {name: canary, port: 80}]"))
	expectRoutes(t, routesFor(t, m, webName+"/ipv6", resource.StockClient),
		"match: {prefix: /}, route: {weighted_clusters: {clusters: [{name: "+webName+"/ipv6, weight: 1}, {name: service/default/canary/80, weight: 1}]}}")
}

func TestAClusterSaysWhoseItIsOrThatItIsInvalid(t *testing.T) {
	m := Cluster(t, Edit(Web, "name: web", "name: web, annotations: {outrigger.dev/timeout: 2s}"))
	metadata := func(name string) xdswire.Cluster {
		decoded, _, _ := xdswire.DecodeCluster(build(m, resource.Name{Type: resource.Cluster, Name: name}, nil, time.Now()).(*clusterv3.Cluster).GetMetadata())
		return decoded
	}
	if got := metadata(webName); got.Service != "default/web:80" || got.Annotations["outrigger.dev/timeout"] != "2s" || got.Invalid != "" {
		t.Errorf("%+v", got)
	}
	if got := metadata(invalid).Invalid; !strings.Contains(got, "HTTPRoute default/web") {
		t.Errorf("invalid: %q", got)
	}
	assignment := build(m, resource.Name{Type: resource.Assignment, Name: invalid}, &resource.Guard{}, time.Now())
	if !xdswire.IsConfirmedEmpty(assignment.(*endpointv3.ClusterLoadAssignment)) {
		t.Errorf("its assignment is %v", assignment)
	}
}

func TestAPortsRoutesStayWithinTheirBudgetOfBytes(t *testing.T) {
	filter := "filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: '" + strings.Repeat("%", 200) + "'}]}}]"
	for name, action := range map[string]string{
		"plain":    toCanary,
		"filtered": filter + ", backendRefs: [" + strings.Repeat("{name: canary, port: 80, "+filter+"}, ", 4) + "]",
	} {
		rule := "matches: [" + strings.Repeat("{path: {value: /a}, method: GET}, ", 64) + "], timeouts: {request: 1s}, " + action
		m := Cluster(t, Web, Canary, Route(slices.Repeat([]string{rule}, 100)...))
		size := proto.Size(&routev3.VirtualHost{Routes: routesFor(t, m, webName, resource.Sidecar)})
		if size > 2<<20 || size < 1<<19 {
			t.Errorf("%s: the routes take %d bytes", name, size)
		}
	}
}
