package tracing_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

// echoHeaders answers with the request's headers.
func echoHeaders(w http.ResponseWriter, r *http.Request) { r.Header.Write(w) }

func TestTheAnnotationsApplyLiveAndWithoutThemHeadersPassAsWithNoSidecar(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	pods := s.PodsOf(harness.PodSpec{Name: "web", Namespace: "shop"}, harness.PodSpec{Name: "cart", Namespace: "shop"})
	web, cart := pods[0], pods[1]
	cart.ServeHandler(8080, echoHeaders)
	client := web.HTTP1()
	arriving := func(headers ...string) string {
		lines := strings.Split(get(t, client, cart.URL(8080, "/"), headers...), "\r\n")
		return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return !strings.Contains(line, "Trace") && !strings.HasPrefix(line, "B3") }), "; ")
	}
	expectUnchanged := func(headers ...string) {
		t.Helper()
		if got := arriving(headers...); got != strings.Join(headers, "; ") {
			t.Errorf("%q arrived as %q", headers, got)
		}
	}
	traceID, header := sampled(0)

	s.AnnotateNamespace("shop", "trace-sample", "100%")
	web.AwaitReceiving("trace-sample", "100%")
	expectUnchanged()
	expectUnchanged("B3: "+traceID+"-"+clientSpan+"-1", header, "Tracestate: a=b")

	s.trace(web, cart)
	expectUnchanged("Traceparent: 00-" + traceID + "-" + clientSpan + "-00")
	started := strings.Split(arriving(), "-")
	spans := s.awaitSpans(t, started[1], 4)
	nodes := append(nodesOf(spans), node{"application", started[2], "cart"})
	if got := outline(nodes, ""); got != chain("web-sidecar server", "web-sidecar client", "cart-sidecar server", "cart-sidecar client", "cart") {
		t.Errorf("the tree is %s", got)
	}

	// The collector's own sidecar would trace every request, but not an export.
	s.collector.Annotate("trace-sample", "100%")
	s.collector.Annotate("trace-endpoint", s.endpoint)
	s.collector.AwaitReceiving("trace-endpoint", s.endpoint)
	s.AnnotateNamespace("shop", "trace-sample", "")
	for _, pod := range pods {
		pod.AwaitReceiving("trace-sample", "0")
	}
	expectUnchanged()
	arriving(header)
	s.awaitSpans(t, traceID, 4)

	s.AnnotateNamespace("shop", "trace-endpoint", "")
	for _, pod := range pods {
		pod.AwaitReceiving("trace-endpoint", "off")
	}
	expectUnchanged(header)
	s.collector.Sidecar.Signal(syscall.SIGTERM)
	harness.Must(t, s.collector.Sidecar.Wait(harness.Context(t)))
	if all := s.receiver.Spans(); len(all) != 8 {
		t.Errorf("%d spans in all: %v", len(all), all)
	}
}

func TestTheCollectorMayBeAnywhereAndGetsTheLastSpansAtTheExit(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	web := s.Pod(harness.PodSpec{Name: "web", Namespace: "shop"})
	outside := s.Pod(harness.PodSpec{Name: "outside", Outside: true})
	web.ServeHandler(otlpPort, s.receiver.ServeHTTP)
	outside.ServeHandler(otlpPort, s.receiver.ServeHTTP)
	s.collector.ServeHandler(8080, echoHeaders)
	for i, endpoint := range []string{"http://localhost:4318/", web.URL(otlpPort, ""), outside.URL(otlpPort, "/v1/traces"), s.endpoint} {
		web.Annotate("trace-endpoint", endpoint)
		web.AwaitReceiving("trace-endpoint", endpoint)
		traceID, header := sampled(i)
		get(t, web.HTTP1(), s.collector.URL(8080, "/"), header)
		if endpoint == s.endpoint {
			web.Sidecar.Signal(syscall.SIGTERM)
		}
		s.awaitSpans(t, traceID, 2)
	}
}

func TestAHungOrDeadCollectorFailsNoCallAndItsDropsAreCounted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	web := s.Pod(harness.PodSpec{Name: "web", Namespace: "shop", Annotations: harness.Annotations{"trace-sample": "100%"}})
	s.collector.ServeWeb(8080)
	s.collector.ServeHandler(8081, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	call := web.HTTP1Caller(s.collector.URL(8080, "/"))
	for _, c := range []struct {
		endpoint, reason string
		calls            int
	}{{s.collector.URL(9, ""), "export-failed", 1}, {s.collector.URL(8081, ""), "queue-full", 200}} {
		web.Annotate("trace-endpoint", c.endpoint)
		web.AwaitReceiving("trace-endpoint", c.endpoint)
		before := web.Metrics().Sum("outrigger_spans_dropped_total", fmt.Sprintf("reason=%q", c.reason))
		harness.Eventually(t, func() error {
			harness.Count(t, c.calls, call)
			if web.Metrics().Sum("outrigger_spans_dropped_total", fmt.Sprintf("reason=%q", c.reason)) == before {
				return fmt.Errorf("no drops for %s", c.reason)
			}
			return nil
		})
		if findings := web.Status().Findings; !slices.ContainsFunc(findings, func(f api.Finding) bool { return f.Code == api.SpansDropped }) {
			t.Errorf("the findings are %+v", findings)
		}
	}
	web.Sidecar.Signal(syscall.SIGTERM)
	harness.Must(t, web.Sidecar.Wait(harness.Context(t)))
	if log := web.Sidecar.Log(); !strings.Contains(log, "stopped") || strings.Contains(log, "closing what is still open") {
		t.Errorf("the shutdown waited for the collector:\n%s", log)
	}
}
