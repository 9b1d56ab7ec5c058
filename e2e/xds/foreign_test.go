package xds

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
)

func when(match, action string) string {
	return `{"match": {` + match + `}, "route": {` + action + `}}`
}

// under returns a route that sends the paths under /name to the cluster of that name.
func under(name string, members ...string) string {
	return when(`"prefix": "/`+name+`"`, strings.Join(append(members, `"cluster": "`+name+`"`), ","))
}

func single(pod *harness.Pod) []proto.Message {
	return []proto.Message{xdstest.Cluster(pod.Name), xdstest.Assignment(pod.Name, pod.Addr(8080))}
}

func TestRoutesFromASnapshotServer(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		f := newForeign(t)
		routes := xdstest.Object(&routev3.RouteConfiguration{}, `"name": "shop", "virtual_hosts": [
			{"domains": ["*.partner.test"], "routes": [`+xdstest.To("c")+`]},
			{"domains": ["`+shop+`"], "routes": [`+strings.Join([]string{
			when(`"path": "/exact"`, `"cluster": "b"`),
			when(`"safe_regex": {"regex": "/item/[0-9]+"}`, `"cluster": "c"`),
			when(`"prefix": "/", "headers": [{"name": "x-track", "string_match": {"prefix": "beta"}}]`, `"cluster": "b"`),
			when(`"prefix": "/", "query_parameters": [{"name": "v", "string_match": {"exact": "3"}}]`, `"cluster": "c"`),
			when(`"prefix": "/split"`, `"weighted_clusters": {"clusters": [{"name": "a", "weight": 1}, {"name": "b", "weight": 4}]}`),
			when(`"prefix": "/hurried"`, `"cluster": "a", "timeout": "0.05s"`),
			`{"match": {"path": "/seen"}, "route": {"cluster": "a"}, "request_headers_to_remove": ["x-secret"],
			  "request_headers_to_add": [{"header": {"key": "x-tenant", "value": "blue"}, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD"}],
			  "response_headers_to_add": [{"header": {"key": "x-served", "value": "yes"}}]}`,
			`{"match": {"prefix": "/closed"}, "direct_response": {"status": 403}}`,
			`{"match": {"prefix": "/unrouted"}, "non_forwarding_action": {}}`,
			`{"match": {"prefix": "/moved/"}, "redirect": {"host_redirect": "` + f.b.Addr(8080) + `", "prefix_rewrite": "/"}}`,
			when(`"prefix": "/old/"`, `"cluster": "a", "prefix_rewrite": "/", "host_rewrite_literal": "new.test"`),
			when(`"prefix": "/copied"`, `"cluster": "a", "request_mirror_policies": [{"cluster": "c"}]`),
			xdstest.To("a"),
		}, ",")+`]}]`)
		static := xdstest.Object(&clusterv3.Cluster{}, `"name": "c", "load_assignment": `+protojson.Format(xdstest.Assignment("c", f.c.Addr(8080))))
		f.start(xdstest.Bootstrap(f.server.Address, features),
			slices.Concat(single(f.a), single(f.b), []proto.Message{static, routes, xdstest.Listener("shop", shop, "shop")})...)

		f.wantOnly("a", "/")
		f.wantOnly("b", "/exact?any")
		f.wantOnly("a", "/exact/not")
		f.wantOnly("c", "/item/42")
		f.wantOnly("a", "/item/42x")
		f.wantOnly("b", "/", "X-Track", "beta-2")
		f.wantOnly("c", "/?v=3")
		f.wantOnly("c", "/exact", "Host", "eu.partner.test")
		f.wantOnly("b", "/exact", "Host", "unknown.test")
		f.wantOnly("403 ", "/closed")
		f.wantOnly("404 no-route", "/unrouted")
		f.wantOnly("b", "/moved/x")
		if reply := f.caller.Get("http://" + shop + "/old/seen?q"); !strings.Contains(reply.Body, `"Host":"new.test","URI":"/seen?q"`) {
			t.Errorf("a rewritten request was seen as %s", reply.Body)
		}
		before := f.c.App.Requests()
		f.wantOnly("a", "/copied")
		harness.Eventually(t, func() error {
			if copies := f.c.App.Requests() - before; copies != 20 {
				return fmt.Errorf("the mirror got %d of 20 requests", copies)
			}
			return nil
		})
		f.wantShare("a", 0.2, "/split")
		if got := f.outcomes(1, "/hurried?delay=1m"); got["504 timeout"] != 1 {
			t.Errorf("a slow call gave %v", got)
		}
		if got := harness.Count(t, 5, f.caller.HTTP2Caller("http://"+shop+"/exact")); got["b"] != 5 {
			t.Errorf("HTTP/2 calls went to %v", got)
		}
		if reply := f.caller.Get(f.b.URL(8080, "/")); reply.Header.Get(testapp.NameHeader) != "b" {
			t.Errorf("an address with no listener gave %+v", reply)
		}

		reply, err := f.request(harness.Context(t), "/seen", "X-Secret", "1", "X-Tenant", "forged")
		harness.Must(t, err)
		var seen testapp.Seen
		harness.Must(t, json.Unmarshal([]byte(reply.Body), &seen))
		if seen.Header.Get("X-Secret") != "" || !slices.Equal(seen.Header["X-Tenant"], []string{"blue"}) || reply.Header.Get("X-Served") != "yes" {
			t.Errorf("the backend saw %v and the caller %v", seen.Header, reply.Header)
		}
		if got := f.server.Seen(); len(got.NACKs) != 0 || (got.DeltaStreams != 0) != (features != "") {
			t.Errorf("the server saw %+v", got)
		}
	})
}

