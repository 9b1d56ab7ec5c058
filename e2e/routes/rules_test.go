package routes

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

func TestRules(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.run("the most specific one applies, and explain names it", precedence)
	s.run("a bad backend fails only its own share", badBackends)
	s.run("gRPC calls are matched by method, and fail with gRPC's statuses", grpcCalls)
	s.run("filters change the request and the reply", filters)
	s.run("redirects are answered by the caller's sidecar", redirects)
	s.run("retries follow their codes, attempts and backoff", retries)
	s.run("a mirror gets its share and holds nothing up", mirrors)
	s.run("a rule's timeout beats the backend's, and the pod's beats both", timeouts)
}

func precedence(t *testing.T, s shop) {
	var rules []string
	// The least specific come first, so that their order decides nothing.
	for _, rule := range [][2]string{
		{"prefix", `{path: {value: /a}}`},
		{"query", `{path: {value: /a}, queryParams: [{name: q, value: "x y"}]}`},
		{"header", `{path: {value: /a}, headers: [{name: X-A, value: "1"}]}`},
		{"same-header", `{path: {value: /a}, headers: [{name: X-A, value: "1"}]}`},
		{"headers", `{path: {value: /a}, headers: [{name: x-a, value: "1"}, {name: x-b, type: RegularExpression, value: "[0-9]+"}]}`},
		{"method", `{path: {value: /a}, method: DELETE}`},
		{"longer", `{path: {value: /a/b/}}`},
		{"exact", `{path: {type: Exact, value: /a/b}}`},
		{"regex", `{path: {type: RegularExpression, value: "/r/[0-9]+"}}`},
	} {
		rules = append(rules, fmt.Sprintf(`{name: %s, matches: [%s], %s,
  filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {set: [{name: rule, value: %[1]s}]}}]}`, rule[0], rule[1], to("v1")))
	}
	front := s.routed(rules...)
	for _, c := range []struct {
		want, method, path string
		headers            []string
	}{
		{"prefix", "GET", "/a", nil},
		{"prefix", "GET", "/a/bc?q=x", []string{"x-b", "1"}},
		{"", "GET", "/ab", nil},
		{"query", "GET", "/a/?r=1&q=x%20y", nil},
		{"header", "GET", "/a?q=x+y", []string{"x-a", "1", "x-b", "1x"}},
		{"headers", "GET", "/a", []string{"x-a", "1", "x-b", "12"}},
		{"method", "DELETE", "/a", []string{"x-a", "1", "x-b", "12"}},
		{"longer", "DELETE", "/a/b/c", []string{"x-a", "1"}},
		{"exact", "GET", "/a/b?q=x+y", nil},
		{"regex", "GET", "/r/42?x", nil},
		{"", "GET", "/r/42x", nil},
	} {
		reply := s.do(c.method, front.URL(c.path), "", c.headers...)
		if got := reply.Header.Get("rule"); got != c.want || c.want == "" && outcome(reply) != "404 no-route" {
			t.Errorf("%+v: got %s from rule %q", c, outcome(reply), got)
		}
		query := url.Values{"addr": {front.Addr()}, "method": {c.method}, "path": {c.path}}
		for pair := range slices.Chunk(c.headers, 2) {
			query.Add("header", pair[0]+": "+pair[1])
		}
		explained := harness.AdminJSON[api.Explanation](s.caller, "/explain?"+query.Encode())
		if (explained.Route == nil) != (c.want == "") || explained.Route != nil && explained.Route.Rule != c.want {
			t.Errorf("%+v: explain says %q", c, explained.Verdict)
		}
	}
}

