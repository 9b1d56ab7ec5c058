package gateway

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/internal/kube/manifest"
)

const services = `
{kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: 80}, {name: grpc, port: 90}, {name: https, port: 443}, {port: 53, protocol: UDP}]}}
---
{kind: Service, metadata: {name: v2}, spec: {ports: [{port: 80}]}}
---
{kind: Service, metadata: {name: headless}, spec: {clusterIP: None, ports: [{port: 80}]}}
---
{kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: example.com}}`

const (
	web  = `{group: "", kind: Service, name: web, namespace: default}`
	toV2 = `backendRefs: [{name: v2, namespace: default, port: 80}]`
)

// route makes one of a kind, from the insides of its metadata, its parentRefs and its rules.
func route(kind Kind, metadata, parents string, rules ...string) string {
	return fmt.Sprintf("{kind: %s, metadata: {generation: 7, %s}, spec: {parentRefs: [%s], rules: [{%s}]}}", kind, metadata, parents, strings.Join(rules, "}, {"))
}

func onPort(port int) string { return strings.Replace(web, "}", fmt.Sprintf(", port: %d}", port), 1) }

func read(t *testing.T, documents ...string) (*Objects, []*Route) {
	t.Helper()
	written, err := manifest.Parse("test.yaml", []byte(strings.Join(append(documents, services), "\n---\n")))
	if err != nil {
		t.Fatal(err)
	}
	objects := &Objects{}
	var routes []*Route
	for _, w := range written {
		if !IsRoute(w) {
			var service corev1.Service
			if err := w.Decode(&service); err != nil {
				t.Fatal(err)
			}
			objects.AddService(Name{"default", service.Name}, NewService(&service))
			continue
		}
		source, err := Decode(w)
		if err != nil {
			t.Fatal(err)
		}
		routes = append(routes, Translate(source))
		objects.AddRoute(routes[len(routes)-1])
	}
	return objects, routes
}

// order spells the table for the calls from a namespace to a port of web as "route/rule ...".
func order(objects *Objects, callers string, port uint16) string {
	var names []string
	for _, entry := range Table(Governing(objects, callers, Name{"default", "web"}, port)) {
		names = append(names, entry.Route.Name.Name+"/"+entry.Rule.Name)
	}
	return strings.Join(names, " ")
}

func expectOrder(t *testing.T, objects *Objects, callers string, port uint16, want string) {
	t.Helper()
	if got := order(objects, callers, port); got != want {
		t.Errorf("from %s to port %d:\n got %s\nwant %s", callers, port, got, want)
	}
}

func TestHTTPMatchesAreOrderedByPrecedence(t *testing.T) {
	const header, query = "headers: [{name: a, value: b}]", "queryParams: [{name: a, value: b}]"
	ranked := [][2]string{
		{"exact", "path: {type: Exact, value: /a}"},
		{"regex", "path: {type: RegularExpression, value: /a.*}"},
		{"longer", "path: {value: /a/b}"},
		{"method", "path: {value: /a}, method: GET"},
		{"two-headers", "path: {value: /a/}, headers: [{name: a, value: b}, {name: c, value: d}]"},
		{"header-and-query", "path: {value: /a}, " + header + ", " + query},
		{"repeated-header", "path: {value: /a}, headers: [{name: a, value: b}, {name: A, value: c}]"},
		{"query", "path: {value: /a}, " + query},
		{"prefix", "path: {value: /a}"},
		{"root-and-all-else", "method: GET, " + header + ", " + query},
		{"root", ""},
	}
	var rules, want []string
	for _, r := range ranked {
		rules, want = append(rules, fmt.Sprintf("name: %s, matches: [{%s}], %s", r[0], r[1], toV2)), append(want, "r/"+r[0])
	}
	slices.Reverse(rules)
	objects, _ := read(t, route(HTTPRoute, "name: r", web, rules...))
	expectOrder(t, objects, "default", 80, strings.Join(want, " "))
}

func TestTiesGoToTheOldestRouteThenByNameThenToTheFirstRule(t *testing.T) {
	const old, young = ", creationTimestamp: 2026-01-01T00:00:00Z", ", creationTimestamp: 2026-02-01T00:00:00Z"
	objects, _ := read(t,
		route(HTTPRoute, "name: b"+young, web, toV2, "matches: [{path: {value: /a}}, {}], "+toV2),
		route(HTTPRoute, "name: a"+young, web+", "+onPort(80), toV2),
		route(HTTPRoute, "name: z"+old, web, toV2))
	expectOrder(t, objects, "default", 80, "b/1 z/0 a/0 b/0 b/1")
}

