package tracing_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/contrib/propagators/b3"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestOneRequestThroughInstrumentedApplicationsGivesOneTree(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	pods := s.PodsOf(
		harness.PodSpec{Name: "web", Namespace: "shop"}, harness.PodSpec{Name: "cart", Namespace: "shop"}, harness.PodSpec{Name: "stock", Namespace: "shop"})
	s.trace(pods...)
	for i, format := range []struct {
		name       string
		propagator propagation.TextMapPropagator
	}{
		{"W3C", propagation.TraceContext{}},
		{"B3 in one header", b3.New(b3.WithInjectEncoding(b3.B3SingleHeader))},
		{"B3 in several", b3.New(b3.WithInjectEncoding(b3.B3MultipleHeader))},
	} {
		t.Run(format.name, func(t *testing.T) {
			t.Parallel()
			web, cart, stock, port := pods[0].For(t), pods[1].For(t), pods[2].For(t), uint16(8080+i)
			recorder := tracetest.NewSpanRecorder()
			provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
			options := func(application string) []otelhttp.Option {
				return []otelhttp.Option{
					otelhttp.WithTracerProvider(provider), otelhttp.WithPropagators(format.propagator),
					otelhttp.WithSpanNameFormatter(func(string, *http.Request) string { return application }),
				}
			}
			// The first hop is HTTP/1, and the second HTTP/2.
			toCart := &http.Client{Transport: otelhttp.NewTransport(web.HTTP1().Transport, options("web")...)}
			toStock := otelhttp.NewTransport(cart.HTTP2().Transport, options("cart")...)
			stock.ServeHandler(port, otelhttp.NewHandler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), "", options("stock")...).ServeHTTP)
			cart.ServeHandler(port, otelhttp.NewHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				request, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, stock.URL(port, "/"), nil)
				reply, err := toStock.RoundTrip(request)
				if err != nil {
					w.WriteHeader(http.StatusBadGateway)
					return
				}
				io.Copy(w, reply.Body)
				reply.Body.Close()
			}), "", options("cart")...).ServeHTTP)

			get(t, toCart, cart.URL(port, "/pay?card=hunter2"), "Authorization: Bearer hunter2", "Referer: http://shop/?t=hunter2")
			ours := s.awaitSpans(t, recorder.Started()[0].SpanContext().TraceID().String(), 8)
			nodes := nodesOf(ours)
			for _, span := range recorder.Started() {
				nodes = append(nodes, node{span.SpanContext().SpanID().String(), span.Parent().SpanID().String(), span.Name() + " " + span.SpanKind().String()})
			}
			want := chain("web client", "web-sidecar server", "web-sidecar client", "cart-sidecar server", "cart-sidecar client", "cart server",
				"cart client", "cart-sidecar server", "cart-sidecar client", "stock-sidecar server", "stock-sidecar client", "stock server")
			if got := outline(nodes, "0000000000000000"); got != want || strings.Contains(fmt.Sprint(ours), "hunter2") {
				t.Errorf("the tree is\n%s\nwant\n%s\nand our spans are %v", got, want, ours)
			}
		})
	}
}

func TestEachAttemptHasASpanThatSaysWhyItWasMade(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	web := s.Pod(harness.PodSpec{Name: "web", Namespace: "shop"})
	backends := s.Pods(2, harness.PodSpec{Name: "cart", Namespace: "shop"})
	var retried, hedged atomic.Bool
	for _, backend := range backends {
		backend.ServeHandler(8080, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.URL.Path == "/fails-once" && !retried.Swap(true):
				w.WriteHeader(http.StatusServiceUnavailable)
			case r.URL.Path == "/hangs-once" && !hedged.Swap(true):
				<-r.Context().Done()
			}
		})
	}
	cart := s.Service(harness.ServiceSpec{Name: "cart", Namespace: "shop", Ports: harness.Ports("http", 80, 8080)}, backends...)
	s.trace(append(backends, web)...)
	client := web.HTTP1()
	// Each receiver's spans hang below the attempt that it got.
	expectTwoAttempts := func(traceID, kind, reason string) {
		t.Helper()
		spans := s.awaitSpans(t, traceID, 7)
		attempt := chain("web-sidecar client", "cart-sidecar server", "cart-sidecar client")
		if got := outline(nodesOf(spans), clientSpan); got != "web-sidecar server ["+attempt+", "+attempt+"]" {
			t.Errorf("the tree is %s", got)
		}
		for _, span := range spans {
			if v := span.Values; v["outrigger.attempt.kind"] == kind && strings.HasPrefix(v["outrigger.attempt.reason"], reason) && v["http.request.resend_count"] == "1" {
				return
			}
		}
		t.Errorf("no %s says %q: %v", kind, reason, spans)
	}

	cart.Annotate("retry-on", "5xx")
	web.AwaitSetting(cart.Addr(), "retry-on", "5xx")
	traceID, header := sampled(0)
	get(t, client, cart.URL("/fails-once"), header)
	expectTwoAttempts(traceID, "retry", "the last attempt ended with status 503")

	// Hedges are earned by earlier requests.
	cart.Annotate("hedge", "1s")
	web.AwaitSetting(cart.Addr(), "hedge", "1s")
	for range 50 {
		get(t, client, cart.URL("/"))
	}
	traceID, header = sampled(1)
	get(t, client, cart.URL("/hangs-once"), header)
	expectTwoAttempts(traceID, "hedge", "no reply after 1")

	cart.Annotate("hedge", "")
	cart.Annotate("balancer", "round-robin")
	web.AwaitSetting(cart.Addr(), "balancer", "round-robin")
	backends[0].App.Close()
	next := 2
	harness.Eventually(t, func() error {
		next++
		traceID, header = sampled(next)
		get(t, client, cart.URL("/"), header)
		if web.Metrics().Sum("outrigger_hand_backs_total", `reason="not-listening"`) == 0 {
			return fmt.Errorf("nothing has been handed back")
		}
		return nil
	})
	harness.Eventually(t, func() error {
		for _, span := range s.receiver.Spans() {
			if span.Values["outrigger.attempt.reason"] == "the last attempt was handed back: not-listening" {
				return nil
			}
		}
		return fmt.Errorf("no span says so: %v", s.receiver.Spans())
	})
}
