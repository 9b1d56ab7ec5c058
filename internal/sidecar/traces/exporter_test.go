package traces

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/testkit/otlptest"
)

var epoch = time.Unix(1_800_000_000, 0)

// traced returns a request that had the given attempts, or else one that succeeded.
func traced(attempts ...report.Attempt) *report.Request {
	r := &report.Request{
		Direction: report.Outbound, Destination: "shop/cart:80", Dialed: netip.MustParseAddrPort("10.96.0.80:80"), Client: netip.MustParseAddrPort("10.0.0.1:40000"),
		Head:   &message.Head{Version: message.HTTP11, Method: "GET", Target: "/items", Fields: []message.Field{{Name: "Host", Value: "cart"}}},
		Status: 200, GRPCStatus: -1, Start: epoch, Duration: time.Second,
		Trace: &report.Trace{ID: report.TraceID{1}, Parent: 2, Span: 3, State: "a=b"},
	}
	if len(attempts) == 0 {
		attempts = []report.Attempt{{Status: 200}}
	}
	for i, attempt := range attempts {
		start := epoch.Add(time.Duration(i) * 10 * time.Millisecond)
		r.Trace.Attempts = append(r.Trace.Attempts, report.AttemptSpan{Attempt: attempt, ID: report.SpanID(4 + i), Start: start, GRPCStatus: -1})
	}
	return r
}

func decode(t *testing.T, r *report.Request) []otlptest.Span {
	t.Helper()
	spans, err := otlptest.Decode(encodeBatch(Source{Pod: "shop/web-0", Workload: "shop/web"}, []*request{newRequest(r)}))
	if err != nil {
		t.Fatal(err)
	}
	return spans
}

