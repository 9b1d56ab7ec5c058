package resource

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
	"github.com/outrigger-mesh/outrigger/lb"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/provider"
)

func TestClusterPolicyIsSpeltAsAnnotations(t *testing.T) {
	typed := func(kind, members string) string {
		return `{"policies": [{}, {"typed_extension_config": {"typed_config": {"@type": "type.googleapis.com/` + policyPackage + kind + `", ` + members + `}}}]}`
	}
	const plain, hash = "balancer=round-robin ", "balancer=hash hash-ring=envoy hash-key=header:x-hash-key "
	for members, want := range map[string]string{
		``:                      plain,
		`"lb_policy": "RANDOM"`: "balancer=random",
		`"lb_policy": "LEAST_REQUEST", "least_request_lb_config": {"slow_start_config": {"slow_start_window": "9s"}}`: "balancer=least-request slow-start=9s",
		`"lb_policy": "RING_HASH"`: hash + "hash-load-factor=off",
		`"lb_policy": "MAGLEV", "common_lb_config": {"consistent_hashing_lb_config": {"hash_balance_factor": 150}}`: hash + "hash-load-factor=1.5",
		`"lb_policy": "CLUSTER_PROVIDED", "load_balancing_policy": ` + typed("wrr_locality.v3.WrrLocality",
			`"endpoint_picking_policy": `+typed("least_request.v3.LeastRequest", `"choice_count": 2`)): "balancer=least-request",
		`"load_balancing_policy": ` + typed("ring_hash.v3.RingHash", `"hash_function": "XX_HASH"`): hash + "hash-load-factor=off",
		`"load_balancing_policy": ` + typed("ring_hash.v3.RingHash", `"hash_balance_factor": 150`): hash + "hash-load-factor=1.5",

		`"common_lb_config": {"healthy_panic_threshold": {}}`:                                                   plain + "panic-threshold=0%",
		`"common_lb_config": {"healthy_panic_threshold": {"value": 12.5}}`:                                      plain + "panic-threshold=12.5%",
		`"outlier_detection": {}`:                                                                               plain + "eject-after=5",
		`"outlier_detection": {"consecutive_5xx": 9}`:                                                           plain + "eject-after=9",
		`"outlier_detection": {"enforcing_consecutive_5xx": 0}`:                                                 plain + "eject-after=off",
		`"outlier_detection": {"max_ejection_percent": 0}`:                                                      plain + "eject-after=off",
		`"outlier_detection": {"consecutive_gateway_failure": 2, "enforcing_consecutive_gateway_failure": 100}`: plain + "eject-after=2",
		`"circuit_breakers": {"thresholds": [{"priority": "HIGH", "max_requests": 1}, {"max_requests": 7}]}`:    plain + "max-in-flight=7",
		`"circuit_breakers": {"thresholds": [{"max_requests": 4294967295}]}`:                                    plain + "max-in-flight=off",
		`"circuit_breakers": {"thresholds": [{"retry_budget": {"budget_percent": {"value": 5}}}]}`:              plain + "retry-budget=5%",
	} {
		if diff := cmp.Diff(annotations(want), decode[*Cluster](t, xdstest.Cluster("x", members)).Config.Policy.Annotations()); diff != "" {
			t.Errorf("%s: %s", members, diff)
		}
	}
}

func TestRingSizeAndEjectionTimeAreCarriedOver(t *testing.T) {
	got := decode[*Cluster](t, xdstest.Cluster("x", `"lb_policy": "RING_HASH", "ring_hash_lb_config": {"minimum_ring_size": 8388608},
		"outlier_detection": {"base_ejection_time": "2.5s"}`)).Config
	if got.MinRingSize != maxRingSize || got.EjectSeconds != 2.5 {
		t.Errorf("got %+v", got)
	}
}

func TestTheControllersClustersIgnoreTheFieldsMeantForGRPC(t *testing.T) {
	in := xdstest.Cluster("x")
	in.Metadata = xdswire.Cluster{NodeLocal: true, PreferNode: true, PreferZone: true, AffinitySeconds: 3}.Metadata()
	want := &Cluster{AssignmentName: "x", Config: mesh.Cluster{Name: "x", NodeLocal: true, PreferNode: true, PreferZone: true, AffinitySeconds: 3}}
	if diff := cmp.Diff(want, decode[*Cluster](t, in)); diff != "" {
		t.Error(diff)
	}
}

