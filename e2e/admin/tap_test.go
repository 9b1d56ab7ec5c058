package admin_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unicode"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

// tap starts outrigger tap, which must have a --limit. The function that it returns waits for its output.
func (o operator) tap(args ...string) (wait func() string) {
	command := o.command(append([]string{"tap"}, args...)...)
	var output bytes.Buffer
	command.Stdout = &output
	notices, err := command.StderrPipe()
	harness.Must(o.t, err)
	harness.Must(o.t, command.Start())
	notice, _ := bufio.NewReader(notices).ReadString('\n')
	harness.Must(o.t, containsAll(notice, "Waiting for requests"))
	return func() string {
		harness.Must(o.t, command.Wait())
		return output.String()
	}
}

// send makes a request that need not be one that net/http would write.
func send(t *testing.T, from *harness.Pod, address, target string, fields ...string) *http.Response {
	conn := from.Dial(address)
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\n%s\r\n\r\n", target, strings.Join(append(fields, "Host: cart"), "\r\n"))
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	harness.Must(t, err)
	return reply
}

// accessLog returns the lines of a sidecar's output that are records.
func accessLog(pod *harness.Pod) (records []api.Record) {
	for line := range strings.Lines(pod.Sidecar.Log()) {
		var record api.Record
		if json.Unmarshal([]byte(line), &record) == nil && record.Protocol != "" {
			records = append(records, record)
		}
	}
	return records
}

func enableAccessLog(pod *harness.Pod) {
	pod.Annotate("access-log", "on")
	pod.AwaitReceiving("access-log", "on")
}

func awaitRecord(t *testing.T, pod *harness.Pod, wanted func(api.Record) bool) (found api.Record) {
	t.Helper()
	harness.Eventually(t, func() error {
		for _, found = range accessLog(pod) {
			if wanted(found) {
				return nil
			}
		}
		return fmt.Errorf("no such record in:\n%s", pod.Sidecar.Log())
	})
	return found
}

func TestTapShowsWhatMatchesWithoutCredentials(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 1)
	outbound := operate(t, s.web).tap("--errors", "--headers", "--limit=1", "--query=status,api_key")
	inbound := operate(t, s.backends[0]).tap("--direction=inbound", "--path=/pay", "--headers", "--limit=1", "-o", "json")
	s.web.Get(s.cart.URL("/fine"))
	send(t, s.web, s.cart.Addr(), "/pay?status=502&api_key=hunter2&card=hunter2", "Referer: http://shop/?t=hunter2", "Authorization: Bearer hunter2", "Cookie: id=hunter2", "X-Plan: gold")

	text, encoded := outbound(), inbound()
	t.Log(text)
	harness.Must(t, containsAll(text, "out  502", "shop/cart:80  GET /pay?status=502&api_key=[redacted]&card=[redacted]  to shop/cart-0 on ", "Authorization: [redacted]", "X-Plan: gold"))
	var record api.Record
	harness.Must(t, json.Unmarshal([]byte(encoded), &record))
	if record.ClientID != "spiffe://cluster.local/ns/shop/sa/web" || record.Status != 502 || strings.Contains(text+encoded, "hunter2") {
		t.Errorf("the taps show:\n%s%s", text, encoded)
	}
}

func TestTheAccessLogFollowsItsAnnotationAndNamesEveryAttempt(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 2)
	// This opens the link over which a request can be handed back.
	s.web.Get(s.backends[0].URL(8080, "/before"))
	enableAccessLog(s.web)
	s.backends[0].App.Close()
	call := s.web.HTTP1Caller(s.cart.URL("/after"))
	harness.Eventually(t, func() error {
		harness.Count(t, 1, call)
		return containsAll(s.web.Sidecar.Log(), "handedBack")
	})
	record := awaitRecord(t, s.web, func(r api.Record) bool { return len(r.Attempts) == 2 })
	first, second := record.Attempts[0], record.Attempts[1]
	if first.Pod != "shop/cart-0" || first.Error != "not-listening" || !first.HandedBack ||
		second.Pod != "shop/cart-1" || second.Node == "" || !second.MTLS || second.Status != 200 || record.Path != "/after" {
		t.Errorf("%+v", record)
	}
	if strings.Contains(s.web.Sidecar.Log(), "/before") {
		t.Error("a request was logged before the log was turned on")
	}
}

func TestTraceHeadersPassThroughAndAreLogged(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 1)
	enableAccessLog(s.backends[0])
	const id = "5c1d7e0b9a3f42d68e10aa73c4b2f901"
	fields := map[string]string{
		"traceparent": "00-" + id + "-1a2b3c4d5e6f7081-01", "tracestate": "a=1,b=2", "baggage": "tier=gold",
		"b3": id + "-1a2b3c4d5e6f7081-1", "X-B3-TraceId": id, "X-B3-SpanId": "1a2b3c4d5e6f7081", "X-B3-Sampled": "1",
	}
	for _, client := range []*http.Client{s.web.HTTP1(), s.web.HTTP2()} {
		request, err := http.NewRequestWithContext(harness.Context(t), http.MethodGet, s.cart.URL("/seen"), nil)
		harness.Must(t, err)
		for name, value := range fields {
			request.Header.Set(name, value)
		}
		reply, err := client.Do(request)
		harness.Must(t, err)
		var seen testapp.Seen
		harness.Must(t, json.NewDecoder(reply.Body).Decode(&seen))
		reply.Body.Close()
		for name, value := range fields {
			if got := seen.Header.Values(name); len(got) != 1 || got[0] != value {
				t.Errorf("over %s, %s arrived as %q", seen.Proto, name, got)
			}
		}
	}
	awaitRecord(t, s.backends[0], func(r api.Record) bool { return r.TraceID == id })
}

func TestControlCharactersStayTextInTerminalsAndLogs(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	search := addFleet(t, l, 1)
	web := l.Pod(harness.PodSpec{Name: "web", Annotations: harness.Annotations{"access-log": "on", "log-level": "debug", "window": hostile}})
	o := operate(t, web)
	asText, asJSON := o.tap("--headers", "--limit=1"), o.tap("--headers", "--limit=1", "-o", "json")
	// HTTP forbids ESC in a head, but not the other characters that terminals obey.
	send(t, web, search, "/<b>\u009b2J\u202e", "X-Note: \x9b2J\u009b2J\tend")
	awaitRecord(t, web, func(r api.Record) bool { return r.Path == "/<b>\u009b2J\u202e" && r.Attempts[0].Node == hostile })

	const spelt = `<img src=x onerror=window.hacked=1>\x1b[2J\u009b2J\u202e`
	for name, c := range map[string]struct{ output, says string }{
		"tap":          {asText(), `GET /<b>\u009b2J\u202e  to shop/search-0 on ` + spelt},
		"tap json":     {asJSON(), `\u009b2J\u202e`},
		"status":       {o.run("status"), spelt},
		"explain":      {o.run("explain", search), ":8080  " + spelt},
		"explain json": {o.run("explain", search, "-o", "json"), `\u001b[2J\u009b2J\u202e`},
		"top":          {o.run("top", search), spelt},
		"logs":         {web.Sidecar.Log(), `\u001b[2J\u009b2J\u202e`},
	} {
		obeyed := strings.ContainsFunc(c.output, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) })
		if obeyed || strings.ToValidUTF8(c.output, "") != c.output || !strings.Contains(c.output, c.says) {
			t.Errorf("%s: want %s and nothing hidden in:\n%q", name, c.says, c.output)
		}
	}
}
