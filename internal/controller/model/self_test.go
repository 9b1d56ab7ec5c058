package model_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	. "github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
)

func self(m *model.Model, n int) (self *mesh.Self) {
	m.Read(func(v *model.View) { self = v.Self("default", fmt.Sprint("web-", n), fmt.Sprint("uid-", n)) })
	return self
}

func TestReplicaSetsOfADeploymentShareOneSetOfIndexes(t *testing.T) {
	replica := func(n int, hash, node string) string {
		return Edit(Pod(n), "kind: StatefulSet, name: web", "kind: ReplicaSet, name: web-"+hash, "app: web", "pod-template-hash: "+hash,
			"status: {", "spec: {nodeName: "+node+"}, status: {")
	}
	m := Cluster(t, replica(1, "old", "a"), replica(2, "new", "a"), replica(3, "new", "b"),
		Terminating(replica(4, "old", "a")), Edit(replica(5, "new", "a"), "Running", "Pending"), Edit(replica(6, "old", "a"), "injected", "no"), Pod(7),
		`{kind: Node, metadata: {name: a, labels: {topology.kubernetes.io/zone: east}}}`,
		`{kind: Node, metadata: {name: b, labels: {topology.kubernetes.io/zone: west}}}`)
	var indices []int
	for n := 1; n <= 3; n++ {
		caller := self(m, n).Caller
		if caller.Replicas != 3 || caller.Workload != "default/web" || !maps.Equal(caller.ZoneReplicas, map[string]int{"east": 2, "west": 1}) {
			t.Errorf("pod %d: %+v", n, caller)
		}
		indices = append(indices, caller.Index)
	}
	slices.Sort(indices)
	if !slices.Equal(indices, []int{0, 1, 2}) {
		t.Errorf("indices are %v", indices)
	}
	for n, want := range map[int]int{4: 0, 5: 0, 7: 1} {
		if got := self(m, n).Caller.Replicas; got != want {
			t.Errorf("pod %d is one of %d replicas, want %d", n, got, want)
		}
	}
}

func TestReplicaSetsInManifestsNeedNoHashLabel(t *testing.T) {
	owned := func(n int, owner string) string {
		return Edit(Pod(n), "kind: StatefulSet, name: web, controller: true", "kind: ReplicaSet, name: "+owner)
	}
	m := FromManifests(t, owned(1, "web-5d4f8c7b9"), owned(2, "web-abc123"), owned(3, "web-admin"))
	if together, apart := self(m, 1).Caller.Replicas, self(m, 3).Caller.Replicas; together != 2 || apart != 1 {
		t.Errorf("the workloads have %d and %d replicas, want 2 and 1", together, apart)
	}
}

func TestAPodLearnsItsPolicyAndPortsBeforeItHasAnAddress(t *testing.T) {
	m := Cluster(t, Web, `{kind: Service, metadata: {name: raw}, spec: {clusterIP: None, selector: {app: web}, ports: [{name: tcp, port: 8080}]}}`,
		`{kind: Namespace, metadata: {name: default, annotations: {outrigger.dev/mtls: strict, other: x}}}`,
		Edit(Pod(1), "podIP: 10.244.0.1, ", "", "status: {", "spec: {serviceAccountName: shop, containers: [{ports: [{name: redis, containerPort: 6379}]}]}, status: {"))
	got := self(m, 1)
	if got.Identity != "spiffe://cluster.local/ns/default/sa/shop" || len(got.NamespaceAnnotations) != 1 || got.NamespaceAnnotations["outrigger.dev/mtls"] != "strict" {
		t.Errorf("got %+v", got)
	}
	if diff := cmp.Diff(map[uint16]mesh.Protocol{8080: mesh.HTTP, 6379: mesh.TCP}, got.Ports); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{"default/raw", "default/web"}, got.Services); diff != "" {
		t.Error(diff)
	}
}

func TestASelectorlessServiceDeclaresPortsInItsOwnNamespaceOnly(t *testing.T) {
	service, slice := Edit(Web, "selector: {app: web}, ", ""), customSlice("a", `ports: [{name: http, port: 81}], endpoints: [{addresses: [10.244.0.1]}]`)
	if got := self(Cluster(t, Pod(1), service, slice), 1).Ports; got[81] != mesh.HTTP {
		t.Errorf("in the pod's namespace: %v", got)
	}
	elsewhere := func(document string) string { return Edit(document, "metadata: {", "metadata: {namespace: other, ") }
	if got := self(Cluster(t, Pod(1), elsewhere(service), elsewhere(slice)), 1).Ports; len(got) != 0 {
		t.Errorf("from another namespace: %v", got)
	}
}

func TestInAClusterAPodsPolicyWaitsForItsNamespace(t *testing.T) {
	const another = `{kind: Namespace, metadata: {name: another}}`
	if got := self(Cluster(t, Pod(1), another), 1); got != nil {
		t.Errorf("in a cluster: %+v", got)
	}
	if self(FromManifests(t, Pod(1), another), 1) == nil {
		t.Error("a folder needs a Namespace")
	}
}

func TestASuccessorOfTheSameNameIsNotThePod(t *testing.T) {
	if got := self(Cluster(t, Edit(Pod(1), "uid-1", "uid-new")), 1); got != nil {
		t.Errorf("got %+v", got)
	}
}

func TestClusterRangesAreMerged(t *testing.T) {
	documents := []string{Pod(1), `{kind: ServiceCIDR, metadata: {name: k}, spec: {cidrs: [10.96.0.0/16, 10.96.4.0/24, "fd00:96::/112"]}}`}
	for _, n := range []int{0, 1, 2, 3, 5, 6} {
		documents = append(documents, fmt.Sprintf(`{kind: Node, metadata: {name: n%d}, spec: {podCIDR: 10.244.%[1]d.0/24}}`, n))
	}
	const want = "[10.96.0.0/16 10.244.0.0/22 10.244.5.0/24 10.244.6.0/24 fd00:96::/112]"
	if got := fmt.Sprint(self(Cluster(t, documents...), 1).ClusterRanges); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
