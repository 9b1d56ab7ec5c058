package xdswire

import (
	"net/netip"
	"reflect"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/lb"
)

func metadataOf(t *testing.T, text string) *corev3.Metadata {
	t.Helper()
	metadata := &corev3.Metadata{}
	if err := protojson.Unmarshal([]byte(`{"filterMetadata": {"outrigger": `+text+`}}`), metadata); err != nil {
		t.Fatal(err)
	}
	return metadata
}

// checkWire pins a value to its spelling, in both directions: released sidecars read exactly these keys.
func checkWire[T any](t *testing.T, value T, text string, encode func(T) *corev3.Metadata, decode func(*corev3.Metadata) (T, error)) {
	t.Helper()
	if got := encode(value); !proto.Equal(got, metadataOf(t, "{"+text+"}")) {
		t.Errorf("%T is encoded as %v", value, got)
	}
	got, err := decode(metadataOf(t, `{"from_a_later_release": [1], `+text+"}"))
	if err != nil || !reflect.DeepEqual(got, value) {
		t.Errorf("decoded %+v, %v; want %+v", got, err, value)
	}
}

func TestTheSchemaIsStable(t *testing.T) {
	checkWire(t, Listener{Kind: mesh.Service, Name: "a/b:80", Protocol: mesh.HTTP, Annotations: policy.Annotations{"k": "v"}},
		`"kind": "service", "name": "a/b:80", "protocol": "http", "annotations": {"k": "v"}`, Listener.Metadata, DecodeListener)
	checkWire(t, Listener{ConfirmedRemoval: true}, `"kind": "unowned", "deliberate": true`, Listener.Metadata, DecodeListener)
	checkWire(t, Listener{Kind: mesh.Pod}, `"kind": "pod"`, Listener.Metadata, DecodeListener)
	checkWire(t, Cluster{Policy: policy.Annotations{"k": "v"}, NodeLocal: true, PreferNode: true, PreferZone: true, AffinitySeconds: 3},
		`"policy": {"k": "v"}, "node_local": true, "prefer_node": true, "prefer_zone": true, "affinity_seconds": 3`,
		Cluster.Metadata, func(m *corev3.Metadata) (Cluster, error) { c, _, err := DecodeCluster(m); return c, err })
	checkWire(t, Endpoint{Pod: "a/b", UID: "u", Node: "n", Identity: "i", ReadySince: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Terminating: true},
		`"pod": "a/b", "uid": "u", "node": "n", "identity": "i", "ready_since": "2026-01-02T03:04:05Z", "terminating": true`,
		Endpoint.Metadata, func(m *corev3.Metadata) (Endpoint, error) { return DecodeEndpoint(m), nil })
	checkWire(t, &mesh.Self{
		Pod: "a/b", UID: "u", Node: "n", Identity: "i", Terminating: true, Services: []string{"a/s"},
		Caller:         lb.Caller{ID: "u", Workload: "a/w", Index: 1, Replicas: 2, Zone: "z", ZoneReplicas: map[string]int{"z": 2}},
		PodAnnotations: policy.Annotations{"empty": ""}, NamespaceAnnotations: policy.Annotations{"k": "v"},
		Ports: map[uint16]mesh.Protocol{80: mesh.HTTP, 25: mesh.TCP}, ClusterRanges: []netip.Prefix{netip.MustParsePrefix("fd00::/8")},
	}, `"pod": "a/b", "uid": "u", "node": "n", "identity": "i", "terminating": true, "services": ["a/s"], "workload": "a/w", "index": 1,
		"replicas": 2, "zone": "z", "zone_replicas": {"z": 2}, "pod_annotations": {"empty": ""}, "namespace_annotations": {"k": "v"},
		"ports": {"80": "http", "25": "tcp"}, "cluster_ranges": ["fd00::/8"]`, SelfMetadata, DecodeSelf)
}

func TestAnotherServersResourcesHaveNoMetadata(t *testing.T) {
	if got, err := DecodeListener(nil); err != nil || got.Kind != mesh.Service {
		t.Errorf("a listener is %+v, %v", got, err)
	}
	if _, ours, _ := DecodeCluster(nil); ours {
		t.Error("a cluster with no metadata is ours")
	}
	if _, ours, _ := DecodeCluster(Cluster{}.Metadata()); !ours {
		t.Error("our plainest cluster is not ours")
	}
}

func TestNonsenseIsRefused(t *testing.T) {
	if _, err := DecodeListener(metadataOf(t, `{"kind": "gateway"}`)); err == nil {
		t.Error("an unknown kind was accepted")
	}
	for _, rest := range []string{`"uid": ""`, `"uid": "u", "index": 2, "replicas": 2`, `"uid": "u", "ports": {"70000": "http"}`, `"uid": "u", "cluster_ranges": ["x"]`} {
		if self, err := DecodeSelf(metadataOf(t, `{"pod": "a/b", `+rest+`}`)); err == nil {
			t.Errorf("%s gave %+v", rest, self)
		}
	}
}

func TestTheConfirmedEmptyMark(t *testing.T) {
	assignment := &endpointv3.ClusterLoadAssignment{}
	if IsConfirmedEmpty(assignment) {
		t.Error("an unmarked assignment is confirmed empty")
	}
	MarkConfirmedEmpty(assignment)
	if !IsConfirmedEmpty(assignment) {
		t.Error("the mark is lost")
	}
}

func TestAnAddressHasOneName(t *testing.T) {
	for dialled, want := range map[string]string{"[::ffff:10.0.0.1]:80": "10.0.0.1:80", "[FD00:0::1%eth0]:80": "[fd00::1]:80"} {
		name := ListenerName(netip.MustParseAddrPort(dialled))
		if parsed, ok := ParseListenerName(dialled); name != want || !ok || parsed.String() != want {
			t.Errorf("%s is named %s and parsed as %v", dialled, name, parsed)
		}
	}
}
