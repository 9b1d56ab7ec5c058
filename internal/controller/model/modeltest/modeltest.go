// Package modeltest fills models from YAML for tests.
package modeltest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/kube/manifest"
)

// Cluster returns a model of a cluster that holds the documents.
func Cluster(t testing.TB, documents ...string) *model.Model {
	t.Helper()
	m := model.New(model.Options{TrustDomain: "cluster.local", Now: time.Now})
	Set(t, m, documents...)
	return m
}

// FromManifests returns a model of a folder that holds the documents.
func FromManifests(t testing.TB, documents ...string) *model.Model {
	t.Helper()
	m := model.New(model.Options{TrustDomain: "cluster.local", FromManifests: true, Now: time.Now})
	Set(t, m, documents...)
	return m
}

// Failer is the part of a test that Set needs.
type Failer interface {
	Helper()
	Fatal(...any)
}

// Set makes the documents the model's only objects, along with the Namespace default unless they have their own.
func Set(t Failer, m *model.Model, documents ...string) {
	t.Helper()
	text := strings.Join(documents, "\n---\n")
	if !strings.Contains(text, "kind: Namespace") {
		text += "\n---\n{kind: Namespace, metadata: {name: default}}"
	}
	written, err := manifest.Parse("test.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	var objects []model.Object
	for _, w := range written {
		source := map[model.Kind]metav1.Object{
			model.KindService: &corev1.Service{}, model.KindEndpointSlice: &discoveryv1.EndpointSlice{}, model.KindPod: &corev1.Pod{},
			model.KindNode: &corev1.Node{}, model.KindNamespace: &corev1.Namespace{}, model.KindServiceCIDR: &networkingv1.ServiceCIDR{},
			model.KindHTTPRoute: &gatewayv1.HTTPRoute{}, model.KindGRPCRoute: &gatewayv1.GRPCRoute{},
		}[model.Kind(w.Kind)]
		if err := w.Decode(source); err != nil {
			t.Fatal(err)
		}
		object, invalid := m.Convert(source)
		if len(invalid) > 0 {
			t.Fatal(invalid)
		}
		objects = append(objects, object)
	}
	m.Replace(objects, model.Kinds...)
}

// Web is the Service default/web at 10.96.0.1:80, which selects the pods of Pod on port 8080.
const Web = `{kind: Service, metadata: {name: web}, spec: {clusterIP: 10.96.0.1, selector: {app: web}, ports: [{name: http, port: 80, targetPort: 8080}]}}`

// Pod returns the ready, meshed pod web-n at 10.244.0.n, with the UID uid-n.
func Pod(n int) string {
	return fmt.Sprintf(`{kind: Pod, metadata: {name: web-%d, uid: uid-%[1]d, labels: {app: web}, annotations: {outrigger.dev/status: injected},
  ownerReferences: [{kind: StatefulSet, name: web, controller: true}]},
  status: {phase: Running, podIP: 10.244.0.%[1]d, conditions: [{type: Ready, status: "True"}]}}`, n)
}

// Slice returns Web's slice, as Kubernetes would make it from these pods.
func Slice(pods ...int) string {
	var endpoints []string
	for _, n := range pods {
		endpoints = append(endpoints, fmt.Sprintf(`{addresses: [10.244.0.%d], conditions: {ready: true}, targetRef: {kind: Pod, name: web-%[1]d, uid: uid-%[1]d}}`, n))
	}
	return `{kind: EndpointSlice, metadata: {name: web-a, labels: {kubernetes.io/service-name: web,
  endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io}},
  ports: [{name: http, port: 8080}], endpoints: [` + strings.Join(endpoints, ", ") + `]}`
}

// Edit returns a document with each old text replaced by the new one that follows it. It panics if one is absent.
func Edit(document string, oldNew ...string) string {
	for i := 0; i < len(oldNew); i += 2 {
		if !strings.Contains(document, oldNew[i]) {
			panic(fmt.Sprintf("no %q in %s", oldNew[i], document))
		}
		document = strings.Replace(document, oldNew[i], oldNew[i+1], 1)
	}
	return document
}

// Terminating returns a pod that has been asked to stop.
func Terminating(pod string) string {
	return Edit(pod, "metadata: {", "metadata: {deletionTimestamp: 2026-01-01T00:00:00Z, ")
}

// Unready returns a pod whose readiness probe fails.
func Unready(pod string) string { return Edit(pod, `"True"`, `"False"`) }

// Route returns the HTTPRoute default/web for the Service of Web. Each rule is the inside of a mapping.
func Route(rules ...string) string {
	return `{kind: HTTPRoute, metadata: {name: web}, spec: {parentRefs: [{group: "", kind: Service, namespace: default, name: web}],
  rules: [{` + strings.Join(rules, "}, {") + `}]}}`
}

// Canary is the Service default/canary at 10.96.0.2:80, which has no endpoints.
const Canary = `{kind: Service, metadata: {name: canary}, spec: {clusterIP: 10.96.0.2, ports: [{name: http, port: 80}]}}`
