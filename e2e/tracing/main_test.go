// Package tracing_test follows requests through real sidecars to a collector.
package tracing_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/testkit/otlptest"
)

func TestMain(m *testing.M) { harness.Main(m) }

const otlpPort = 4318

// site is a lab with a collector that is a Service, and takes nothing but mutual TLS.
type site struct {
	*harness.Lab
	receiver  otlptest.Receiver
	collector *harness.Pod
	endpoint  string
}

func newSite(t *testing.T) *site {
	s := &site{Lab: harness.New(t)}
	s.collector = s.Pod(harness.PodSpec{Name: "collector", Namespace: "monitoring", Annotations: harness.Annotations{"mtls": "strict"}})
	s.collector.ServeHandler(otlpPort, s.receiver.ServeHTTP)
	service := s.Service(harness.ServiceSpec{Name: "collector", Namespace: "monitoring", Ports: harness.Ports("otlp-http", otlpPort, otlpPort)}, s.collector)
	s.endpoint = "http://" + service.Addr()
	return s
}

// trace has the pods of the namespace shop send their spans to the collector.
func (s *site) trace(pods ...*harness.Pod) {
	s.AnnotateNamespace("shop", "trace-endpoint", s.endpoint)
	for _, pod := range pods {
		pod.AwaitReceiving("trace-endpoint", s.endpoint)
	}
}

// awaitSpans waits until a trace has exactly count spans.
func (s *site) awaitSpans(t *testing.T, traceID string, count int) (spans []otlptest.Span) {
	t.Helper()
	harness.Eventually(t, func() error {
		spans = slices.DeleteFunc(s.receiver.Spans(), func(span otlptest.Span) bool { return span.Trace() != traceID })
		if len(spans) != count {
			return fmt.Errorf("%d spans, want %d: %v", len(spans), count, spans)
		}
		return nil
	})
	return spans
}

// node is a span, of ours or of an application's.
type node struct{ id, parent, label string }

func nodesOf(spans []otlptest.Span) (nodes []node) {
	for _, s := range spans {
		kind := strings.ToLower(strings.TrimPrefix(s.Kind.String(), "SPAN_KIND_"))
		nodes = append(nodes, node{s.ID(), s.Parent(), s.Values["service.name"] + " " + kind})
	}
	return nodes
}

// outline writes the spans below a parent, with children in brackets.
func outline(nodes []node, parent string) string {
	var parts []string
	for _, n := range nodes {
		if n.parent != parent {
			continue
		}
		if below := outline(nodes, n.id); below != "" {
			n.label += " [" + below + "]"
		}
		parts = append(parts, n.label)
	}
	return strings.Join(parts, ", ")
}

// chain is the outline of spans that each have one child.
func chain(labels ...string) string {
	return strings.Join(labels, " [") + strings.Repeat("]", len(labels)-1)
}

// get takes headers as "Name: value", and returns the body of a reply that must be 200.
func get(t *testing.T, client *http.Client, url string, headers ...string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(harness.Context(t), http.MethodGet, url, nil)
	harness.Must(t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	reply, err := client.Do(request)
	harness.Must(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s, %v: %s", url, reply.Status, err, body)
	}
	return string(body)
}

const clientSpan = "b7ad6b7169203331"

// sampled returns the nth trace's ID, and a W3C header for it.
func sampled(n int) (traceID, header string) {
	traceID = fmt.Sprintf("%032x", 0xabc000+n)
	return traceID, "Traceparent: 00-" + traceID + "-" + clientSpan + "-01"
}