func TestAStaticClusterCarriesItsEndpoints(t *testing.T) {
	for _, kind := range []string{"STATIC", "STRICT_DNS"} {
		got := decode[*Cluster](t, xdstest.Object(&clusterv3.Cluster{}, `"name": "x", "type": "`+kind+`"`,
			`"load_assignment": `+protojson.Format(xdstest.Assignment("x", one, two, one))))
		if got.AssignmentName != "" || len(got.Assignment.Endpoints) != 2 {
			t.Errorf("%s: got %+v", kind, got)
		}
	}
}

func TestHealthStatusDecidesHowAnEndpointServes(t *testing.T) {
	terminating := `"metadata": ` + protojson.Format(xdswire.Endpoint{Terminating: true}.Metadata())
	for members, want := range map[string][]lb.Health{
		`"health_status": "UNKNOWN"`:                  {lb.Healthy},
		`"health_status": "HEALTHY"`:                  {lb.Healthy},
		`"health_status": "DEGRADED"`:                 {lb.Degraded},
		`"health_status": "UNHEALTHY"`:                {lb.Unhealthy},
		`"health_status": "TIMEOUT"`:                  {lb.Unhealthy},
		`"health_status": "DRAINING"`:                 nil,
		`"health_status": "DRAINING", ` + terminating: {lb.Terminating},
	} {
		var got []lb.Health
		for _, endpoint := range decode[*Assignment](t, withEndpoint(xdstest.Endpoint(one, members))).Endpoints {
			got = append(got, endpoint.Health)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", members, diff)
		}
	}
}

func TestEachLocalityGetsItsShareOfItsPriority(t *testing.T) {
	at := func(n, weight int) string {
		return xdstest.Endpoint(fmt.Sprintf("10.1.0.%d:80", n), fmt.Sprintf(`"load_balancing_weight": %d`, weight))
	}
	in := xdstest.Localities("x",
		xdstest.Locality("a", `"load_balancing_weight": 1, "priority": 3`, at(1, 1), at(2, 3)),
		xdstest.Locality("b", `"load_balancing_weight": 2, "priority": 3`, at(3, 1)),
		xdstest.Locality("weightless", `"priority": 3`, at(4, 1)),
		xdstest.Locality("c", `"priority": 900`, at(5, 1)),
		xdstest.Locality("d", `"priority": 900`, at(6, 4)))
	var got []string
	for _, endpoint := range decode[*Assignment](t, in).Weighed() {
		got = append(got, fmt.Sprintf("%s%d=%d", endpoint.Zone, endpoint.Priority, endpoint.Weight))
	}
	if want := "a0=1250 a0=3750 b0=10000 c1=2500 d1=10000"; strings.Join(got, " ") != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDropsAreShares(t *testing.T) {
	got := decode[*Assignment](t, xdstest.Object(&endpointv3.ClusterLoadAssignment{}, `"cluster_name": "x", "policy": {"drop_overloads": [
		{"category": "a", "drop_percentage": {"numerator": 250000, "denominator": "MILLION"}}, {"category": "b", "drop_percentage": {"numerator": 200}}]}`))
	if diff := cmp.Diff([]mesh.Drop{{Category: "a", Share: 0.25}, {Category: "b", Share: 1}}, got.Drops); diff != "" {
		t.Error(diff)
	}
}

// handshake connects a cluster's TLS configuration to a backend that demands a client certificate.
func handshake(t *testing.T, cluster *Cluster, backend *pkitest.Certificate) (tls.ConnectionState, error) {
	t.Helper()
	config, err := cluster.Config.TLS()
	if err != nil {
		t.Fatal(err)
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{backend.TLS()}, ClientAuth: tls.RequireAnyClientCert})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	raw, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer raw.Close()
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer accepted.Close()
	server, served := accepted.(*tls.Conn), make(chan error)
	go func() { served <- server.Handshake() }()
	clientErr := tls.Client(raw, config).Handshake()
	if serverErr := <-served; clientErr == nil {
		return server.ConnectionState(), serverErr
	}
	return tls.ConnectionState{}, clientErr
}

