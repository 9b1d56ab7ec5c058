package tracing

import (
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// ids expands the names in a table's headers.
var ids = strings.NewReplacer(
	"TRACE", "0af7651916cd43dd8448eb211c80319c", "SHORT", "8448eb211c80319c", "OTHER", "1111111111111111",
	"CLIENT", "b7ad6b7169203331", "REQUEST", "00000000000000aa", "ATTEMPT", "00000000000000bb")

// headOf reads "name: value; name: value".
func headOf(text string) *message.Head {
	head := &message.Head{Version: message.HTTP11}
	for field := range strings.SplitSeq(ids.Replace(text), "; ") {
		name, value, _ := strings.Cut(field, ": ")
		head.Fields = append(head.Fields, message.Field{Name: name, Value: value})
	}
	return head
}

func TestASampledTraceIsJoinedAndItsHeadersNameTheAttempt(t *testing.T) {
	for sent, want := range map[string]string{
		"Traceparent: 00-TRACE-CLIENT-01; tracestate: a=b":                                    "Traceparent: 00-TRACE-ATTEMPT-01; tracestate: a=b",
		"traceparent: 00-TRACE-CLIENT-03":                                                     "traceparent: 00-TRACE-ATTEMPT-03",
		"traceparent: 07-TRACE-CLIENT-f1-later":                                               "traceparent: 00-TRACE-ATTEMPT-01",
		"b3: TRACE-CLIENT-1":                                                                  "b3: TRACE-ATTEMPT-1-REQUEST",
		"b3: SHORT-CLIENT-d-OTHER":                                                            "b3: SHORT-ATTEMPT-d-REQUEST",
		"X-B3-TraceId: SHORT; X-B3-SpanId: CLIENT; X-B3-Flags: 1":                             "X-B3-TraceId: SHORT; X-B3-SpanId: ATTEMPT; X-B3-Flags: 1",
		"traceparent: 00-TRACE-CLIENT-01; b3: TRACE-CLIENT-1":                                 "traceparent: 00-TRACE-ATTEMPT-01; b3: TRACE-ATTEMPT-1-REQUEST",
		"traceparent: 00-TRACE-CLIENT-01; b3: OTHER-OTHER-1":                                  "traceparent: 00-TRACE-ATTEMPT-01; b3: OTHER-OTHER-1",
		"traceparent: nonsense; b3: TRACE-CLIENT-1":                                           "traceparent: nonsense; b3: TRACE-ATTEMPT-1-REQUEST",
		"x-b3-traceid: TRACE; x-b3-spanid: CLIENT; x-b3-sampled: 1; x-b3-parentspanid: OTHER": "x-b3-traceid: TRACE; x-b3-spanid: ATTEMPT; x-b3-sampled: 1; x-b3-parentspanid: REQUEST",
	} {
		head := headOf(sent)
		trace := new(Sampler).Start(head)
		if trace == nil || formatSpanID(trace.Parent) != ids.Replace("CLIENT") || !strings.HasSuffix(hex.EncodeToString(trace.ID[:]), ids.Replace("SHORT")) {
			t.Errorf("%s gives %+v", sent, trace)
			continue
		}
		trace.Span = 0xaa
		SetParent(head.Fields, trace, 0xcc)
		SetParent(head.Fields, trace, 0xbb)
		if !slices.Equal(head.Fields, headOf(want).Fields) {
			t.Errorf("%s became %v, want %s", sent, head.Fields, want)
		}
	}
}

func TestAContextThatIsUnsampledOrBrokenIsLeftAloneAndCostsNothing(t *testing.T) {
	always := &Sampler{share: 1}
	for _, sent := range []string{
		"traceparent: 00-TRACE-CLIENT-00", "traceparent: 00-TRACE-CLIENT-02; b3: TRACE-CLIENT-1", "traceparent: ", "traceparent: 00-TRACE-CLIENT-01-more",
		"traceparent: ff-TRACE-CLIENT-01", "traceparent: 00-TRACE-0000000000000000-01", "traceparent: 00-TRACE-B7AD6B7169203331-01",
		"traceparent: 00-00000000000000000000000000000000-CLIENT-01", "traceparent: 00-TRACE-CLIENT-01; traceparent: 00-TRACE-OTHER-01",
		"b3: 0", "b3: TRACE-CLIENT", "b3: TRACE-CLIENT-0", "x-b3-sampled: 0", "x-b3-traceid: TRACE; x-b3-spanid: CLIENT", "x-b3-traceid: TRACE; x-b3-sampled: 1",
	} {
		head := headOf(sent)
		allocations := testing.AllocsPerRun(5, func() {
			if trace := always.Start(head); trace != nil {
				t.Errorf("%s is traced", sent)
			}
		})
		if allocations != 0 || !slices.Equal(head.Fields, headOf(sent).Fields) {
			t.Errorf("%s became %v, with %v allocations", sent, head.Fields, allocations)
		}
	}
}

func TestTheGivenShareOfRequestsWithNoContextStartATrace(t *testing.T) {
	const requests = 20000
	for share, bounds := range map[float64][2]int{0: {0, 0}, 0.1: {1600, 2400}, 1: {requests, requests}} {
		started := 0
		for range requests {
			head := &message.Head{}
			trace := (&Sampler{share: share}).Start(head)
			context, sent := readTraceparent(head.Fields)
			if (trace != nil) != sent || sent && (context.trace != trace.ID || !context.sampled || trace.Parent != 0) {
				t.Fatalf("%+v has the headers %v", trace, head.Fields)
			}
			started += len(head.Fields)
		}
		if started < bounds[0] || started > bounds[1] {
			t.Errorf("at %v, %d of %d started one", share, started, requests)
		}
	}
}

func TestAHeadAtTheLimitsGetsNoFurtherField(t *testing.T) {
	for _, head := range []*message.Head{{Fields: make([]message.Field, message.MaxFields-1)}, {WireBytes: message.MaxHeadBytes - 10}} {
		if (&Sampler{share: 1}).Start(head) != nil {
			t.Errorf("a head of %d fields and %d bytes started a trace", len(head.Fields), head.WireBytes)
		}
	}
}
