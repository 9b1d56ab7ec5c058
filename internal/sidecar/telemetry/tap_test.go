package telemetry

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/time/rate"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/process/logging"
)

var cartAddress = netip.MustParseAddrPort("10.96.0.80:80")

func cartBackend(i int) *mesh.Endpoint {
	endpoint := &mesh.Endpoint{Pod: fmt.Sprint("shop/cart-", i), Node: "node-a", Identity: "spiffe://test/ns/shop/sa/cart"}
	endpoint.Address = netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(i + 1)}), 8080)
	return endpoint
}

func cartRequest(edit func(*report.Request)) *report.Request {
	r := &report.Request{
		Direction: report.Outbound, Destination: "shop/cart:80", Dialed: cartAddress,
		Head:   &message.Head{Version: message.HTTP11, Method: "GET", Target: "/items"},
		Status: 200, GRPCStatus: -1, Start: epoch.Add(-time.Second), Duration: 20 * time.Millisecond,
	}
	if edit != nil {
		edit(r)
	}
	return r
}

func TestCredentialsAreRedacted(t *testing.T) {
	const jwt = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ4In0.c2ln"
	for field, want := range map[message.Field]string{
		{Name: "Authorization", Value: "anything"}:                      Redacted,
		{Name: "proxy-authorization", Value: "anything"}:                Redacted,
		{Name: "Cookie", Value: "a=b"}:                                  Redacted,
		{Name: "X-Api-Key", Value: "k"}:                                 Redacted,
		{Name: "x-amz-security-token", Value: "t"}:                      Redacted,
		{Name: "user-context-bin", Value: "AAAA"}:                       Redacted,
		{Name: "x-plain", Value: "never indexed", Sensitive: true}:      Redacted,
		{Name: "x-user", Value: "Bearer abcdef123456"}:                  Redacted,
		{Name: "x-user", Value: "id " + jwt}:                            "id " + Redacted,
		{Name: "Referer", Value: "https://u:p@a.example/?code=1&b=2"}:   "https://[redacted]@a.example/?code=[redacted]&b=2",
		{Name: "X-Db", Value: "pg://u:p@ss@db/a@b"}:                     "pg://[redacted]@db/a@b",
		{Name: "X-GitHub-OTP", Value: "123456"}:                         Redacted,
		{Name: "baggage", Value: "token=1,tier=gold, user.session = 2"}: "token=[redacted],tier=gold, user.session =[redacted]",
		{Name: "X-Login", Value: `user="a", password="b, c"`}:           `user="a", password=[redacted]`,
		{Name: "Accept-Encoding", Value: "gzip"}:                        "gzip",
		{Name: "Accept", Value: "text/html;q=0.9, */*"}:                 "text/html;q=0.9, */*",
		{Name: "X-Plan", Value: "basic plan"}:                           "basic plan",
	} {
		if got := redactField(field, []string{"code", "b"}); got != want {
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

func TestQueryValuesAreHiddenUnlessNamed(t *testing.T) {
	shown := []string{"page", "user[name]", "wsdl", "token"}
	for target, want := range map[string]string{
		"/pay?card=4111111111111111&t=9&page=2": "/pay?card=[redacted]&t=[redacted]&page=2",
		"/a?user%5Bname%5D=ann&Page=2":          "/a?user%5Bname%5D=ann&Page=[redacted]",
		"/a?4111111111111111&wsdl":              "/a?[redacted]&wsdl",
		"/a?NDExMTExMTExMTExMTExMQ==":           "/a?[redacted]",
		"/a?q=1;card=2?x=3&&empty=":             "/a?q=[redacted]&&empty=[redacted]",
		"/a?page=2#card=1":                      "/a?page=2#card=[redacted]",
		"/a?token=1":                            "/a?token=[redacted]",
		"/a?":                                   "/a?",
	} {
		if got := redactTarget(target, shown); got != want {
			t.Errorf("%s became %s, want %s", target, got, want)
		}
	}
	for field, want := range map[message.Field]string{
		{Name: "Referer", Value: "https://a.example/pay?card=4111&page=2"}: "https://a.example/pay?card=[redacted]&page=2",
		{Name: "X-Original-URI", Value: "/pay?card=4111"}:                  "/pay?card=[redacted]",
		{Name: "Link", Value: `</a?t=1>; rel="next", </b?t=2>`}:            `</a?t=[redacted]>; rel="next", </b?t=[redacted]>`,
		{Name: "Sec-CH-UA-Mobile", Value: "?0"}:                            "?0",
	} {
		if got := redactField(field, shown); got != want {
			t.Errorf("%s: %s became %s, want %s", field.Name, field.Value, got, want)
		}
	}
}

func TestTapFilters(t *testing.T) {
	backend := cartBackend(1)
	request := cartRequest(func(r *report.Request) { r.Status, r.Attempts = 404, []report.Attempt{{}, {Endpoint: backend}} })
	for query, want := range map[string]bool{
		"": true, "direction=Outbound": true, "direction=inbound": false,
		"destination=cart": true, "destination=10.96.0.80": true, "destination=10.96.0.80:81": false, "destination=web": false,
		"backend=cart-1": true, "backend=10.0.0.2:8080": true, "backend=cart-2": false,
		"method=get&path=/it": true, "method=POST": false, "path=/other": false,
		"status=404": true, "status=4XX": true, "status=5xx": false, "errors": false, "errors=false": true,
		"slower-than=10ms": true, "slower-than=1s": false,
	} {
		values, _ := url.ParseQuery(query)
		if filter, err := ParseTapFilter(values); err != nil || filter.matches(request) != want {
			t.Errorf("%q: %v, want match = %v", query, err, want)
		}
	}
}

func TestATapThatFallsBehindCostsNothingAndSaysSo(t *testing.T) {
	var taps Taps
	request := cartRequest(nil)
	offer := func() { taps.Request(request) }
	if n := testing.AllocsPerRun(10, offer); n != 0 {
		t.Errorf("%v allocations with no tap", n)
	}
	stalled := &Tap{lines: make(chan []byte, 1), limiter: rate.NewLimiter(1, 2)}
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
	offer()
	if len(stalled.lines) != 0 {
		t.Error("the rate limit let a third record through")
	}
}

func TestTheAccessLogNamesEveryAttempt(t *testing.T) {
	reader, writer := io.Pipe()
	sink := logging.NewSink(writer)
	defer sink.Close()
	log := NewAccessLog(sink)
	log.Request(cartRequest(nil))
	log.SetEnabled(true)
	log.Request(cartRequest(func(r *report.Request) {
		r.Head.Target, r.Head.Fields = "/a?key=1", []message.Field{{Name: "Host", Value: "cart"}}
		r.Attempts = []report.Attempt{
			{Endpoint: cartBackend(0), Duration: time.Millisecond, Failure: failure.Failure{Reason: failure.Draining, Progress: failure.HandedBack}},
			{Endpoint: cartBackend(1), Duration: 19 * time.Millisecond, Status: 200},
		}
	}))
	var got api.Record
	if err := json.NewDecoder(reader).Decode(&got); err != nil {
		t.Fatal(err)
	}
	want := api.Record{
		Time: epoch.Add(-time.Second), Direction: "outbound", Destination: "shop/cart:80", Dialed: cartAddress,
		Protocol: "HTTP/1.1", Method: "GET", Host: "cart", Path: "/a?key=[redacted]", Status: 200, Seconds: 0.02,
		Attempts: []api.Attempt{
			{Address: cartBackend(0).Address, Pod: "shop/cart-0", Node: "node-a", MTLS: true, Error: "draining", HandedBack: true, Seconds: 0.001},
			{Address: cartBackend(1).Address, Pod: "shop/cart-1", Node: "node-a", MTLS: true, Status: 200, Seconds: 0.019},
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
