package admin_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

// canaryPage is what the manual's page on canaries tells a user to apply and to ask.
type canaryPage struct {
	// routes are those for kubectl, for trying the canary first, for Argo Rollouts and from Flagger.
	routes []string
	// queries are in pairs, the share of failures and then the latency, with their variables filled in.
	queries []string
}

func readCanaryPage(t *testing.T) (page canaryPage) {
	text, err := os.ReadFile(filepath.Join(harness.Root(), "docs/canary.md"))
	harness.Must(t, err)
	variables := strings.NewReplacer("{{args.backend}}", "sample/web-canary:80", "{{ namespace }}", "sample", "{{ target }}", "web", "{{ interval }}", "2m")
	for _, block := range regexp.MustCompile("(?s)(```promql|```yaml|<<END)\n(.*?)\n(```|END)\n").FindAllStringSubmatch(string(text), -1) {
		if block[1] == "```promql" {
			page.queries = append(page.queries, block[2])
			continue
		}
		for document := range strings.SplitSeq(block[2], "\n---\n") {
			var object struct {
				Kind string
				Spec struct {
					Query   string
					Metrics []struct {
						Provider struct{ Prometheus struct{ Query string } }
					}
					Service struct{ GatewayRefs json.RawMessage }
				}
			}
			harness.Must(t, yaml.Unmarshal([]byte(document), &object))
			switch object.Kind {
			case "HTTPRoute":
				page.routes = append(page.routes, strings.Replace(document, "{name: web}", "{name: web, namespace: sample}", 1))
			case "Canary":
				page.routes = append(page.routes, fmt.Sprintf(flaggersRoute, object.Spec.Service.GatewayRefs))
			case "MetricTemplate":
				page.queries = append(page.queries, variables.Replace(object.Spec.Query))
			case "AnalysisTemplate":
				for _, metric := range object.Spec.Metrics {
					page.queries = append(page.queries, variables.Replace(metric.Provider.Prometheus.Query))
				}
			}
		}
	}
	if len(page.routes) != 4 || len(page.queries) != 6 {
		t.Fatalf("found %d routes and %d queries, want 4 and 6", len(page.routes), len(page.queries))
	}
	return page
}

// flaggersRoute has the shape of the one that Flagger writes for a Canary at its last step, with the Canary's gatewayRefs as its parents.
const flaggersRoute = `apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web, namespace: sample}
spec:
  parentRefs: %s
  rules:
  - matches: [{path: {type: PathPrefix, value: /}}]
    backendRefs:
    - {group: "", kind: Service, name: web-primary, port: 80, weight: 50}
    - {group: "", kind: Service, name: web-canary, port: 80, weight: 50}
`

// A canaryLab has the Services that the page names, with one stable pod and one canary.
type canaryLab struct {
	*harness.Lab
	t              *testing.T
	stable, canary *harness.Pod
	web            *harness.Service
}

func newCanaryLab(t *testing.T) canaryLab {
	l := canaryLab{Lab: harness.New(t), t: t}
	pods := l.PodsOf(harness.PodSpec{Name: "stable", Namespace: "sample"}, harness.PodSpec{Name: "canary", Namespace: "sample"})
	l.stable, l.canary = pods[0], pods[1]
	l.stable.ServeWeb(8080)
	l.canary.ServeWeb(8080)
	service := func(name string, pod *harness.Pod) *harness.Service {
		return l.Service(harness.ServiceSpec{Name: name, Namespace: "sample", Ports: harness.Ports("http", 80, 8080)}, pod)
	}
	l.web = service("web", l.stable)
	service("web-primary", l.stable)
	service("web-canary", l.canary)
	return l
}

// apply returns a new client, which cannot have seen an earlier route.
func (l canaryLab) apply(route, client string) *harness.Pod {
	l.WriteManifest("route.yaml", route)
	return l.Pod(harness.PodSpec{Name: client, Namespace: "sample"})
}

