package check

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestMistakesInRoutesAreFoundByLine(t *testing.T) {
	text, err := os.ReadFile("testdata/routes.yaml")
	if err != nil {
		t.Fatal(err)
	}
	good := string(text)
	for _, in := range []string{good, strings.Replace(good, "weight: 90", "weight: 90.0", 1), "\uFEFF" + strings.ReplaceAll(good, "\n", "\r\n")} {
		expect(t, []string{"-", "-n", "shop"}, in, 0, "4 objects checked: 0 errors, 0 warnings")
	}
	const http = "HTTPRoute default/web: "
	for _, c := range [][3]string{
		{"- name: web-canary", "- name: web-canry", "41: warning: " + http + "spec.rules[0].backendRefs[1]: there is no Service default/web-canry among the objects checked (did you mean web-canary?)"},
		{"80\n          weight: 10", "8080\n          weight: 10", "41: error: " + http + "spec.rules[0].backendRefs[1]: Service default/web-canary has no TCP port 8080: it has 80 (http); its requests get 500"},
		{"80\n          weight: 10", "8080\n          weight: 0", "41: warning: " + http + "spec.rules[0].backendRefs[1]: Service default/web-canary has no TCP port 8080"},
		{"- group: \"\"\n      kind", "-\n      kind", "27: error: " + http + `spec.parentRefs[0]: to attach the route to a Service, write both group: ""`},
		{"sectionName: grpc", "port: 80", "26: error: " + http + "spec.parentRefs[0]: GRPCRoute default/cart has port 80"},
		{"1s500ms", "1.5s", "36: error: " + http + `spec.rules[0].timeouts.request: "1.5s" is not a duration`},
		{"timeouts:\n        request: 1s500ms", "sessionPersistence: {}", "35: error: " + http + "spec.rules[0].sessionPersistence: session persistence is not supported"},
		{"weight: 10", "wieght: 10", `43: error: an item of backendRefs has no field "wieght": did you mean weight?`},
		{"shop.Cart", "shop/Cart", "54: error: GRPCRoute default/cart: spec.rules[0].matches[0].method.service:"},
		{"kind: HTTPRoute", "kind: HttpRoute", `21: error: unknown kind "HttpRoute": did you mean HTTPRoute?`},
		{"gateway.networking", "networking", "20: error: networking.k8s.io/v1 has no kind HTTPRoute: write gateway.networking.k8s.io/v1"},
	} {
		status := 0
		if strings.Contains(c[2], ": error: ") {
			status = 1
		}
		expect(t, []string{"-"}, strings.Replace(good, c[0], c[1], 1), status, "<stdin>:"+c[2], "")
	}
}

func TestRoutesOfOthersAreLeftAlone(t *testing.T) {
	expect(t, []string{"-"}, `
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: a}, spec: {parentRefs: [{name: edge, port: $PORT}], rules: [{new: 1}]}}
---
{apiVersion: policy.linkerd.io/v1beta3, kind: HTTPRoute, metadata: {name: b}, spec: {parentRefs: [{kind: Service, name: web}]}}`, 0,
		"0 objects checked: 0 errors, 0 warnings")
}

