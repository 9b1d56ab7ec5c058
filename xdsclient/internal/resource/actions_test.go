package resource

import (
	"strings"
	"testing"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/google/go-cmp/cmp"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
)

func withRoute(match, action string) *routev3.RouteConfiguration {
	return xdstest.Routes("x", `{"match": {`+match+`}, `+action+`}`)
}

func firstRoute(t *testing.T, in *routev3.RouteConfiguration) mesh.Route {
	t.Helper()
	return decode[*Routes](t, in).Hosts[0].Routes[0]
}

func regex(pattern, substitution string) string {
	return `"regex_rewrite": {"pattern": {"regex": "` + pattern + `"}, "substitution": "` + substitution + `"}`
}

func TestARewriteReplacesWhatItsRouteMatched(t *testing.T) {
	for _, c := range []struct{ match, rewrite, from, want string }{
		{`"prefix": "/a/"`, `"prefix_rewrite": "/b/"`, "/a/x?q=1", "/b/x?q=1"},
		{`"prefix": "/a/"`, `"prefix_rewrite": "/"`, "/a/", "/"},
		{`"prefix": "/"`, `"prefix_rewrite": "/v2/"`, "/x", "/v2/x"},
		{`"prefix": ""`, `"prefix_rewrite": "/v2"`, "/x", "/v2/x"},
		{`"prefix": "/"`, `"prefix_rewrite": "/v2/"`, "*", "*"},
		{`"prefix": "/a", "case_sensitive": false`, `"prefix_rewrite": "/b"`, "/Ax", "/bx"},
		{`"path": "/a"`, `"prefix_rewrite": "/"`, "/a?q", "/?q"},
		{`"safe_regex": {"regex": "/a.*"}`, `"prefix_rewrite": "/b"`, "/abc?q", "/b?q"},
		{`"path_separated_prefix": "/a"`, `"prefix_rewrite": "/"`, "/a/x", "/x"},
		{`"path_separated_prefix": "/a"`, `"prefix_rewrite": "/"`, "/a?q", "/?q"},
		{`"path_separated_prefix": "/a"`, `"prefix_rewrite": "/b"`, "/a/", "/b/"},
		{`"prefix": "/"`, `"prefix_rewrite": "/a b\r\n/é/"`, "/x", "/a%20b%0D%0A/%C3%A9/x"},
		{`"prefix": "/"`, regex(`^.*$`, `/$1`), "/a/b?q", "/$1?q"},
		{`"prefix": "/"`, regex(`^/(\\w+)/(\\w+)`, `/\\2$x/\\1a\\\\`), "/a/b/c?q=/d/e", `/b$x/aa\/c?q=/d/e`},
		{`"prefix": "/"`, regex(`o`, `0`), "/foo", "/f00"},
		{`"prefix": "/"`, regex(`^/a/?`, ``), "/a/x", "/x"},
	} {
		route := firstRoute(t, withRoute(c.match, `"route": {"cluster": "c", `+c.rewrite+`}`))
		if got := route.Path.Apply(c.from); got != c.want {
			t.Errorf("%s with %s: %s became %s, want %s", c.match, c.rewrite, c.from, got, c.want)
		}
	}
}

func TestARedirectChangesOnlyWhatItNames(t *testing.T) {
	for _, c := range []struct{ redirect, authority, want string }{
		{``, "web:8080", "http://web:8080/a/x?q"},
		{`"https_redirect": true`, "web:80", "https://web/a/x?q"},
		{`"scheme_redirect": "HTTPS"`, "web:8080", "https://web:8080/a/x?q"},
		{`"scheme_redirect": "https", "port_redirect": 443`, "web:8080", "https://web/a/x?q"},
		{`"scheme_redirect": "https", "port_redirect": 80`, "web", "https://web:80/a/x?q"},
		{`"port_redirect": 80`, "[fd00::1]:8080", "http://[fd00::1]/a/x?q"},
		{`"host_redirect": "example.org"`, "web:8080", "http://example.org/a/x?q"},
		{`"host_redirect": "example.org:81", "port_redirect": 82`, "web", "http://example.org:82/a/x?q"},
		{`"path_redirect": "/b"`, "web", "http://web/b?q"},
		{`"path_redirect": "/b?r", "strip_query": true`, "web", "http://web/b?r"},
		{`"prefix_rewrite": "/b/", "strip_query": true`, "web", "http://web/b/x"},
		{regex(`x`, `y`), "web", "http://web/a/y?q"},
	} {
		route := firstRoute(t, withRoute(`"prefix": "/a/"`, `"redirect": {`+c.redirect+`}`))
		if got := route.Answer.Redirect.Location("http", c.authority, "/a/x?q"); got != c.want {
			t.Errorf("%s: got %s, want %s", c.redirect, got, c.want)
		}
	}
	for code, want := range map[string]int{"MOVED_PERMANENTLY": 301, "FOUND": 302, "SEE_OTHER": 303, "TEMPORARY_REDIRECT": 307, "PERMANENT_REDIRECT": 308} {
		if got := firstRoute(t, withRoute(`"prefix": ""`, `"redirect": {"response_code": "`+code+`"}`)).Answer.Status; got != want {
			t.Errorf("%s is %d", code, got)
		}
	}
}