func TestBalancingFromASnapshotServer(t *testing.T) {
	t.Parallel()
	f := newForeign(t)
	a, b, c := xdstest.Endpoint(f.a.Addr(8080)), xdstest.Endpoint(f.b.Addr(8080)), xdstest.Endpoint(f.c.Addr(8080))
	aWith := func(member string) string { return xdstest.Endpoint(f.a.Addr(8080), member) }
	failing := f.a.Addr(8081)
	f.a.ServeHandler(8081, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	shed := xdstest.Assignment("shed", f.a.Addr(8080))
	shed.Policy = xdstest.Object(&endpointv3.ClusterLoadAssignment_Policy{}, `"drop_overloads": [{"category": "load", "drop_percentage": {"numerator": 30}}]`)
	resources := []proto.Message{
		xdstest.Listener("shop", shop, "shop"),
		xdstest.Routes("shop", under("weights"), under("localities"), under("priorities"), under("failover"), under("health"), under("shed"),
			under("outliers"), under("retried", `"retry_policy": {"retry_on": "gateway-error"}`),
			under("hashed", `"hash_policy": [{"header": {"header_name": "x-user"}}]`), when(`"prefix": "/keyless"`, `"cluster": "hashed"`)),
		xdstest.Localities("weights", xdstest.Locality("", "", aWith(`"load_balancing_weight": 3`), b)),
		xdstest.Localities("localities", xdstest.Locality("x", `"load_balancing_weight": 3`, a), xdstest.Locality("y", `"load_balancing_weight": 1`, b, c)),
		xdstest.Localities("priorities", xdstest.Locality("x", "", a), xdstest.Locality("y", `"priority": 1`, b)),
		xdstest.Localities("failover", xdstest.Locality("x", "", aWith(`"health_status": "UNHEALTHY"`)), xdstest.Locality("y", `"priority": 1`, b)),
		xdstest.Localities("health", xdstest.Locality("", "",
			aWith(`"health_status": "DRAINING"`), b, xdstest.Endpoint(f.c.Addr(8080), `"health_status": "DEGRADED"`),
			xdstest.Endpoint(f.b.Addr(8082)), xdstest.Endpoint(f.b.Addr(8083)))),
		shed,
		xdstest.Cluster("outliers", `"outlier_detection": {"consecutive_5xx": 2, "base_ejection_time": "300s"}`),
		xdstest.Assignment("outliers", failing, f.b.Addr(8080), f.c.Addr(8080)),
		xdstest.Assignment("retried", failing, f.b.Addr(8080)),
		xdstest.Cluster("hashed", `"lb_policy": "RING_HASH"`),
		xdstest.Localities("hashed", xdstest.Locality("", "", a, b, c)),
	}
	for _, name := range []string{"weights", "localities", "priorities", "failover", "health", "shed", "retried"} {
		resources = append(resources, xdstest.Cluster(name))
	}
	f.b.ServeWeb(8082)
	f.b.ServeWeb(8083)
	f.start(xdstest.Bootstrap(f.server.Address, ""), resources...)

	f.wantShare("a", 0.75, "/weights")
	f.wantShare("a", 0.75, "/localities")
	f.wantOnly("a", "/priorities")
	f.wantOnly("b", "/failover")
	f.wantOnly("b", "/health")
	f.wantShare("503 dropped", 0.3, "/shed")
	f.wantOnly("b", "/retried")
	if got := f.outcomes(60, "/outliers"); got["502 "] != 2 {
		t.Errorf("the failing backend was not ejected after two failures: %v", got)
	}
	homes := map[string]bool{}
	for user := range 40 {
		got := f.outcomes(3, "/hashed", "X-User", fmt.Sprint("user-", user))
		for backend := range got {
			homes[backend] = true
		}
		if len(got) != 1 {
			t.Errorf("one user went to %v", got)
		}
	}
	if keyless := f.outcomes(90, "/keyless"); len(homes) != 3 || len(keyless) != 3 {
		t.Errorf("users went to %v, and calls with no key to %v", homes, keyless)
	}
}

func TestResourcesShapedLikeIstiodsRoute(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		f := newForeign(t)
		f.a.ServeTCP(9000, nil)
		f.start(xdstest.Bootstrap(f.server.Address, features), append(
			xdstest.Istiod(shop, []string{f.a.Addr(8080)}, []string{f.b.Addr(8080)}, f.c.Addr(8080)),
			xdstest.Service("mail", "10.96.200.2:25", f.a.Addr(9000))...)...)

		if got := f.wantShare("b", 0.25, "/"); got["a"]+got["b"] != 600 {
			t.Errorf("calls went to %v", got)
		}
		f.wantOnly("b", "/", "X-Track", "beta")
		f.wantOnly("b", "/", "X-Track", "beta", "Host", "cart.shop")
		if got := f.outcomes(1, "/?delay=1m"); got["504 timeout"] != 1 {
			t.Errorf("a slow call gave %v", got)
		}
		// Such a server sends the same kind of listener for a port that is not HTTP.
		greeting := make([]byte, 2)
		if _, err := f.caller.Dial("10.96.200.2:25").Read(greeting); err != nil || string(greeting) != "a\n" {
			t.Errorf("the greeting is %q, %v", greeting, err)
		}
	})
}

