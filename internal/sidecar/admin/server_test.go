package admin

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap/zapcore"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

func TestOtherWebPagesCanNeitherReadNorChangeAnything(t *testing.T) {
	f := newFixture()
	for _, headers := range [][]string{
		{"Host", "rebound.example:15000", "Sec-Fetch-Site", "same-origin"},
		{"Host", "localhost.example"},
		{"Host", "127.0.0.1.example:15000"},
		{"Host", "0.0.0.0:15000"},
		{"Sec-Fetch-Site", "cross-site"},
		{"Sec-Fetch-Site", "same-site"},
		{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "iframe"},
		{"Origin", "http://localhost:3000"},
		{"Origin", "null"},
		{"Referer", "https://other.example/"},
	} {
		for _, route := range []string{"GET /", "GET /status", "GET /explain?addr=cart:80", "GET /debug/pprof/heap", "POST /logging?level=debug"} {
			method, target, _ := strings.Cut(route, " ")
			if reply := f.ask(method, target, nil, headers...); reply.Code != http.StatusForbidden {
				t.Errorf("%s with %q: status %d", route, headers, reply.Code)
			}
		}
	}
	if f.level.Level() != zapcore.InfoLevel {
		t.Error("the log level was changed")
	}
}

func TestPortForwardsAndLinksToThePageAreLetIn(t *testing.T) {
	f := newFixture()
	for _, headers := range [][]string{
		{"Host", "127.0.0.1:43817"},
		{"Host", "[::1]:15000"},
		{"Host", "LocalHost"},
		{"Sec-Fetch-Site", "none"},
		{"Sec-Fetch-Site", "same-origin", "Origin", "http://localhost:15000", "Referer", "http://localhost:15000/"},
	} {
		if reply := f.ask(http.MethodGet, "/status", nil, headers...); reply.Code != http.StatusOK {
			t.Errorf("%q: status %d", headers, reply.Code)
		}
	}
	link := []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}
	if page, data := f.ask(http.MethodGet, "/", nil, link...), f.ask(http.MethodGet, "/status", nil, link...); page.Code != 200 || data.Code != 403 {
		t.Errorf("a link gets %d for the page and %d for data", page.Code, data.Code)
	}
}

func TestOnlyAPostChangesTheLogLevel(t *testing.T) {
	f := newFixture()
	if got := get[api.Logging](t, f, "/logging?level=debug"); got.Level != "info" {
		t.Errorf("a GET made it %s", got.Level)
	}
	if reply := f.ask(http.MethodPost, "/logging?level=loud", nil); reply.Code != http.StatusBadRequest || !strings.Contains(reply.Body.String(), "debug, info") {
		t.Errorf("a bad level: %d %s", reply.Code, reply.Body)
	}
	f.ask(http.MethodPost, "/logging?level=DEBUG", nil)
	if f.level.Level() != zapcore.DebugLevel {
		t.Errorf("by query: %s", f.level)
	}
	f.ask(http.MethodPost, "/logging", strings.NewReader("level=warn"), "Content-Type", "application/x-www-form-urlencoded")
	if f.level.Level() != zapcore.WarnLevel {
		t.Errorf("by form: %s", f.level)
	}
}

func TestConfigSaysWhereEachSettingCameFrom(t *testing.T) {
	f := newFixture()
	f.state.Self.NamespaceAnnotations = policy.Annotations{"outrigger.dev/mtls": "strict", "outrigger.dev/window": "6"}
	f.state.Self.PodAnnotations = policy.Annotations{"outrigger.dev/window": "wide", "outrigger.dev/retries": "4"}
	f.level.SetLevel(zapcore.DebugLevel)
	config := get[api.Config](t, f, "/config")
	var got []string
	for _, s := range slices.Concat(config.Receiving, config.Calling) {
		if s.Source != "default" {
			got = append(got, fmt.Sprint(s.Name, "=", s.Value, " ", s.Source, " ", len(s.Problems)))
		}
	}
	if want := []string{"mtls=strict namespace 0", "log-level=debug process 0", "window=6 namespace 1", "retries=4 pod 0"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEndpointsSurviveOddNumbersAndNames(t *testing.T) {
	f := newFixture()
	cluster := f.cart().Clusters[0]
	cluster.Balancer.Backends[0].Cost = math.Inf(1)
	cluster.Backends[0].Endpoint.Pod = "<b>\x1b[2J\u009b"
	if body := f.ask(http.MethodGet, "/endpoints", nil).Body.String(); strings.ContainsAny(body, "<\x1b\u009b") {
		t.Errorf("%q", body)
	}
	if got := get[api.Endpoints](t, f, "/endpoints?addr=shop/cart:80").Destinations[0].Clusters[0].Backends[0].Pod; got != "<b>\x1b[2J\u009b" {
		t.Errorf("the name became %q", got)
	}
	if got := get[api.Endpoints](t, f, "/endpoints?addr=10.0.0.1:1").Destinations; len(got) != 0 {
		t.Errorf("another address selects %+v", got)
	}
}
