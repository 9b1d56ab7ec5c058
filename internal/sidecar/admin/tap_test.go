package admin

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/telemetry"
)

func TestABadTapFilterIsRefusedByName(t *testing.T) {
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
	for range telemetry.MaxTaps {
		taps = append(taps, open())
	}
	extra := open()
	extra.Body.Close()
	if extra.StatusCode != http.StatusTooManyRequests {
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
	if open := f.taps.Count(); open != 0 {
		t.Errorf("%d taps are still open", open)
	}
}