func TestRoutesMoveBetweenClustersUnderLoadWithNothingLost(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		f := newForeign(t)
		f.start(xdstest.Bootstrap(f.server.Address, features), xdstest.Service("first", shop, f.a.Addr(8080))...)
		load := harness.StartLoad(t, 2, f.caller.HTTP1Caller("http://"+shop), f.caller.HTTP2Caller("http://"+shop))
		for round, backend := range []*harness.Pod{f.b, f.c, f.a, f.b} {
			f.server.Set(xdstest.Service(fmt.Sprint("release-", round), shop, backend.Addr(8080))...)
			f.caller.AwaitBackends(shop, backend)
			load.Await(50)
		}
		load.StopClean()
		if answers := load.Answers(); len(answers) != 3 {
			t.Errorf("answers: %v", answers)
		}
	})
}

func TestUpstreamTLSWithCertificateProviders(t *testing.T) {
	t.Parallel()
	f := newForeign(t)
	root := pkitest.NewRoot(t)
	root.Leaf("spiffe://test/caller").WriteFolder(f.lab.Dir, root)
	secure := &tls.Config{
		Certificates: []tls.Certificate{root.Leaf("spiffe://test/shop").TLS()}, ClientAuth: tls.RequireAnyClientCert, NextProtos: []string{"h2", "http/1.1"},
	}
	server := &http.Server{TLSConfig: secure, ReadHeaderTimeout: harness.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(testapp.NameHeader, fmt.Sprint(r.Proto, " ", r.TLS.ServerName, " ", r.TLS.PeerCertificates[0].URIs[0]))
	})}
	listener := f.a.Listen(":8443")
	go func() { _ = server.ServeTLS(listener, "", "") }()
	defer server.Close()

	expecting := func(name, identity string) []proto.Message {
		return []proto.Message{xdstest.Assignment(name, f.a.Addr(8443)), xdstest.Cluster(name, xdstest.UpstreamTLS("shop.test", fmt.Sprintf(
			`"tls_certificate_provider_instance": {"instance_name": "mine"}, "validation_context": {
			 "ca_certificate_provider_instance": {"instance_name": "mine"}, "match_subject_alt_names": [{"exact": %q}]}`, identity)))}
	}
	f.start(fmt.Sprintf(`{"xds_servers": [%s], "certificate_providers": {"mine": {"plugin_name": "file_watcher", "config": {
		"certificate_file": "%[2]s/tls.crt", "private_key_file": "%[2]s/tls.key", "ca_certificate_file": "%[2]s/ca.crt"}}}}`,
		xdstest.PlaintextServer(f.server.Address, ""), f.lab.Dir),
		slices.Concat(expecting("right", "spiffe://test/shop"), expecting("wrong", "spiffe://test/bank"),
			[]proto.Message{xdstest.Listener("shop", shop, "shop"), xdstest.Routes("shop", under("right"), under("wrong"))})...)

	f.wantOnly("HTTP/1.1 shop.test spiffe://test/caller", "/right")
	if got := f.outcomes(1, "/wrong"); got["502 handshake-failed"] != 1 {
		t.Errorf("a backend with another identity gave %v", got)
	}
	f.client = f.caller.HTTP2()
	f.wantOnly("HTTP/2.0 shop.test spiffe://test/caller", "/right")
}

