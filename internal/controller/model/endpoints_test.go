package model_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	. "github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
)

var webPool = model.Pool{Namespace: "default", Service: "web", Port: 80}

// endpoints spells a pool as "1:8080 meshed, 2:8080 terminating", by the last part of each address.
func endpoints(m *model.Model, pool model.Pool) string {
	var parts []string
	m.Read(func(v *model.View) {
		members, _ := v.Members(pool)
		for _, e := range members.Endpoints {
			part := strings.TrimPrefix(e.Address.String(), "10.244.0.")
			if e.Identity != "" {
				part += " meshed"
			}
			if e.Terminating {
				part += " terminating"
			}
			parts = append(parts, part)
		}
	})
	return strings.Join(parts, ", ")
}

func customSlice(name, rest string) string {
	return fmt.Sprintf(`{kind: EndpointSlice, metadata: {name: %s, labels: {kubernetes.io/service-name: web}}, %s}`, name, rest)
}

type endpointsCase struct {
	name      string
	documents []string
	want      string
}

func TestEndpointsMeanWhatTheyMeanToKubeProxy(t *testing.T) {
	const port = "ports: [{name: http, port: 8080}], "
	selectorless := Edit(Web, "selector: {app: web}, ", "")
	publishing := Edit(Web, "spec: {", "spec: {publishNotReadyAddresses: true, ")
	for _, c := range []endpointsCase{
		{"meshed and unmeshed pods", []string{Web, Slice(1, 2), Pod(1), Edit(Pod(2), "injected", "no")}, "1:8080 meshed, 2:8080"},
		{"a skipped port is unmeshed", []string{Web, Slice(1), Edit(Pod(1), "injected", "injected, outrigger.dev/skip-inbound-ports: 8000-8100")}, "1:8080"},
		{"pods alone are not endpoints", []string{Web, Pod(1)}, ""},
		{"conditions", []string{selectorless, customSlice("a", port+`endpoints: [{addresses: [10.244.0.1]}, {addresses: [10.244.0.2], conditions: {ready: false}},
			{addresses: [10.244.0.3], conditions: {ready: false, serving: true, terminating: true}},
			{addresses: [10.244.0.4], conditions: {ready: false, serving: false, terminating: true}}]`)}, "1:8080, 3:8080 terminating"},
		{"a pod terminates before its slice says so", []string{Web, Slice(1), Terminating(Pod(1))}, "1:8080 meshed terminating"},
		{"publishNotReadyAddresses", []string{publishing, Slice(1, 2), Unready(Pod(1)), Terminating(Pod(2))}, "1:8080 meshed, 2:8080 meshed"},
		{"several slices with different target ports", []string{selectorless,
			customSlice("a", port+`endpoints: [{addresses: [10.244.0.1]}]`),
			customSlice("b", `ports: [{name: other, port: 1}, {name: http, port: 9090}], endpoints: [{addresses: [10.244.0.2]}]`),
			customSlice("c", `ports: [{name: other, port: 1}], endpoints: [{addresses: [10.244.0.3]}]`)}, "1:8080, 2:9090"},
		{"an endpoint in two slices counts once, as ready", []string{selectorless,
			customSlice("a", port+`endpoints: [{addresses: [10.244.0.1], conditions: {ready: false, terminating: true}}]`),
			customSlice("b", port+`endpoints: [{addresses: [10.244.0.1]}]`)}, "1:8080"},
		{"no selector, and the address is a meshed pod", []string{selectorless, customSlice("a", port+`endpoints: [{addresses: [10.244.0.1]}]`), Pod(1)}, "1:8080 meshed"},
		{"names are not endpoints", []string{selectorless, customSlice("a", port+`addressType: FQDN, endpoints: [{addresses: [example.com]}]`)}, ""},
		{"a pod not yet seen is not taken for unmeshed", []string{Web, Slice(1, 2), Pod(1)}, "1:8080 meshed"},
		{"a pod of the same name is another pod", []string{Web, Slice(1), Edit(Pod(1), "uid-1", "uid-new")}, ""},
		{"a slice may name pods of another cluster", []string{selectorless, customSlice("a", port+`endpoints: [{addresses: [10.244.0.1], targetRef: {kind: Pod, name: far}}]`)}, "1:8080"},
	} {
		if got := endpoints(Cluster(t, c.documents...), webPool); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestSparseManifestsAreCompleted(t *testing.T) {
	const bare = `{kind: Service, metadata: {name: web}, spec: {clusterIP: 10.96.0.1, selector: {app: web}, ports: [{port: 80}]}}`
	pod := func(n int, spec string) string {
		return fmt.Sprintf(`{kind: Pod, metadata: {name: p%d, labels: {app: web}}, spec: {%s}, status: {podIP: 10.244.0.%[1]d}}`, n, spec)
	}
	listing := `endpoints: [{addresses: [10.244.0.1]}]`
	for _, c := range []endpointsCase{
		{"pods stand in for slices", []string{bare, pod(1, ""), Unready(Pod(2)), Terminating(Pod(3)), Edit(Pod(4), "app: web", "app: db"),
			Edit(Pod(5), "metadata: {", "metadata: {namespace: other, ")}, "1:80, 3:80 meshed terminating"},
		{"a slice has the last word", []string{Web, Slice(1), Pod(1), Pod(2)}, "1:8080 meshed"},
		{"an empty slice too", []string{Web, Slice(), Pod(1)}, ""},
		{"named target ports differ by pod", []string{Edit(Web, "8080", "api"), pod(1, "containers: [{ports: [{name: api, containerPort: 81}]}]"),
			pod(2, "containers: [{}, {ports: [{name: api, containerPort: 82}]}]"), pod(3, "")}, "1:81, 2:82"},
		{"a quoted target port", []string{Edit(Web, "8080", `"8081"`), pod(1, "")}, "1:8081"},
		{"a slice with no ports", []string{Web, customSlice("a", listing)}, "1:8080"},
		{"a slice whose one port has no name", []string{Web, customSlice("a", "ports: [{port: 9}], "+listing)}, "1:9"},
		{"a slice with no label", []string{Web, `{kind: EndpointSlice, metadata: {name: web}, ` + listing + `}`}, "1:8080"},
		{"a slice that says only terminating", []string{Web, customSlice("a", `endpoints: [{addresses: [10.244.0.1], conditions: {terminating: true}}]`)}, "1:8080 terminating"},
		{"a slice whose pods are not in the folder", []string{Web, Slice(1)}, "1:8080"},
		{"a slice that has a UID which the pod lacks", []string{Web, Slice(1), Edit(Pod(1), "uid: uid-1, ", "")}, "1:8080 meshed"},
	} {
		if got := endpoints(FromManifests(t, c.documents...), webPool); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestARemovedMeshedPodDoesNotTurnIntoAPlaintextEndpoint(t *testing.T) {
	m := FromManifests(t, Web, Slice(1, 2), Pod(1), Pod(2))
	Set(t, m, Web, Slice(1, 2), Pod(1))
	if got, want := endpoints(m, webPool), "1:8080 meshed"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestADualStackBackendCountsOnce(t *testing.T) {
	m := FromManifests(t, Edit(Web, "clusterIP: 10.96.0.1", `clusterIPs: ["fd00:96::1", 10.96.0.1]`),
		Edit(Pod(1), "podIP: 10.244.0.1", `podIPs: [{ip: 10.244.0.1}, {ip: "fd00:244::1"}]`))
	for address, want := range map[string]string{"10.96.0.1:80": "1:8080 meshed", "[fd00:96::1]:80": "[fd00:244::1]:8080 meshed"} {
		if got := endpoints(m, destination(m, address).Pool); got != want {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
}
