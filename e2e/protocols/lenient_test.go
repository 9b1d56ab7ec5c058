package protocols

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestRepliesThatBendTheRulesReachCurl(t *testing.T) {
	harness.Need(t, "curl")
	const chunks = "2\nok\n0\n\n"
	cases := []struct{ fields, body, kept string }{
		{"Transfer-Encoding: chunked\nTransfer-Encoding: chunked", chunks, ""},
		{"Transfer-Encoding: chunked, chunked", chunks, ""},
		{"Transfer-Encoding: chunked\nContent-Length: 2\nContent-Length: 3", chunks, ""},
		{"Content-Length: 2\nCache Status: hit", "ok", "Cache Status: hit"},
		{"Content-Length: 2\nX-Ids[0]: 7", "ok", "X-Ids[0]: 7"},
		{"Content-Length: 2\nX-Größe: 7", "ok", "X-Größe: 7"},
	}
	onEveryPath(t, "http", func(t *testing.T, p path) {
		p.serveRequests(func(w wire, r *http.Request) bool {
			i, _ := strconv.Atoi(r.URL.Path[1:])
			w.send("HTTP/1.1 200 OK\n%s\n\n%s", cases[i].fields, cases[i].body)
			return true
		})
		for i, c := range cases {
			url := p.service.URL(fmt.Sprint("/", i))
			// Twice on one connection, which shows that the first reply ended where it should.
			got := p.caller.Exec("curl", "--silent", "--show-error", "--include", url, url)
			if strings.Count(got, "200 OK") != 2 || strings.Count(got, "\r\n\r\nok") != 2 || !strings.HasSuffix(got, "ok") || !strings.Contains(got, c.kept) {
				t.Errorf("%q: curl printed %q", c.fields, got)
			}
		}
	})
}

func TestRepliesThatClientsCouldFrameDifferentlyAndOddRequestsAreRefused(t *testing.T) {
	replies := []string{
		"Transfer-Encoding: chunked, gzip, chunked",
		"Content-Length\xa0: 2",
		"Content-Length x: 2",
		"[Transfer-Encoding]: chunked",
		"A\x0bb: c",
	}
	onEveryPath(t, "http", func(t *testing.T, p path) {
		if p.direct {
			return
		}
		p.serveRequests(func(w wire, r *http.Request) bool {
			i, _ := strconv.Atoi(r.URL.Path[1:])
			w.send("HTTP/1.1 200 OK\n%s\n\n0\n\n", replies[i])
			return false
		})
		for i := range replies {
			w := p.dial()
			w.send("GET /%d HTTP/1.1\nHost: x\n\n", i)
			w.expect(t, 502)
		}
		w := p.dial()
		w.send("GET /0 HTTP/1.1\nHost: x\nX-Ids[0]: 7\n\n")
		w.expect(t, 400)
	})
}

func TestBytesAfterADeclinedUpgradeHarmNoOtherClient(t *testing.T) {
	const offer = "GET /offer HTTP/1.1\nHost: x\nConnection: Upgrade\nUpgrade: websocket\n\n"
	onEveryPath(t, "http", func(t *testing.T, p path) {
		p.backend.ServeHandler(p.port, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == "CONNECT" {
				w.WriteHeader(http.StatusForbidden)
			}
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintf(w, "%s %s %s%s", r.Method, r.URL.Path, r.Header.Get("X-Early"), body)
		})
		other := p.dial()
		for _, offer := range []string{offer, "CONNECT x:1 HTTP/1.1\nHost: x:1\n\n"} {
			for _, early := range []string{
				"\x81\x05hello",
				"GET /early HTTP/1.1\nHost: x\nX-Early: ",
				"POST /early HTTP/1.1\nHost: x\nContent-Length: 1000\n\n",
				"GET /early HTTP/1.1\nHost: x\n\n",
			} {
				w := p.dial()
				w.send("%s", offer+early)
				_, err := w.head()
				harness.Must(t, err)
				for _, client := range []wire{other, p.dial(), other} {
					client.send("GET /other HTTP/1.1\nHost: x\n\n")
					equal(t, fmt.Sprintf("after %q", offer+early), client.expect(t, 200), "GET /other ")
				}
			}
		}
	})
}