func badBackends(t *testing.T, s shop) {
	s.service("empty", nil)
	front := s.routed(`{backendRefs: [{name: v1, port: 80, weight: 2}, {name: absent, port: 80}, {name: empty, port: 80}, {name: v2, port: 80, weight: 0}]}`)
	const draws = 400
	got := s.outcomes(draws, front.URL("/"))
	if len(got) != 3 || !nearShare(got["v1"], draws, 0.5) || !nearShare(got["500 invalid-backend"], draws, 0.25) || !nearShare(got["503 no-endpoints"], draws, 0.25) {
		t.Errorf("got %v", got)
	}
	route := fmt.Sprintf(`route="default/%s"`, front.Name)
	s.awaitMetric(got["v1"], "route_requests_total", front, route, `rule="0"`, `backend="default/v1:80"`, `outcome="success"`)
	s.awaitMetric(got["v1"], "route_request_duration_seconds_count", front, `backend="default/v1:80"`)
	s.awaitMetric(got["503 no-endpoints"], "route_requests_total", front, `backend="default/empty:80"`, `outcome="failure"`)
	s.awaitMetric(got["500 invalid-backend"], "route_requests_total", front, `backend=""`, `outcome="failure"`)
	if findings := s.caller.Explain(front.Addr()).Findings; !slices.ContainsFunc(findings, func(f api.Finding) bool { return f.Code == api.InvalidBackend }) {
		t.Errorf("the findings are %+v", findings)
	}
	// With every backend down, the caller still gets a reply on a new connection, and not a refusal.
	down := s.routed(`{` + to("empty") + `}`)
	for range 3 {
		if got := outcome(s.caller.Get(down.URL("/"))); got != "503 no-endpoints" {
			t.Errorf("got %s", got)
		}
	}
}

func grpcCalls(t *testing.T, s shop) {
	front := s.service("grpc-front", nil, s.v1)
	s.writeRoute("GRPCRoute", front, grpcPort,
		`{matches: [{method: {service: grpc.testing.TestService, method: UnaryCall}}], backendRefs: [{name: v2, port: 9090}]}`,
		`{matches: [{method: {service: shop.Invalid}}], backendRefs: [{name: absent, port: 9090}]}`)
	address := addressOf(front, grpcPort)
	s.awaitRules(address)
	if got := harness.Count(t, 5, s.caller.GRPCCaller(address)); got["v2"] != 5 {
		t.Errorf("the calls went to %v", got)
	}
	conn := s.caller.GRPC(address)
	for method, want := range map[string]codes.Code{"/shop.Invalid/Get": codes.Unavailable, "/grpc.health.v1.Health/Check": codes.Unimplemented} {
		if err := conn.Invoke(harness.Context(t), method, &emptypb.Empty{}, &emptypb.Empty{}); status.Code(err) != want {
			t.Errorf("%s: got %v, want %v", method, err, want)
		}
	}
	s.want("v1", "GET", front.URL("/")) // the route governs only its own port
}

func filters(t *testing.T, s shop) {
	const headers = `{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-set, value: "100%"}, {name: x-level, value: rule}], add: [{name: x-add, value: b}], remove: [x-remove]}}`
	rewrite := func(prefix, filter string) string {
		return fmt.Sprintf(`{matches: [{path: {value: %s}}], filters: [{type: URLRewrite, urlRewrite: {%s}}, %s],
  backendRefs: [{name: v2, port: 80, filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-level, value: backend}]}},
    {type: ResponseHeaderModifier, responseHeaderModifier: {add: [{name: set-cookie, value: canary=1}], remove: [date]}}]}]}`, prefix, filter, headers)
	}
	front := s.routed(
		rewrite("/strip", `hostname: inner.test, path: {type: ReplacePrefixMatch, replacePrefixMatch: /}`),
		rewrite("/swap/", `hostname: inner.test, path: {type: ReplacePrefixMatch, replacePrefixMatch: /seen}`),
		rewrite("/full", `hostname: inner.test, path: {type: ReplaceFullPath, replaceFullPath: /seen}`))
	for _, client := range []*http.Client{s.caller.HTTP1(), s.caller.HTTP2()} {
		s.client = client
		for _, path := range []string{"/strip/seen", "/swap", "/full/any/thing"} {
			reply := s.do("GET", front.URL(path+"?q=1"), "", "X-Set", "old", "X-Add", "a", "X-Remove", "1")
			var seen testapp.Seen
			if err := json.Unmarshal([]byte(reply.Body), &seen); err != nil {
				t.Fatalf("%s: %v in %+v", path, err, reply)
			}
			got := fmt.Sprint(seen.Host, seen.URI, seen.Header["X-Set"], seen.Header["X-Add"], seen.Header["X-Remove"], seen.Header["X-Level"], reply.Header["Set-Cookie"], reply.Header["Date"])
			if want := "inner.test/seen?q=1[100%] [a b] [] [backend] [canary=1] []"; got != want {
				t.Errorf("%s over %s: got %s, want %s", path, seen.Proto, got, want)
			}
		}
	}
}

