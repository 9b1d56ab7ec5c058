package admin

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/time/rate"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/process/logging"
)

func TestCredentialsAreRedacted(t *testing.T) {
	const jwt = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ4In0.c2ln"
	for field, want := range map[message.Field]string{
		{Name: "Authorization", Value: "anything"}:                      redacted,
		{Name: "proxy-authorization", Value: "anything"}:                redacted,
		{Name: "Cookie", Value: "a=b"}:                                  redacted,
		{Name: "X-Api-Key", Value: "k"}:                                 redacted,
		{Name: "x-amz-security-token", Value: "t"}:                      redacted,
		{Name: "user-context-bin", Value: "AAAA"}:                       redacted,
		{Name: "x-plain", Value: "never indexed", Sensitive: true}:      redacted,
		{Name: "x-user", Value: "Bearer abcdef123456"}:                  redacted,
		{Name: "x-user", Value: "id " + jwt}:                            "id " + redacted,
		{Name: "Referer", Value: "https://u:p@a.example/?code=1&b=2"}:   "https://[redacted]@a.example/?code=[redacted]&b=2",
		{Name: "X-Db", Value: "pg://u:p@ss@db/a@b"}:                     "pg://[redacted]@db/a@b",
		{Name: "X-GitHub-OTP", Value: "123456"}:                         redacted,
		{Name: "baggage", Value: "token=1,tier=gold, user.session = 2"}: "token=[redacted],tier=gold, user.session =[redacted]",
		{Name: "X-Login", Value: `user="a", password="b, c"`}:           `user="a", password=[redacted]`,
		{Name: "Accept-Encoding", Value: "gzip"}:                        "gzip",
		{Name: "Accept", Value: "text/html;q=0.9, */*"}:                 "text/html;q=0.9, */*",
		{Name: "X-Plan", Value: "basic plan"}:                           "basic plan",
	} {
		if got := redactField(field); got != want {
			t.Errorf("%s: %s became %s, want %s", field.Name, field.Value, got, want)
		}
	}
	for target, want := range map[string]string{
		"/a?page=2&access_token=x&q=shoes":   "/a?page=2&access_token=[redacted]&q=shoes",
		"/a?reset_code=1&user[pin]=2&side=3": "/a?reset_code=[redacted]&user[pin]=[redacted]&side=3",
		"/a?%70assword=x":                    "/a?%70assword=[redacted]",
		"/a;jsessionid=1?X-Amz-Signature=2":  "/a;jsessionid=[redacted]",
		"/a;v=1?token=2":                     "/a;v=[redacted]",
		"/in?next=%2Fb%3Ftoken%3Dx&n=1":      "/in?next=[redacted]&n=1",
		"/verify/" + jwt:                     "/verify/[redacted]",
		"/users/a@b.example?x=1":             "/users/a@b.example?x=1",
	} {
		if got := redactText(target); got != want {
			t.Errorf("%s became %s, want %s", target, got, want)
		}
	}
}

func TestTapFilters(t *testing.T) {
	backend := newFixture().cart().Clusters[0].Backends[1].Endpoint
	request := newRequest(func(r *report.Request) { r.Status, r.Attempts = 404, []report.Attempt{{}, {Endpoint: backend}} })
	for query, want := range map[string]bool{
		"": true, "direction=Outbound": true, "direction=inbound": false,
		"destination=cart": true, "destination=10.96.0.80": true, "destination=10.96.0.80:81": false, "destination=web": false,
		"backend=cart-1": true, "backend=10.0.0.2:8080": true, "backend=cart-2": false,
		"method=get&path=/it": true, "method=POST": false, "path=/other": false,
		"status=404": true, "status=4XX": true, "status=5xx": false, "errors": false, "errors=false": true,
		"slower-than=10ms": true, "slower-than=1s": false,
	} {
		values, _ := url.ParseQuery(query)
		if filter, err := parseTapFilter(values); err != nil || filter.matches(request) != want {
			t.Errorf("%q: %v, want match = %v", query, err, want)
		}
	}
	for _, query := range []string{"direction=up", "status=50", "status=xx5", "slower-than=5", "limit=-1", "errors=maybe", "pth=/", "path=/a%3Fb", "path=/a&path=/b", "path=/a;b", "path=/100%"} {
		name, _, _ := strings.Cut(query, "=")
		if reply := newFixture().ask(http.MethodGet, "/tap?"+query, nil); reply.Code != http.StatusBadRequest || !strings.Contains(reply.Body.String(), name) {
			t.Errorf("%q: %d %s", query, reply.Code, reply.Body)
		}
	}
}