func TestTheInnermostMirrorsAndHostApply(t *testing.T) {
	routes := decode[*Routes](t, withHost(`"domains": ["*"], "request_mirror_policies": [{"cluster": "outer"}], "routes": [
		{"match": {"prefix": "/a"}, "route": {"cluster": "a"}},
		{"match": {"prefix": "/b"}, "route": {"host_rewrite_literal": "route",
			"weighted_clusters": {"clusters": [{"name": "a", "weight": 1, "host_rewrite_literal": "own"}, {"name": "b", "weight": 1}]},
			"request_mirror_policies": [
				{"cluster": "b", "runtime_fraction": {"default_value": {"numerator": 25}}, "disable_shadow_host_suffix_append": true},
				{"cluster": "never", "runtime_fraction": {"default_value": {"numerator": 0}}}]}}]`))
	first, second := routes.Hosts[0].Routes[0], routes.Hosts[0].Routes[1]
	want := []mesh.Mirror{
		{Target: mesh.Target{Cluster: &mesh.Cluster{Name: "outer"}, Weight: 1}, Share: 1, HostSuffix: "-shadow"},
		{Target: mesh.Target{Cluster: &mesh.Cluster{Name: "b"}, Weight: 1, Host: "route"}, Share: 0.25},
	}
	if diff := cmp.Diff(want, append(first.Mirrors, second.Mirrors...)); diff != "" {
		t.Error(diff)
	}
	if second.Targets[0].Host != "own" || second.Targets[1].Host != "route" {
		t.Errorf("the targets are %+v", second.Targets)
	}
	if strings.Join(routes.Clusters, " ") != "a b outer" || routes.Forwarded["outer"] || !routes.Forwarded["b"] {
		t.Errorf("the clusters are %v, of which %v are forwarded to", routes.Clusters, routes.Forwarded)
	}
}

func TestARouteKnowsItsRuleAndBackoff(t *testing.T) {
	in := withAction(`"retry_policy": {"retry_back_off": {"base_interval": "0.1s"}}`)
	in.VirtualHosts[0].Routes[0].Metadata = xdswire.Route{Kind: "HTTPRoute", Name: "shop/cart", Rule: "2", NoRetries: true}.Metadata()
	route := firstRoute(t, in)
	if route.Rule.String() != "rule 2 of HTTPRoute shop/cart" || *route.Policy.Retries != 0 || *route.Backoff != (mesh.Backoff{Base: time.Second / 10, Max: time.Second}) {
		t.Errorf("got %+v", route)
	}
}

func TestAnActionThatCannotBeCarriedOutIsRefused(t *testing.T) {
	for want, action := range map[string]string{
		"are both set":           `"route": {"cluster": "c", "prefix_rewrite": "/", ` + regex("a", "b") + `}`,
		"the pattern is empty":   `"route": {"cluster": "c", "regex_rewrite": {}}`,
		"number of a group":      `"route": {"cluster": "c", ` + regex("(a)", `\\2`) + `}`,
		"missing closing )":      `"redirect": {` + regex("(", "") + `}`,
		`"a\r\nb" is not a host`: `"route": {"cluster": "c", "host_rewrite_literal": "a\r\nb"}`,
		`"a/b" is not a host`:    `"redirect": {"host_redirect": "a/b"}`,
		"is not a scheme":        `"redirect": {"scheme_redirect": "a b"}`,
		"65536 is not a port":    `"redirect": {"port_redirect": 65536}`,
		"status 101":             `"direct_response": {"status": 101}`,
		"must be inline":         `"direct_response": {"status": 200, "body": {"filename": "body.txt"}}`,
		"more than 65536 bytes":  `"direct_response": {"status": 200, "body": {"inline_string": "` + strings.Repeat("x", maxAnswerBytes+1) + `"}}`,
		"cluster_header":         `"route": {"cluster": "c", "request_mirror_policies": [{"cluster_header": "h"}]}`,
		"retry_back_off":         `"route": {"cluster": "c", "retry_policy": {"retry_back_off": {"base_interval": "2s", "max_interval": "1s"}}}`,
	} {
		if err := decodeWith(&Decoder{}, withRoute(`"prefix": "/"`, action)).Err; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
