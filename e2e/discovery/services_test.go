// Package discovery_test shows that what the controller reads decides where real sidecars send calls.
package discovery_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	// serviceIP is not one that the lab hands out, so only a sidecar can make it work.
	serviceIP  = "10.99.0.1"
	serviceURL = "http://" + serviceIP + "/"
	// sample is enough calls to reach each of a few equal backends.
	sample = 100
)

// fixture is a caller and three backends, with no Service yet.
type fixture struct {
	*harness.Lab
	t      *testing.T
	caller *harness.Pod
	web    []*harness.Pod
}

func newFixture(t *testing.T) *fixture {
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "web-0", Workload: "web"},
		harness.PodSpec{Name: "web-1", Workload: "web"}, harness.PodSpec{Name: "web-2", Workload: "web"})
	for _, backend := range pods[1:] {
		backend.ServeWeb(8080)
	}
	return &fixture{l, t, pods[0], pods[1:]}
}

// service writes the Service by hand, with more fields of its spec. It has no slice unless one follows in rest.
func (f *fixture) service(spec string, rest ...string) {
	f.t.Helper()
	service := fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {clusterIP: %s, %s}}", serviceIP, spec)
	f.WriteManifest("web.yaml", strings.Join(append([]string{service}, rest...), "\n---\n"))
}

const (
	port      = "ports: [{name: http, port: 80, targetPort: 8080}]"
	selectWeb = "selector: {app: web}, " + port
)

func slice(name string, port int, pods ...*harness.Pod) string {
	text := fmt.Sprintf("kind: EndpointSlice\nmetadata: {name: %s, labels: {kubernetes.io/service-name: web}}\nports: [{name: http, port: %d}]\nendpoints:", name, port)
	for _, pod := range pods {
		text += fmt.Sprintf("\n- addresses: [%s]", pod.IP())
	}
	return text
}

func (f *fixture) answerers(url string) []string {
	f.t.Helper()
	return slices.Sorted(maps.Keys(harness.Count(f.t, sample, f.caller.HTTP1Caller(url))))
}

// awaitAnswers waits until calls reach just these pods. None may fail meanwhile.
func (f *fixture) awaitAnswers(url string, pods ...*harness.Pod) {
	f.t.Helper()
	var want []string
	for _, pod := range pods {
		want = append(want, pod.Name)
	}
	harness.Eventually(f.t, func() error {
		if got := f.answerers(url); !slices.Equal(got, want) {
			return fmt.Errorf("%s is answered by %v, want %v", url, got, want)
		}
		return nil
	})
}

func isNoEndpoints(err error) bool {
	return err != nil && strings.Contains(err.Error(), "503") && strings.Contains(err.Error(), "no-endpoints")
}

// awaitNoEndpoints keeps its connection open, since a new one is refused once a call has failed.
func (f *fixture) awaitNoEndpoints() {
	f.t.Helper()
	call := f.caller.HTTP1Caller(serviceURL)
	harness.Eventually(f.t, func() error {
		if name, err := call(f.t.Context()); !isNoEndpoints(err) {
			return fmt.Errorf("got %q: %w", name, err)
		}
		return nil
	})
}

func place(pod *harness.Pod, node, zone string) {
	pod.Edit(func(object *corev1.Pod) {
		object.Spec.NodeName = node
		object.Labels = merged(object.Labels, corev1.LabelTopologyZone, zone)
	})
}

func merged(labels map[string]string, name, value string) map[string]string {
	result := map[string]string{}
	maps.Copy(result, labels)
	result[name] = value
	return result
}

func TestEveryAddressOfAServiceGivesTheSameResult(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.AnnotateNamespace("default", "mtls", "strict")
	f.web[0].AwaitReceiving("mtls", "strict")
	f.WriteManifest("web.yaml", `
kind: Service
metadata: {name: web}
spec:
  type: LoadBalancer
  clusterIP: `+serviceIP+`
  externalIPs: [192.0.2.1]
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080, nodePort: 30080}]
status: {loadBalancer: {ingress: [{ip: 192.0.2.2, ipMode: VIP}]}}
---
kind: Node
metadata: {name: far}
status: {addresses: [{type: InternalIP, address: 192.0.2.3}]}
`)
	for _, url := range []string{serviceURL, "http://192.0.2.1/", "http://192.0.2.2/", "http://192.0.2.3:30080/"} {
		f.awaitAnswers(url, f.web...)
	}
}

func TestTrafficPoliciesKeepCallsNear(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	place(f.caller, "a", "east")
	place(f.web[0], "a", "east")
	place(f.web[1], "b", "east")
	place(f.web[2], "c", "west")

	f.service(selectWeb + ", trafficDistribution: PreferSameZone")
	f.awaitAnswers(serviceURL, f.web[0], f.web[1])
	f.service(selectWeb + ", trafficDistribution: PreferSameNode")
	f.awaitAnswers(serviceURL, f.web[0])
	f.web[0].SetReady(false)
	f.awaitAnswers(serviceURL, f.web[1])
	f.web[1].SetReady(false)
	f.awaitAnswers(serviceURL, f.web[2])

	f.service(selectWeb + ", internalTrafficPolicy: Local, externalIPs: [192.0.2.1]")
	f.awaitNoEndpoints()
	f.awaitAnswers("http://192.0.2.1/", f.web[2])
	f.web[0].SetReady(true)
	f.awaitAnswers("http://192.0.2.1/", f.web[0], f.web[2])
	f.caller.AwaitCluster(serviceIP+":80", hasBackend(f.web[0]))
	f.awaitAnswers(serviceURL, f.web[0])
}

func TestSessionAffinityHoldsUntilItsBackendGoes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.service(selectWeb + ", sessionAffinity: ClientIP")
	first := f.answerers(serviceURL)
	if again := f.answerers(serviceURL); len(first) != 1 || !slices.Equal(first, again) {
		t.Fatalf("two connections were answered by %v and %v", first, again)
	}
	chosen := slices.IndexFunc(f.web, func(pod *harness.Pod) bool { return pod.Name == first[0] })
	f.web[chosen].SetReady(false)
	f.caller.AwaitBackends(serviceIP+":80", slices.Delete(f.web, chosen, chosen+1)...)
	if next := f.answerers(serviceURL); len(next) != 1 || next[0] == first[0] {
		t.Errorf("after %s went, calls were answered by %v", first[0], next)
	}
}

func TestPortsAndReadinessAreTakenPodByPod(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	other := f.Pod(harness.PodSpec{Name: "web-3", Workload: "web"})
	other.ServeWeb(9090)
	for pod, number := range map[*harness.Pod]int32{f.web[0]: 8080, f.web[1]: 8080, other: 9090} {
		pod.Edit(func(object *corev1.Pod) {
			object.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "api", ContainerPort: number}}
		})
	}
	f.web[1].SetReady(false)
	const named = "selector: {app: web}, ports: [{name: http, port: 80, targetPort: api}]"
	f.service(named)
	f.awaitAnswers(serviceURL, f.web[0], other)
	f.service(named + ", publishNotReadyAddresses: true")
	f.awaitAnswers(serviceURL, f.web[0], f.web[1], other)

	outside := f.Pod(harness.PodSpec{Name: "zoo", Outside: true})
	outside.ServeWeb(9090)
	f.service(port, slice("a", 8080, f.web[2]), slice("b", 9090, other, outside))
	f.awaitAnswers(serviceURL, f.web[2], other, outside)
}