func TestTapsAreBoundedAndEndWithTheirReaders(t *testing.T) {
	f := newFixture()
	server := httptest.NewServer(f.handler())
	defer server.Close()
	open := func() *http.Response {
		reply, err := server.Client().Get(server.URL + "/tap?limit=1&headers")
		if err != nil {
			t.Fatal(err)
		}
		return reply
	}
	var taps []*http.Response
	for range maxTaps {
		taps = append(taps, open())
	}
	extra := open()
	if extra.Body.Close(); extra.StatusCode != http.StatusTooManyRequests {
		t.Errorf("one tap too many got status %d", extra.StatusCode)
	}
	taps[0].Body.Close()
	f.taps.Request(newRequest(func(r *report.Request) { r.Head.Fields = []message.Field{{Name: "Cookie", Value: "id=1"}} }))
	for _, tap := range taps[1:] {
		if body, _ := io.ReadAll(tap.Body); !bytes.Contains(body, []byte(`"headers":[{"name":"Cookie","value":"[redacted]"}]`)) {
			t.Errorf("got %s", body)
		}
		tap.Body.Close()
	}
	server.Close()
	if open := f.taps.current(); len(open) != 0 {
		t.Errorf("%d taps are still open", len(open))
	}
}

func TestATapThatFallsBehindCostsNothingAndSaysSo(t *testing.T) {
	var taps Taps
	request := newRequest(nil)
	offer := func() { taps.Request(request) }
	if n := testing.AllocsPerRun(10, offer); n != 0 {
		t.Errorf("%v allocations with no tap", n)
	}
	stalled := &tap{lines: make(chan []byte, 1), limiter: rate.NewLimiter(1, 2)}
	taps.add(stalled)
	offer()
	if n := testing.AllocsPerRun(99, offer); n != 0 {
		t.Errorf("%v allocations for a full tap", n)
	}
	<-stalled.lines
	offer()
	if line := <-stalled.lines; !bytes.Contains(line, []byte(`"skipped":100`)) {
		t.Errorf("after the stall: %s", line)
	}
	if offer(); len(stalled.lines) != 0 {
		t.Error("the rate limit let a third record through")
	}
}

func TestTheAccessLogNamesEveryAttempt(t *testing.T) {
	reader, writer := io.Pipe()
	sink := logging.NewSink(writer)
	defer sink.Close()
	log := NewAccessLog(sink)
	log.Request(newRequest(nil))
	log.SetEnabled(true)
	backends := newFixture().cart().Clusters[0].Backends
	log.Request(newRequest(func(r *report.Request) {
		r.Head.Target, r.Head.Fields = "/a?key=1", []message.Field{{Name: "Host", Value: "cart"}}
		r.Attempts = []report.Attempt{
			{Endpoint: backends[0].Endpoint, Duration: time.Millisecond, Failure: failure.Failure{Reason: failure.Draining, Progress: failure.HandedBack}},
			{Endpoint: backends[1].Endpoint, Duration: 19 * time.Millisecond, Status: 200},
		}
	}))
	var got api.Record
	if err := json.NewDecoder(reader).Decode(&got); err != nil {
		t.Fatal(err)
	}
	want := api.Record{
		Time: now.Add(-time.Second), Direction: "outbound", Destination: "shop/cart:80", Dialed: cartAddress,
		Protocol: "HTTP/1.1", Method: "GET", Host: "cart", Path: "/a?key=[redacted]", Status: 200, Seconds: 0.02,
		Attempts: []api.Attempt{
			{Address: backends[0].Endpoint.Address, Pod: "shop/cart-0", Node: "node-a", MTLS: true, Error: "draining", HandedBack: true, Seconds: 0.001},
			{Address: backends[1].Endpoint.Address, Pod: "shop/cart-1", Node: "node-a", MTLS: true, Status: 200, Seconds: 0.019},
		},
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(cartAddress)); diff != "" {
		t.Error(diff)
	}
}

func TestTraceIDsAreReadFromW3CAndB3(t *testing.T) {
	for field, want := range map[message.Field]string{
		{Name: "Traceparent", Value: "00-aa11-bb22-01"}: "aa11",
		{Name: "b3", Value: "cc33-dd44-1"}:              "cc33",
		{Name: "b3", Value: "0"}:                        "",
		{Name: "X-B3-TraceId", Value: "ee55"}:           "ee55",
	} {
		if got := traceID(&message.Head{Fields: []message.Field{field}}); got != want {
			t.Errorf("%+v gives %q", field, got)
		}
	}
}