func redirects(t *testing.T, s shop) {
	cases := []struct{ filter, want string }{
		{`hostname: example.org`, "302 http://example.org/0/x?q"},
		{`scheme: https, statusCode: 301`, "301 https://HOST/1/x?q"},
		{`port: 8443, scheme: https, statusCode: 303`, "303 https://HOST:8443/2/x?q"},
		{`path: {type: ReplaceFullPath, replaceFullPath: /new}, statusCode: 307`, "307 http://HOST/new?q"},
		{`path: {type: ReplacePrefixMatch, replacePrefixMatch: /new/}, statusCode: 308`, "308 http://HOST/new/x?q"},
	}
	var rules []string
	for i, c := range cases {
		rules = append(rules, fmt.Sprintf(`{matches: [{path: {value: /%d}}], filters: [{type: RequestRedirect, requestRedirect: {%s}}]}`, i, c.filter))
	}
	front := s.routed(rules...)
	for i, c := range cases {
		reply := s.do("POST", front.URL(fmt.Sprintf("/%d/x?q", i)), "body")
		if got := fmt.Sprint(reply.Status, " ", reply.Header.Get("Location")); got != strings.Replace(c.want, "HOST", front.IPs[0].String(), 1) {
			t.Errorf("%s: got %s, want %s", c.filter, got, c.want)
		}
	}
}

// recorder is an application that keeps what it is sent.
type recorder struct {
	mu     sync.Mutex
	bodies map[string][]string
}

// newRecorder makes a Service whose application records each request, and then calls answer with the number of those
// that have had its path.
func (s shop) newRecorder(name string, port uint16, annotations harness.Annotations, answer func(w http.ResponseWriter, r *http.Request, nth int)) *recorder {
	rec := &recorder{bodies: map[string][]string{}}
	s.v2.For(s.t).ServeHandler(port, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		rec.mu.Lock()
		rec.bodies[r.URL.Path] = append(rec.bodies[r.URL.Path], string(body))
		nth := len(rec.bodies[r.URL.Path])
		rec.mu.Unlock()
		w.Header().Set(testapp.NameHeader, name)
		answer(w, r, nth)
	})
	s.Service(harness.ServiceSpec{Name: name, Ports: harness.Ports("http", 80, port), Annotations: annotations}, s.v2)
	return rec
}

func (r *recorder) seen(path string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.bodies[path])
}