func TestGRPCMatchesAreOrderedByServiceMethodAndHeaders(t *testing.T) {
	objects, _ := read(t, route(GRPCRoute, "name: r", web, "name: all",
		"name: header, matches: [{headers: [{name: a, value: b}]}]",
		"name: method, matches: [{method: {method: Add}}]",
		"name: service, matches: [{method: {service: shop.Cart}}]",
		"name: both, matches: [{method: {service: shop.Cart, method: Add}}]"))
	expectOrder(t, objects, "default", 90, "r/both r/service r/method r/header r/all")
}

func TestConsumerRoutesReplaceProducerRoutesForTheirNamespaceAndPort(t *testing.T) {
	objects, _ := read(t, route(HTTPRoute, "name: producer", web, toV2), route(HTTPRoute, "name: consumer, namespace: shop", onPort(80), toV2))
	expectOrder(t, objects, "shop", 80, "consumer/0")
	expectOrder(t, objects, "shop", 90, "producer/0")
	expectOrder(t, objects, "default", 80, "producer/0")
	expectOrder(t, objects, "other", 80, "producer/0")
	expectOrder(t, objects, "other", 443, "")
}

func TestAGRPCRouteTakesOnlyItsOwnPortAndOnlyFromItsOwnNamespace(t *testing.T) {
	objects, routes := read(t,
		route(HTTPRoute, "name: everywhere", web, toV2), route(HTTPRoute, "name: loser", onPort(90), toV2),
		route(HTTPRoute, "name: consumer, namespace: shop", onPort(90), toV2), route(GRPCRoute, "name: grpc", onPort(90), toV2))
	expectOrder(t, objects, "default", 80, "everywhere/0")
	expectOrder(t, objects, "default", 90, "grpc/0")
	expectOrder(t, objects, "shop", 90, "consumer/0")
	expectStatus(t, objects, routes[0], "", "to port 80. GRPCRoute default/grpc has port 90")
	expectStatus(t, objects, routes[1], "Accepted=Conflicted", "GRPCRoute default/grpc has port 90")
	expectStatus(t, objects, routes[2], "", "in the namespace shop to port 90")
	expectStatus(t, objects, routes[3], "", "")
}

// expectStatus wants the conditions that are not as in a healthy route to be "Type=Reason ...", and some message to hold a text.
func expectStatus(t *testing.T, objects *Objects, route *Route, unhealthy, text string) {
	t.Helper()
	var got []string
	var messages string
	for _, condition := range Evaluate(objects, route).Parents[0].Conditions {
		if (condition.Status == "True") == (condition.Type == "PartiallyInvalid") {
			got = append(got, condition.Type+"="+condition.Reason)
		}
		if condition.ObservedGeneration != 7 || condition.Type == "PartiallyInvalid" && !strings.HasPrefix(condition.Message, "Dropped Rule") {
			t.Errorf("%s: %+v", route, condition)
		}
		messages += condition.Message + "\n"
	}
	if strings.Join(got, " ") != unhealthy || !strings.Contains(messages, text) {
		t.Errorf("%s: got %v with\n%swant [%s] with %q", route, got, messages, unhealthy, text)
	}
}

func TestAParentThatCannotHaveRoutesIsReported(t *testing.T) {
	for parent, want := range map[string][2]string{
		`group: core, kind: Service, name: web`:                           {"", "to port 80, 90"},
		`group: "", kind: Service, name: web, sectionName: grpc`:          {"", "to port 90"},
		`kind: Service, name: web`:                                        {"Accepted=UnsupportedValue", `write both group: ""`},
		`group: "", kind: service, name: web`:                             {"Accepted=UnsupportedValue", "kind: Service"},
		`group: "", kind: Service, name: wbe`:                             {"Accepted=NoMatchingParent", "no Service default/wbe"},
		`group: "", kind: Service, name: web, port: 53`:                   {"Accepted=NoMatchingParent", "it has 80 (http), 90 (grpc), 443 (https)"},
		`group: "", kind: Service, name: web, port: 80, sectionName: tcp`: {"Accepted=NoMatchingParent", "no such TCP port"},
		`group: "", kind: Service, name: web, port: 443`:                  {"Accepted=UnsupportedValue", "appProtocol: http"},
		`group: "", kind: Service, name: headless`:                        {"Accepted=NoMatchingParent", "headless"},
		`group: "", kind: Service, name: alias`:                           {"Accepted=NoMatchingParent", "ExternalName"},
	} {
		objects, routes := read(t, route(HTTPRoute, "name: r", "{name: a-gateway}, {"+parent+"}", toV2))
		expectStatus(t, objects, routes[0], want[0], want[1])
		if entries := Evaluate(objects, routes[0]).Parents; len(entries) != 1 {
			t.Errorf("%s: the Gateway has an entry too: %v", parent, entries)
		}
		if governs := order(objects, "default", 90) != ""; governs != (want[0] == "") {
			t.Errorf("%s: governs is %v", parent, governs)
		}
	}
}