func TestUpstreamTLSVerifiesTheBackendAndPresentsTheProvidersCertificate(t *testing.T) {
	root, dir := pkitest.NewRoot(t), t.TempDir()
	root.Leaf("spiffe://test/caller").WriteFolder(dir, root)
	files, err := provider.New(provider.Files{
		Certificate: filepath.Join(dir, "tls.crt"), Key: filepath.Join(dir, "tls.key"), Roots: filepath.Join(dir, "ca.crt"),
	})
	if err != nil {
		t.Fatal(err)
	}
	const instance = `{"instance_name": "default"}`
	current := func(names string) string {
		return `"tls_certificate_provider_instance": ` + instance + `, "validation_context": {"ca_certificate_provider_instance": ` + instance + names + `}`
	}
	deprecated := `"tls_certificate_certificate_provider_instance": ` + instance + `, "combined_validation_context": {
		"validation_context_certificate_provider_instance": ` + instance + `,
		"default_validation_context": {"match_subject_alt_names": [{"exact": "spiffe://test/web"}]}}`
	backend := root.Intermediate().Leaf("spiffe://test/web", func(c *x509.Certificate) { c.DNSNames = []string{"*.shop.test"} })
	keys := map[string]string{}
	for _, c := range []struct {
		context string
		backend *pkitest.Certificate
		refusal string
	}{
		{current(""), backend, ""},
		{current(""), pkitest.NewRoot(t).Leaf("spiffe://test/web"), "unknown authority"},
		{current(""), root.Leaf("spiffe://test/web", pkitest.Expired), "expired"},
		{deprecated, backend, ""},
		{deprecated, root.Leaf("spiffe://test/other"), `is for ["spiffe://test/other"]`},
		{current(`, "match_subject_alt_names": [{"exact": "web.shop.test"}]`), backend, ""},
		{current(`, "match_subject_alt_names": [{"exact": "a.web.shop.test"}]`), backend, "does not accept"},
		{current(`, "match_typed_subject_alt_names": [{"san_type": "URI", "matcher": {"suffix": "/web"}}]`), backend, ""},
		{current(`, "match_typed_subject_alt_names": [{"san_type": "DNS", "matcher": {"suffix": "/web"}}]`), backend, "does not accept"},
	} {
		decoded := decodeWith(&Decoder{Providers: map[string]*provider.Provider{"default": files}},
			xdstest.Cluster("x", xdstest.UpstreamTLS("web.test", c.context)))
		if decoded.Err != nil {
			t.Fatal(decoded.Err)
		}
		cluster := decoded.Value.(*Cluster)
		if other, seen := keys[cluster.Config.TLSKey]; seen && other != c.context {
			t.Errorf("%s shares its key with %s", c.context, other)
		}
		keys[cluster.Config.TLSKey] = c.context
		state, err := handshake(t, cluster, c.backend)
		if c.refusal != "" {
			if err == nil || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("%s: got %v, want %q", c.context, err, c.refusal)
			}
		} else if err != nil || state.ServerName != "web.test" || state.PeerCertificates[0].URIs[0].Path != "/caller" {
			t.Errorf("%s: got %v, %+v", c.context, err, state)
		}
	}
}

func TestAnAssignmentTooLargeForASidecarIsRefusedByName(t *testing.T) {
	in := xdstest.Assignment("x", one)
	group := in.GetEndpoints()[0]
	group.LbEndpoints = slices.Repeat(group.GetLbEndpoints(), maxEndpoints/2)
	in.Endpoints = append(in.Endpoints, group)
	decode[*Assignment](t, in)
	in.Endpoints = append(in.Endpoints, xdstest.Assignment("x", two).GetEndpoints()...)
	if decoded := decodeWith(&Decoder{}, in); decoded.Name != "x" || !strings.Contains(fmt.Sprint(decoded.Err), "more than 100000 endpoints") {
		t.Errorf("got %+v", decoded)
	}
}