func retries(t *testing.T, s shop) {
	annotations := harness.Annotations{"retry-on": "500", "retries": "1", "retry-budget": "off"}
	flaky := s.newRecorder("flaky", 8081, annotations, func(w http.ResponseWriter, r *http.Request, nth int) {
		switch last := r.URL.Path[strings.LastIndexByte(r.URL.Path, '/'):]; {
		case last == "/hangs-once" && nth == 1:
			<-r.Context().Done()
		case last == "/500":
			w.WriteHeader(http.StatusInternalServerError)
		case last == "/503" || last == "/fails-twice" && nth <= 2:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	const backoff = 100 * time.Millisecond
	front := s.routed(
		`{matches: [{path: {value: /rule}}], retry: {codes: [503], attempts: 2, backoff: 100ms}, `+to("flaky")+`}`,
		`{matches: [{path: {value: /timed}}], retry: {attempts: 5}, timeouts: {backendRequest: 1s}, `+to("flaky")+`}`,
		`{matches: [{path: {value: /short}}], retry: {codes: [503], backoff: 1h}, timeouts: {request: 1s}, `+to("flaky")+`}`,
		`{`+to("flaky")+`}`)
	for _, c := range []struct {
		method, path, want string
		attempts           int
	}{
		{"POST", "/rule/fails-twice", "flaky", 3},
		{"GET", "/rule/503", "503", 3},
		{"GET", "/rule/500", "500", 1},
		{"GET", "/service/500", "500", 2},
		{"GET", "/service/503", "503", 1},
	} {
		began := time.Now()
		got := outcome(s.do(c.method, front.URL(c.path), "body"))
		if seen := flaky.seen(c.path); got != c.want || !slices.Equal(seen, slices.Repeat([]string{"body"}, c.attempts)) {
			t.Errorf("%+v: got %s after the attempts %q", c, got, seen)
		}
		if took := time.Since(began); c.attempts == 3 && took < 2*backoff {
			t.Errorf("%+v: two retries took only %v", c, took)
		}
	}
	s.want("flaky", "GET", front.URL("/timed/hangs-once"))
	s.want("504 timeout", "GET", front.URL("/short/503"))
}

func mirrors(t *testing.T, s shop) {
	release := make(chan struct{})
	shadow := s.newRecorder("shadow", 8082, harness.Annotations{"eject-after": "off"}, func(w http.ResponseWriter, r *http.Request, _ int) {
		if r.URL.Path == "/all/held" {
			select {
			case <-release:
			case <-r.Context().Done():
			}
		}
		w.WriteHeader(http.StatusInternalServerError)
	})
	s.service("nobody", nil)
	mirror := func(service, share string) string {
		return `{type: RequestMirror, requestMirror: {backendRef: {name: ` + service + `, port: 80}` + share + `}}`
	}
	front := s.routed(
		`{name: all, matches: [{path: {value: /all}}], filters: [`+mirror("shadow", "")+`, `+mirror("nobody", "")+`], `+to("v1")+`}`,
		`{name: some, matches: [{path: {value: /some}}], filters: [`+mirror("shadow", ", percent: 25")+`], `+to("v1")+`}`)
	harness.Eventually(t, func() error {
		if got := s.caller.Explain(front.URL("/all")).Route.Filters; len(got) != 2 {
			return fmt.Errorf("the filters are %q", got)
		}
		return nil
	})

	body := strings.Repeat("x", 200<<10)
	if got := outcome(s.do("POST", front.URL("/all/held"), body)); got != "v1" {
		t.Errorf("while the mirror held its copy, the request got %s", got)
	}
	harness.Eventually(t, func() error {
		if seen := shadow.seen("/all/held"); !slices.Equal(seen, []string{body}) {
			return fmt.Errorf("the mirror has %d copies, or one that differs", len(seen))
		}
		return nil
	})
	close(release)
	s.awaitMetric(2, "route_requests_total", front, `rule="all"`, `mirror="true"`, `outcome="failure"`)

	const draws = 400
	if got := s.outcomes(draws, front.URL("/some")); got["v1"] != draws {
		t.Errorf("got %v", got)
	}
	harness.Eventually(t, func() error {
		if copies := len(shadow.seen("/some")); !nearShare(copies, draws, 0.25) {
			return fmt.Errorf("%d of %d requests were copied", copies, draws)
		}
		return nil
	})
	s.awaitMetric(draws+1, "requests_total", front, `outcome="success"`)
	s.awaitMetric(0, "requests_total", front, `outcome="failure"`)
}

func timeouts(t *testing.T, s shop) {
	s.service("hasty", harness.Annotations{"timeout": "50ms"}, s.v1)
	front := s.routed(
		`{matches: [{path: {value: /long}}], timeouts: {request: 1m}, `+to("hasty")+`}`,
		`{matches: [{path: {value: /none}}], timeouts: {request: 0s}, `+to("hasty")+`}`,
		`{matches: [{path: {value: /short}}], timeouts: {request: 50ms}, `+to("v1")+`}`,
		`{matches: [{path: {value: /attempt}}], timeouts: {backendRequest: 50ms}, `+to("v1")+`}`,
		`{matches: [{path: {value: /hasty}}], `+to("hasty")+`}`,
		`{`+to("v1")+`}`)
	for path, want := range map[string]string{
		"/long?delay=200ms": "v1", "/none?delay=200ms": "v1", "/other?delay=200ms": "v1",
		"/short?delay=30s": "504 timeout", "/attempt?delay=30s": "504 timeout", "/hasty?delay=30s": "504 timeout",
	} {
		s.want(want, "GET", front.URL(path))
	}
	s.caller.Annotate("timeout", "50ms")
	s.await("504 timeout", front.URL("/long?delay=200ms"))
	s.caller.Annotate("timeout", "off")
	s.await("v1", front.URL("/short?delay=200ms"))
	s.caller.Annotate("timeout", "")
	s.await("504 timeout", front.URL("/short?delay=200ms"))
	if findings := s.caller.Status().Findings; slices.ContainsFunc(findings, func(f api.Finding) bool { return f.Code == api.ConfigProblem }) {
		t.Errorf("the findings are %+v", findings)
	}
}