func TestOpenTelemetrysPackagesDecodeOurSpans(t *testing.T) {
	r := traced(report.Attempt{Status: 404})
	r.Status = 404
	spans := decode(t, r)
	server, client := spans[0], spans[1]
	if server.Name != "GET" || server.Kind != tracepb.Span_SPAN_KIND_SERVER || client.Kind != tracepb.Span_SPAN_KIND_CLIENT || server.TraceState != "a=b" ||
		server.Parent() != "0000000000000002" || client.Parent() != server.ID() || server.EndTimeUnixNano != uint64(epoch.Add(time.Second).UnixNano()) ||
		server.Values["service.name"] != "web-sidecar" || server.Values["k8s.pod.name"] != "web-0" {
		t.Errorf("the spans are %v", spans)
	}
	// The conventions make a 4xx an error of the client's, and not of the server's.
	if server.Status.GetCode() != tracepb.Status_STATUS_CODE_UNSET || client.Status.GetCode() != tracepb.Status_STATUS_CODE_ERROR {
		t.Errorf("the statuses are %v and %v", server.Status, client.Status)
	}
	for key, want := range map[string][2]string{
		"http.request.method": {"GET", "GET"}, "http.response.status_code": {"404", "404"}, "error.type": {"", "404"},
		"url.path": {"/items", ""}, "url.scheme": {"http", ""}, "url.full": {"", "http://cart/items"},
		"server.address": {"cart", "cart"}, "server.port": {"80", "80"}, "network.protocol.version": {"1.1", "1.1"},
	} {
		if got := [2]string{server.Values[key], client.Values[key]}; got != want {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
}

func TestEachAttemptSaysWhyItWasMade(t *testing.T) {
	spans := decode(t, traced(
		report.Attempt{Failure: failure.Failure{Reason: failure.Busy, Progress: failure.HandedBack}},
		report.Attempt{Failure: failure.Failure{Reason: failure.ConnectFailed, Progress: failure.Unsent}},
		report.Attempt{Status: 503},
		report.Attempt{Lost: true, Failure: failure.Failure{Reason: failure.ClientGone, Progress: failure.Sent}},
		report.Attempt{Hedge: true, Status: 200},
	))
	var got []string
	for _, s := range spans[1:] {
		v := s.Values
		got = append(got, strings.Join([]string{
			v["http.request.resend_count"], v["outrigger.attempt.kind"], v["outrigger.attempt.reason"], v["outrigger.handed_back"], v["outrigger.attempt.lost"], v["error.type"],
		}, "|"))
	}
	if diff := cmp.Diff([]string{
		"|first||busy||",
		"1|resend|the last attempt was handed back: busy|||connect-failed",
		"2|resend|the last attempt was not processed: connect-failed|||503",
		"3|retry|the last attempt ended with status 503||true|",
		"4|hedge|no reply after 40ms|||",
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestSpansHoldNoQueryOrCredentialAndAreValidWhateverWasSent(t *testing.T) {
	for _, target := range []string{
		"/pay?card=hunter2", "/pay#hunter2", "/pay;jsessionid=hunter2", "http://ann:hunter2@cart/pay?hunter2", "ann:hunter2@cart:443",
		"/verify/eyJhbGciOiJub25lIn0.hunter2.c2ln", "/\xff\xfe", "/" + strings.Repeat("é", 30000),
	} {
		why := failure.Failure{Reason: failure.BadReply, Detail: `cannot read "GET /pay?card=hunter2"`}
		r := traced(report.Attempt{Failure: why})
		r.Failure, r.Head.Target, r.Head.Method = why, target, "ODD"
		r.Head.Fields = []message.Field{{Name: "Host", Value: "ann:hunter2@cart"}, {Name: "Authorization", Value: "hunter2"}}
		spans := decode(t, r)
		if text := fmt.Sprint(spans); strings.Contains(text, "hunter2") || len(text) > 20<<10 || spans[0].Name != "HTTP" || spans[0].Values["http.request.method"] != "_OTHER" {
			t.Errorf("%.50q gives %.2000s", target, text)
		}
	}
}

// pipes is a listener for a test whose clock is virtual.
type pipes struct {
	net.Listener
	conns chan net.Conn
	once  sync.Once
}

func (p *pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p *pipes) Close() error   { p.once.Do(func() { close(p.conns) }); return nil }
func (p *pipes) Addr() net.Addr { return &net.UnixAddr{} }

// export runs an exporter against a receiver, or against none if that is nil. stop ends it as a shutdown does.
func export(t *testing.T, receiver http.HandlerFunc) (e *Exporter, stop func()) {
	listener := &pipes{conns: make(chan net.Conn)}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.Copy(io.Discard, r.Body)
		receiver(w, r)
	})}
	go server.Serve(listener)
	t.Cleanup(func() { server.Close() })
	e = New(func(context.Context, string, string) (net.Conn, error) {
		if receiver == nil {
			return nil, errors.New("connection refused")
		}
		near, far := net.Pipe()
		listener.conns <- far
		return near, nil
	}, time.Now)
	e.Configure("http://collector/v1/traces", Source{})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { e.Run(ctx) })
	return e, func() {
		cancel()
		running.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		e.Flush(ctx)
	}
}

func TestEverySpanIsCountedAsExportedOrDropped(t *testing.T) {
	const spans = 20
	partial, _ := proto.Marshal(&collectorpb.ExportTraceServiceResponse{PartialSuccess: &collectorpb.ExportTracePartialSuccess{RejectedSpans: 3, ErrorMessage: "too old"}})
	var recoverAt time.Time
	for name, c := range map[string]struct {
		receiver http.HandlerFunc
		dropped  api.DroppedSpans
		says     string
	}{
		"healthy":    {func(http.ResponseWriter, *http.Request) {}, api.DroppedSpans{}, ""},
		"dead":       {nil, api.DroppedSpans{ExportFailed: spans}, "connection refused"},
		"hung":       {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, api.DroppedSpans{ExportFailed: spans}, "no answer within 10s"},
		"wrong path": {http.NotFound, api.DroppedSpans{ExportFailed: spans}, "the answer was 404"},
		"choosy":     {func(w http.ResponseWriter, _ *http.Request) { w.Write(partial) }, api.DroppedSpans{Rejected: 3}, "the receiver rejected spans: too old"},
		"throttling": {func(w http.ResponseWriter, _ *http.Request) {
			if recoverAt.IsZero() {
				recoverAt = time.Now().Add(20 * time.Second)
			}
			if time.Now().Before(recoverAt) {
				w.Header().Set("Retry-After", "20")
				w.WriteHeader(http.StatusTooManyRequests)
			}
		}, api.DroppedSpans{}, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			e, stop := export(t, c.receiver)
			defer stop()
			for range spans / 2 {
				e.Add(traced())
			}
			time.Sleep(time.Minute)
			if got := e.Status(); got.Dropped != c.dropped || got.Exported != spans-c.dropped.Sum() || got.LastError != c.says {
				t.Errorf("%s: %+v", name, got)
			}
		})
	}
}

func TestAHungReceiverHoldsUpNeitherRequestsNorTheExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const requests = 5 * queueLength
		e, stop := export(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		began := time.Now()
		for range requests {
			e.Add(traced())
		}
		synctest.Wait()
		if got := e.Status().Dropped; time.Since(began) != 0 || got.QueueFull < 2*(requests-queueLength-batchLength) {
			t.Errorf("after %v: %+v", time.Since(began), got)
		}
		stop()
		if got := e.Status().Dropped; time.Since(began) > time.Second || got.Sum() != 2*requests {
			t.Errorf("at the exit, after %v: %+v", time.Since(began), got)
		}
	})
}

func TestAFullBatchIsSentAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, stop := export(t, func(http.ResponseWriter, *http.Request) {})
		defer stop()
		for range batchLength + 1 {
			e.Add(traced())
			synctest.Wait()
		}
		if got := e.Status(); got.Exported != 2*batchLength {
			t.Errorf("%+v", got)
		}
	})
}

func TestTheLastSpansAreSentAtTheExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, stop := export(t, func(http.ResponseWriter, *http.Request) {})
		e.Add(traced())
		synctest.Wait()
		stop()
		if got := e.Status(); got.Exported != 2 {
			t.Errorf("%+v", got)
		}
	})
}