func TestLoadReportsAndClientStatus(t *testing.T) {
	t.Parallel()
	f := newForeign(t)
	resources := xdstest.Service("shop", shop, f.a.Addr(8080))
	resources[2] = xdstest.Cluster("shop", `"lrs_server": {"self": {}}`)
	f.start(xdstest.Bootstrap(f.server.Address, ""), resources...)
	f.outcomes(30, "/")
	f.outcomes(2, "/?status=500")
	harness.Eventually(t, func() error {
		var successes, failures uint64
		for _, stats := range f.server.Seen().Load {
			for _, locality := range stats.GetUpstreamLocalityStats() {
				successes += locality.GetTotalSuccessfulRequests()
				failures += locality.GetTotalErrorRequests()
			}
		}
		if successes != 30 || failures != 2 {
			return fmt.Errorf("%d successes and %d failures are reported", successes, failures)
		}
		return nil
	})

	response, err := statusv3.NewClientStatusDiscoveryServiceClient(f.caller.GRPC("127.0.0.1:15000")).
		FetchClientStatus(harness.Context(t), &statusv3.ClientStatusRequest{})
	harness.Must(t, err)
	if configs := response.GetConfig()[0].GetGenericXdsConfigs(); len(configs) != 4 || strings.Count(f.caller.Admin("/xds"), `"ACKED"`) != 4 {
		t.Errorf("gRPC gives %v and JSON %s", configs, f.caller.Admin("/xds"))
	}
}
