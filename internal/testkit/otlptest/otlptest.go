// Package otlptest receives OTLP spans, and decodes them with OpenTelemetry's own packages.
package otlptest

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// Span is a span that was received.
type Span struct {
	*tracepb.Span
	// Values holds its attributes and its resource's, as text.
	Values map[string]string
}

// Trace returns the trace's ID in hexadecimal.
func (s Span) Trace() string { return hex.EncodeToString(s.TraceId) }

// ID returns the span's ID in hexadecimal.
func (s Span) ID() string { return hex.EncodeToString(s.SpanId) }

// Parent returns the parent's ID in hexadecimal, or "" for a root.
func (s Span) Parent() string { return hex.EncodeToString(s.ParentSpanId) }

// Decode reads an export request. A span with a field that OTLP does not have, or with malformed IDs or times, is an error.
func Decode(body []byte) ([]Span, error) {
	var request, known collectorpb.ExportTraceServiceRequest
	if err := proto.Unmarshal(body, &request); err != nil {
		return nil, err
	}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(body, &known); err != nil || !proto.Equal(&request, &known) {
		return nil, fmt.Errorf("unknown fields in %v", &request)
	}
	var spans []Span
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, s := range scope.Spans {
				if len(s.TraceId) != 16 || len(s.SpanId) != 8 || s.StartTimeUnixNano == 0 || s.EndTimeUnixNano < s.StartTimeUnixNano {
					return nil, fmt.Errorf("malformed span %v", s)
				}
				spans = append(spans, Span{s, values(slices.Concat(resource.Resource.GetAttributes(), s.Attributes))})
			}
		}
	}
	return spans, nil
}

func values(attributes []*commonpb.KeyValue) map[string]string {
	all := map[string]string{}
	for _, attribute := range attributes {
		switch value := attribute.Value.GetValue().(type) {
		case *commonpb.AnyValue_IntValue:
			all[attribute.Key] = fmt.Sprint(value.IntValue)
		case *commonpb.AnyValue_BoolValue:
			all[attribute.Key] = fmt.Sprint(value.BoolValue)
		default:
			all[attribute.Key] = attribute.Value.GetStringValue()
		}
	}
	return all
}

// Receiver is an OTLP/HTTP receiver. The zero value is ready.
type Receiver struct {
	mu    sync.Mutex
	spans []Span
}

func (r *Receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.Method != http.MethodPost || request.URL.Path != "/v1/traces" || request.Header.Get("Content-Type") != "application/x-protobuf" {
		http.NotFound(w, request)
		return
	}
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return
	}
	spans, err := Decode(body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spans = append(r.spans, spans...)
	w.Header().Set("Content-Type", "application/x-protobuf")
}

// Spans returns all that have been received.
func (r *Receiver) Spans() []Span {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.spans)
}
