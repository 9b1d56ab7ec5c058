package dataplane_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

func TestAnOpenRequestIsWeighedWhereverItsBulkIs(t *testing.T) {
	t.Parallel()
	bulk := strings.Repeat("a", 60<<10)
	for name, open := range map[string]func(*rig){
		"authority": func(r *rig) {
			r.dialH2().sendHead(1, true, fields(":method", "GET", ":scheme", "http", ":path", "/", ":authority", bulk))
		},
		"trailers": func(r *rig) {
			client := r.dialH2()
			client.sendHead(1, false, h2Request("POST", "/"))
			client.sendHead(1, true, fields("x", bulk))
		},
		"a field that is dropped": func(r *rig) {
			r.dial().send("GET / HTTP/1.1\r\nHost: web\r\nKeep-Alive: " + bulk + "\r\n\r\n")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, inboundOnly, setup{budget: 8 << 20})
			server := r.app.serve(func(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() })
			for range 30 {
				open(r)
			}
			eventually(t, "a request is refused", func() bool { return r.entry.hit(report.LimitRequests) })
			server.Close()
			r.hangUp()
			r.awaitNothingHeld()
		})
	}
}
