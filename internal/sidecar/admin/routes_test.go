package admin

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// addEmpty adds a cluster with no endpoints to cart.
func (f *fixture) addEmpty(service string) *mesh.Cluster {
	config := &mesh.Cluster{Name: "service/" + service, Service: service}
	f.cart().Clusters = append(f.cart().Clusters, report.Cluster{Config: config})
	return config
}

// withRules gives cart rules as the controller does. The pods are those of cart-v1, and cart itself has none.
func withRules(f *fixture) []mesh.Route {
	v1 := f.cart().Clusters[0].Config
	v1.Service = "shop/cart-v1:80"
	rule := func(name string) *mesh.Rule { return &mesh.Rule{Kind: "HTTPRoute", Route: "shop/cart", Name: name} }
	exactly := func(text string) mesh.TextMatch { return mesh.TextMatch{Test: mesh.Exact, Text: text} }
	to := func(c *mesh.Cluster) mesh.Forwarding {
		return mesh.Forwarding{Targets: []mesh.Target{{Cluster: c, Weight: 1}}}
	}
	routes := []mesh.Route{
		{Rule: rule("beta"), Forwarding: to(v1), Match: mesh.Match{
			Path: mesh.TextMatch{Test: mesh.Prefix, Text: "/items/"}, Headers: []mesh.FieldMatch{{Name: ":method", Value: exactly("POST")}, {Name: "x-track", Value: exactly("beta")}},
		}},
		{Rule: rule("1"), Match: mesh.Match{Path: exactly("/old")}, Action: mesh.Respond, Answer: &mesh.Answer{Status: 301, Redirect: &mesh.Redirect{Scheme: "https"}}},
		{Match: mesh.Match{Headers: []mesh.FieldMatch{{Name: ":method"}}}, Action: mesh.Reject},
		{Forwarding: to(f.addEmpty("shop/cart:80"))},
	}
	routes[0].Path = &mesh.PathRewrite{Part: mesh.PathPrefix, Length: len("/items/"), Text: "/v2/"}
	routes[0].Policy.Timeout = new(time.Second)
	routes[0].Targets[0].Request = []mesh.HeaderChange{{Name: "authorization", Value: "hunter2"}}
	f.cart().Config.Hosts[0].Routes = routes
	return routes
}

func TestExplainNamesTheRuleThatARequestMatches(t *testing.T) {
	f := newFixture()
	withRules(f)
	const beta = "POST /items/7 matches rule beta of HTTPRoute shop/cart, and goes to shop/cart-v1:80."
	for _, c := range []struct {
		query url.Values
		says  []string
	}{
		{url.Values{"addr": {"cart:80"}, "method": {" post"}, "path": {"items/7?token=hunter2"}, "header": {"A:b", "X-Track: beta "}}, []string{
			beta, `the method is "POST"`, "changes the request's authorization", "The backend sees the path /v2/7.", "It sets timeout: 1s.", "Backends that can take calls: 3 of 3",
		}},
		{url.Values{"addr": {"shop/cart:80/items/7"}, "header": {"x-track:beta", "content-type: application/grpc"}}, []string{beta}},
		{url.Values{"addr": {"http://cart/old?a=1#top"}}, []string{"GET /old matches rule 1 of HTTPRoute shop/cart, and is redirected with 301 to https://cart/old?a=1."}},
		{url.Values{"addr": {"shop/cart:80"}}, []string{
			"GET / fails with no-route", `By rule 1 of HTTPRoute shop/cart, answer requests where the path is "/old" with 301 Moved Permanently.`,
			"Otherwise, answer every request with 404 no-route.", "Otherwise, send connections that are not HTTP to shop/cart:80",
		}},
	} {
		got := get[api.Explanation](t, f, "/explain?"+c.query.Encode())
		text := got.Verdict + "\n" + strings.Join(got.Steps, "\n")
		for _, phrase := range c.says {
			if !strings.Contains(text, phrase) || strings.Contains(text, "hunter2") {
				t.Errorf("%v: want %q, and no secret, in:\n%s", c.query, phrase, text)
			}
		}
		if len(got.Findings) > 0 || (got.Route == nil) != strings.Contains(got.Verdict, "no-route") {
			t.Errorf("%v: the route is %+v, and the findings are %+v", c.query, got.Route, got.Findings)
		}
	}
	for query, want := range map[string]string{"method=a+b": "is not a method", "path=/a+b": "is not a path", "header=x%3D1": "want NAME: VALUE"} {
		if got := get[api.Problem](t, f, "/explain?addr=cart:80&"+query); !strings.Contains(got.Error, want) {
			t.Errorf("%s: %q", query, got.Error)
		}
	}
}

func TestWhatIsWrongWithARoutesBackendIsOneFinding(t *testing.T) {
	for _, c := range []struct {
		code          api.Code
		says, verdict string
		fault         func(*fixture, *mesh.Route)
	}{
		{api.InvalidBackend, "rule beta of HTTPRoute shop/cart, 50% fail", "or an invalid backend (50%; fails with invalid-backend: no such port)", func(_ *fixture, r *mesh.Route) {
			r.Targets = append(r.Targets, mesh.Target{Cluster: &mesh.Cluster{Name: "invalid", Invalid: "no such port"}, Weight: 1})
		}},
		{api.NoEndpoints, "calls fail with no-endpoints", "shop/v2:80 (fails with no-endpoints)", func(f *fixture, r *mesh.Route) {
			r.Targets[0].Cluster = f.addEmpty("shop/v2:80")
		}},
		{api.FallingBack, "shop/v2:80 has no usable backend", "its fallback shop/cart-v1:80 takes the call", func(f *fixture, r *mesh.Route) {
			r.Targets[0].Cluster, r.Targets[0].Fallback = f.addEmpty("shop/v2:80"), r.Targets[0].Cluster
		}},
		{api.NoEndpoints, "This fallback", "goes to shop/cart-v1:80.", func(f *fixture, r *mesh.Route) { r.Targets[0].Fallback = f.addEmpty("shop/v2:80") }},
		{api.NoEndpoints, "This mirror", "goes to shop/cart-v1:80.", func(f *fixture, r *mesh.Route) {
			r.Mirrors = []mesh.Mirror{{Target: mesh.Target{Cluster: f.addEmpty("shop/v2:80")}, Share: 1}}
		}},
		{api.BadAnnotation, "outrigger.dev/windw", "goes to shop/cart-v1:80.", func(_ *fixture, r *mesh.Route) {
			r.Targets[0].Cluster.Annotations = policy.Annotations{"outrigger.dev/windw": "4"}
		}},
	} {
		f := newFixture()
		c.fault(f, &withRules(f)[0])
		got := get[api.Explanation](t, f, "/explain?addr=cart:80&method=POST&path=/items/7&header=x-track:beta")
		if len(got.Findings) != 1 || got.Findings[0].Code != c.code || !strings.Contains(got.Findings[0].Message, c.says) || !strings.Contains(got.Verdict, c.verdict) {
			t.Errorf("want %q and %q; got %q and %+v", c.says, c.verdict, got.Verdict, got.Findings)
		}
	}
}