func TestABackendThatLeadsNowhereIsReported(t *testing.T) {
	for rule, want := range map[string][2]string{
		"backendRefs: [{name: headless, port: 80}]":                                                       {"", ""},
		"backendRefs: [{name: v3, port: 80}]":                                                             {"BackendNotFound", "backendRefs[0]: there is no Service default/v3; its requests get 500"},
		"backendRefs: [{name: v2, port: 80}, {name: v3, port: 1, weight: 0}]":                             {"BackendNotFound", "once it has a weight"},
		"backendRefs: [{name: v2, port: 8080}]":                                                           {"BackendNotFound", "no TCP port 8080: it has 80"},
		"backendRefs: [{name: v2}]":                                                                       {"BackendNotFound", "needs the port"},
		"backendRefs: [{name: alias, port: 80}]":                                                          {"BackendNotFound", "ExternalName"},
		"backendRefs: [{name: web, port: 443}]":                                                           {"UnsupportedProtocol", "other than HTTP"},
		"backendRefs: [{name: v2, kind: ServiceImport, port: 80}]":                                        {"InvalidKind", "not a ServiceImport"},
		toV2 + ", filters: [{type: RequestMirror, requestMirror: {backendRef: {name: v3, port: 80}}}]":    {"BackendNotFound", "nothing is mirrored"},
		toV2 + ", filters: [{type: ExtensionRef, extensionRef: {group: a.example, kind: Auth, name: a}}]": {"InvalidKind", "its requests get 500"},
	} {
		objects, routes := read(t, route(HTTPRoute, "name: r", web, rule))
		if want[0] != "" {
			want[0] = "ResolvedRefs=" + want[0]
		}
		expectStatus(t, objects, routes[0], want[0], want[1])
	}
}