func TestTheCanaryPagesRoutesDoWhatItSays(t *testing.T) {
	t.Parallel()
	routes := readCanaryPage(t).routes
	l := newCanaryLab(t)
	// Each range of 400 calls is over five standard deviations wide on either side.
	split := func(client *harness.Pod, least, most int) {
		t.Helper()
		if got := harness.Count(t, 400, client.HTTP1Caller(l.web.URL("/")))["canary"]; got < least || got > most {
			t.Errorf("%s: the canary answered %d of 400, want %d to %d", client.Name, got, least, most)
		}
	}
	split(l.apply(routes[0], "kubectl"), 8, 76)
	split(l.apply(routes[2], "argo"), 0, 0)
	split(l.apply(routes[3], "flagger"), 145, 255)

	client := l.apply(routes[1], "tester")
	for _, c := range []struct{ method, header, want string }{
		{http.MethodGet, "true", "canary"},
		{http.MethodPost, "true", "canary"},
		{http.MethodPost, "false", "stable"},
	} {
		request, err := http.NewRequestWithContext(harness.Context(t), c.method, l.web.URL("/"), nil)
		harness.Must(t, err)
		request.Header.Set("X-Canary", c.header)
		response, err := client.HTTP1().Do(request)
		harness.Must(t, err)
		response.Body.Close()
		if got := response.Header.Get(testapp.NameHeader); got != c.want {
			t.Errorf("%s with x-canary: %s was answered by %q, want %s", c.method, c.header, got, c.want)
		}
	}
	before := l.canary.App.Requests()
	split(client, 0, 0)
	harness.Eventually(t, func() error {
		if copies := l.canary.App.Requests() - before; copies < 36 || copies > 124 {
			return fmt.Errorf("the canary got copies of %d of 400 requests, want about 80", copies)
		}
		return nil
	})
}

func TestTheCanaryPagesQueriesJudgeTheCanaryAlone(t *testing.T) {
	t.Parallel()
	page := readCanaryPage(t)
	l := newCanaryLab(t)
	// The canary's p99 is at least the lower end of the bucket that this falls in.
	const delay, leastP99 = 30 * time.Millisecond, 0.025
	l.canary.App.SetDelay(delay)
	client := l.apply(page.routes[3], "client")
	// call goes on until the canary has answered n requests, and then scrapes the caller's sidecar.
	answered := 0
	call := func(n, status int) harness.Metrics {
		for want := answered + n; answered < want; {
			if client.Get(l.web.URL(fmt.Sprint("/?status=", status))).Header.Get(testapp.NameHeader) == "canary" {
				answered++
			}
		}
		var scrape harness.Metrics
		harness.Eventually(t, func() error {
			scrape = client.Metrics()
			if got := scrape.Sum("outrigger_route_requests_total", `backend="sample/web-canary:80"`); got != float64(answered) {
				return fmt.Errorf("%v of the canary's %d requests are counted", got, answered)
			}
			return nil
		})
		return scrape
	}
	first := call(1, http.StatusOK)
	healthy := call(4, http.StatusOK)
	failedOnce := call(1, http.StatusInternalServerError)
	call(6, http.StatusOK)
	failing := call(2, http.StatusInternalServerError)

	tests := "tests:\n"
	for _, c := range []struct {
		name          string
		before, after harness.Metrics
		// The percentage of failures, or "" where the queries must give nothing.
		failures string
	}{
		{"healthy", first, healthy, "0"},
		{"failing", failedOnce, failing, "25"},
		{"idle", failing, failing, ""},
	} {
		tests += fmt.Sprintf("- name: %s\n  interval: 1m\n  input_series:\n", c.name)
		for series, value := range c.after {
			if strings.HasPrefix(series, "outrigger_route_") {
				// The sidecar has run for long, so that rate() does not cut its range short where a counter would have been 0.
				tests += fmt.Sprintf("  - {series: %q, values: '%v %v'}\n", series, 1000+c.before[series], 1000+value)
			}
		}
		tests += "  promql_expr_test:\n"
		for i, query := range page.queries {
			want := "[{labels: '{}', value: 1}]"
			switch {
			case c.failures == "":
				want = "[]"
			case i%2 == 0:
				query = fmt.Sprintf("round(100 * (%s)) == bool %s", query, c.failures)
			default:
				query = fmt.Sprintf("(%s) >= bool %v", query, leastP99)
			}
			tests += fmt.Sprintf("  - {expr: %q, eval_time: 1m, exp_samples: %s}\n", query, want)
		}
	}
	promtool(t, map[string][]byte{"tests.yaml": []byte(tests)}, "", "test", "rules", "tests.yaml")
}