func TestAFallbackThatCannotWorkIsFound(t *testing.T) {
	const objects = `{kind: Service, metadata: {name: web, annotations: {outrigger.dev/fallback: %q}}, spec: {ports: [{port: 80}, {port: 90}]}}
---
{kind: Service, metadata: {name: spare}, spec: {ports: [{port: 80}]}}
---
{kind: Service, metadata: {name: alias}, spec: {type: ExternalName}}
---
{kind: Service, metadata: {name: back, annotations: {outrigger.dev/fallback: "spare:80"}}, spec: {ports: [{port: 80}]}}`
	const finding = "<stdin>:1: %s: Service web: outrigger.dev/fallback: %s"
	for _, good := range []string{"spare:80", "default/spare:80", "off"} {
		expect(t, []string{"-"}, fmt.Sprintf(objects, good), 0, "4 objects checked: 0 errors, 0 warnings")
	}
	for value, want := range map[string]string{"spare:81": "Service default/spare has no TCP port 81", "alias": "Service default/alias is of type ExternalName"} {
		expect(t, []string{"-"}, fmt.Sprintf(objects, value), 1, fmt.Sprintf(finding, "error", want), "4 objects")
	}
	for value, want := range map[string]string{
		"spare":         "Service default/spare has no TCP port 90",
		"shop/spare:80": "there is no Service shop/spare among",
		"web":           "the Service is its own fallback",
		"back:80":       "fallbacks do not chain",
	} {
		expect(t, []string{"-"}, fmt.Sprintf(objects, value), 0, fmt.Sprintf(finding, "warning", want), "4 objects")
	}
	expect(t, []string{"-"}, "{kind: Namespace, metadata: {name: shop, annotations: {outrigger.dev/fallback: spare}}}", 0,
		"<stdin>:1: warning: Namespace shop: outrigger.dev/fallback: there is no Service shop/spare", "1 object")
}

func TestRoutesInAClusterAreCheckedAgainstItsServicesAndSidecars(t *testing.T) {
	const (
		parent = `"parentRefs":[{"group":"","kind":"Service","namespace":"shop","name":"web"}]`
		toWeb  = `"backendRefs":[{"namespace":"shop","name":"web","port":80}]`
		status = `"status":{"parents":[{"controllerName":"outrigger.dev/controller"}]}`
	)
	pod := func(namespace string) string {
		return `{"metadata":{"name":"p","namespace":"` + namespace + `"},"spec":{"containers":[{"name":"app"}]},
			"status":{"initContainerStatuses":[{"name":"outrigger-proxy","imageID":"first","ready":true,"state":{"running":{}}}]}}`
	}
	replies := map[string]string{
		"outrigger":  `{"webhooks":[{"clientConfig":{"caBundle":"YQ=="}}]}`,
		"services":   `{"items":[{"metadata":{"name":"web","namespace":"shop","annotations":{"outrigger.dev/fallback":"gone"}},"spec":{"ports":[{"port":80}]}}]}`,
		"pods":       `{"items":[` + pod("shop") + "," + pod("other") + "," + pod("test") + `]}`,
		"grpcroutes": "404",
		"httproutes": `{"items":[
			{"metadata":{"name":"producer","namespace":"shop"},"spec":{` + parent + `,"rules":[
				{"filters":[{"type":"RequestRedirect","requestRedirect":{}}]},{"backendRefs":[{"name":"gone","port":80}]}]},` + status + `},
			{"metadata":{"name":"consumer","namespace":"test"},"spec":{` + parent + `,"rules":[
				{"filters":[{"type":"RequestMirror","requestMirror":{"backendRef":{"namespace":"shop","name":"web","port":80}}}],` + toWeb + `}]}}]}`,
	}
	always := []string{
		"warning: HTTPRoute test/consumer: the controller has written no status",
		"error: HTTPRoute shop/producer: spec.rules[1].backendRefs[0]: there is no Service shop/gone; its requests get 500",
		"error: Service shop/web: outrigger.dev/fallback: there is no Service shop/gone",
	}
	for features, more := range map[string][]string{
		"routes\n": nil,
		"403":      {"warning: could not ask whether the sidecar first, which runs in 3 pods, is new enough"},
		"404": {
			"error: HTTPRoute shop/producer: some sidecars are too old for its redirect, and answer 503 where they should redirect or rewrite: restart other/p, shop/p",
			"warning: HTTPRoute test/consumer: some sidecars are too old for its mirror, and forward requests without it: restart test/p",
			"warning: Service shop/web: some sidecars are too old for outrigger.dev/fallback: restart other/p, shop/p, test/p",
		},
	} {
		replies["features"] = features
		expect(t, []string{standIn(t, replies)}, "", 1, append(append(always, more...), "6 objects checked")...)
	}
}