func TestNothingWrongOrUnsupportedInARuleIsIgnored(t *testing.T) {
	filter := func(kind, settings string) string {
		field := strings.Replace(strings.ToLower(kind[:1])+kind[1:], "uRL", "url", 1)
		return fmt.Sprintf("filters: [{type: %s, %s: {%s}}]", kind, field, settings)
	}
	const unsupported, malformed = false, true
	for _, c := range []struct {
		rule      string
		effect    Effect
		malformed bool
		text      string
	}{
		{"sessionPersistence: {type: Cookie}", RuleDropped, unsupported, "session persistence is not supported"},
		{"matches: [{path: {type: RegularExpression, value: '/(?=a)'}}]", RuleDropped, unsupported, "RE2"},
		{"matches: [{headers: [{name: a, type: RegularExpression, value: '(a{99}){9}(b{99}){9}(c{99}){9}(d{99}){9}(e{99}){9}'}]}]", RuleDropped, unsupported, "instructions"},
		{"matches: [{path: {type: Prefix, value: /a}}]", RuleDropped, malformed, "none of Exact, PathPrefix, RegularExpression"},
		{"matches: [{path: {value: api}}]", RuleDropped, malformed, "must start with a slash"},
		{"matches: [{path: {value: '/a?b=c'}}]", RuleDropped, malformed, "have no query"},
		{"matches: [{path: {value: /a/../b}}]", RuleDropped, malformed, "segment"},
		{"matches: [{method: get}]", RuleDropped, malformed, "none of GET"},
		{"matches: [{headers: [{name: 'a b', value: c}]}]", RuleDropped, malformed, "not a valid name"},
		{"matches: [{queryParams: [{name: a}]}]", RuleDropped, malformed, "no value"},
		{"name: My Rule", RuleDropped, malformed, "lower-case"},
		{"backendRefs: [{name: v2, port: 80, weight: -1}]", RuleDropped, malformed, "from 0 to 1000000"},
		{"timeouts: {request: 1.5s}", RuleDropped, malformed, "1s500ms"},
		{"timeouts: {request: 10}", RuleDropped, malformed, "not a duration"},
		{"timeouts: {request: 1s, backendRequest: 2s}", RuleDropped, malformed, "longer than"},
		{"retry: {codes: [200]}", RuleDropped, malformed, "400 to 599"},
		{"retry: {attempts: 101}", RuleDropped, unsupported, "at most 100"},
		{"filters: [{type: CORS, cors: {}}]", RequestsFail, unsupported, "CORS filter is not supported"},
		{"filters: [{type: ExternalAuth, externalAuth: {}}]", RequestsFail, unsupported, "ExternalAuth filter is not supported"},
		{"filters: [{type: Compress}]", RequestsFail, malformed, "none of"},
		{"filters: [{type: URLRewrite}]", RequestsFail, malformed, "needs the field urlRewrite"},
		{"filters: [{type: URLRewrite, urlRewrite: {}, cors: {}}]", RequestsFail, malformed, "cannot have this field"},
		{filter("RequestHeaderModifier", "set: [{name: Host, value: a}]"), RequestsFail, unsupported, "URLRewrite"},
		{filter("RequestHeaderModifier", "set: [{name: Outrigger-Client-Id, value: a}]"), RequestsFail, unsupported, "cannot be changed"},
		{filter("ResponseHeaderModifier", "remove: [content-length]"), RequestsFail, unsupported, "cannot be changed"},
		{filter("ResponseHeaderModifier", `add: [{name: a, value: "b\r\nc: d"}]`), RequestsFail, unsupported, "line break"},
		{filter("URLRewrite", "path: {type: ReplaceFullPath, replaceFullPath: 'a b'}"), RequestsFail, unsupported, "must start with a slash"},
		{filter("URLRewrite", "path: {type: ReplaceFullPath, replacePrefixMatch: /}"), RequestsFail, malformed, "give the type"},
		{"matches: [{path: {type: Exact}}], " + filter("URLRewrite", "path: {type: ReplacePrefixMatch, replacePrefixMatch: /}"), RequestsFail, malformed, "exactly one match"},
		{filter("RequestRedirect", "statusCode: 200"), RequestsFail, malformed, "none of"},
		{filter("RequestRedirect", "hostname: 'a:80'"), RequestsFail, malformed, "lower-case"},
		{toV2 + ", " + filter("RequestRedirect", ""), RequestsFail, malformed, "no backends"},
	} {
		alone, routes := read(t, route(HTTPRoute, "name: r", web, c.rule))
		expectStatus(t, alone, routes[0], "Accepted=UnsupportedValue", c.text)
		if problem := routes[0].Problems[0]; problem.Effect != c.effect || problem.Malformed != c.malformed {
			t.Errorf("%s: %+v", c.rule, problem)
		}
		// A route that has lost every rule leaves the Service as it was, but a filter is never skipped.
		governing := Governing(alone, "default", Name{"default", "web"}, 80)
		if fails := len(governing) > 0 && governing[0].Rules[0].Invalid; fails != (c.effect == RequestsFail) || !fails && len(governing) > 0 {
			t.Errorf("%s: governed by %v", c.rule, governing)
		}
		beside, routes := read(t, route(HTTPRoute, "name: r", web, toV2, c.rule))
		expectStatus(t, beside, routes[0], "PartiallyInvalid=UnsupportedValue", "spec.rules[1]")
	}
}

func TestAFilterThatABackendCannotHaveFailsOnlyItsShare(t *testing.T) {
	objects, routes := read(t, route(HTTPRoute, "name: r", web,
		"backendRefs: [{name: web, port: 80}, {name: v2, port: 80, filters: [{type: RequestRedirect, requestRedirect: {}}]}]"))
	expectStatus(t, objects, routes[0], "PartiallyInvalid=UnsupportedValue", "put the filter on the rule")
	if rule := routes[0].Rules[0]; rule.Invalid || rule.Backends[0].Invalid || !rule.Backends[1].Invalid {
		t.Errorf("%+v", rule)
	}
}

func TestAFieldThatKubectlWouldRefuseIsAnErrorOnlyInARouteForTheMesh(t *testing.T) {
	const head = "kind: HTTPRoute\nspec:\n  parentRefs: [" + web + "]\n  rules:\n"
	for text, want := range map[string]string{
		head + "  - match: []":                                       `r.yaml:5: an item of rules has no field "match": did you mean matches?`,
		head + "  - backendRefs: []\n    backendRefs: []":            `r.yaml:6: "backendRefs" appears twice in an item of rules; is a dash missing before an item?`,
		head + "  - backendRefs: [{weight: 10%}]":                    `r.yaml:5: weight must be a whole number, not "10%"`,
		"kind: GRPCRoute\nspec: {parentRef: []}":                     `r.yaml:2: spec has no field "parentRef": did you mean parentRefs?`,
		"kind: HTTPRoute\nspec: {parentRefs: [{name: g}], newer: 1}": "<nil>",
	} {
		written, err := manifest.Parse("r.yaml", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Decode(written[0]); fmt.Sprint(err) != want {
			t.Errorf("got  %v\nwant %s", err, want)
		}
	}
}
