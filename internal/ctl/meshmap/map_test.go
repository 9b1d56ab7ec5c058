package meshmap

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/latency"
)

// shop is the reports of a namespace. A pod's workload is its name up to the hyphen.
type shop map[string]*Report

func (s shop) pod(name string) *Report {
	if s[name] == nil {
		workload, _, _ := strings.Cut(name, "-")
		address := netip.AddrFrom4([4]byte{10, 0, byte(len(s) >> 8), byte(len(s))})
		s[name] = &Report{
			Pod:    Pod{Name: "shop/" + name, Workload: "shop/" + workload, Node: "a", Addresses: []netip.Addr{address}, Meshed: true},
			Answer: &Answer{Overview: api.Overview{Version: "new", Pod: api.Pod{Identity: "spiffe://test/ns/shop/sa/" + workload}}},
		}
	}
	return s[name]
}

// calls adds an edge of 30 s between two pods, whose calls take a millisecond.
func (s shop) calls(from, to string, calls, failed uint64, cause api.Cause) *api.Edge {
	backend, answer := s.pod(to), s.pod(from).Answer
	answer.Edges = append(answer.Edges, api.Edge{
		Destination: backend.Workload + ":80", Address: netip.AddrPortFrom(backend.Addresses[0], 8080), Pod: backend.Name, MTLS: true,
		Calls: calls, Seconds: 30, Failed: map[api.Cause]uint64{cause: failed}, Latency: taking(calls, time.Millisecond),
	})
	return &answer.Edges[len(answer.Edges)-1]
}

func (s shop) soundCalls(from string, to ...string) {
	for _, name := range to {
		s.calls(from, name, 100, 0, "")
	}
}

func (s shop) down(from, destination string, why api.CauseDetail) {
	s.pod(from).Answer.Edges = append(s.pod(from).Answer.Edges, api.Edge{Destination: destination, Down: &why})
}

// olderCaller sends a tenth of its calls to a canary, and a tenth of them fail.
func (s shop) olderCaller() {
	traffic := api.Traffic{Direction: "outbound", Destination: "shop/api:80", Recent: api.Recent{PerSecond: 100, FailedShare: 0.1, ApplicationShare: 0.1}}
	backends := []api.Backend{{Pod: s.pod("stable-0").Name, Share: 0.9}, {Pod: s.pod("canary-0").Name, Share: 0.1}}
	s.pod("web-0").Answer = OlderAnswer(api.Status{Traffic: []api.Traffic{traffic}},
		api.Endpoints{Destinations: []api.Destination{{Summary: api.Summary{Name: "shop/api:80"}, Clusters: []api.Cluster{{Backends: backends}}}}})
}

func taking(calls uint64, each time.Duration) *latency.Histogram {
	var h latency.Histogram
	for range calls {
		h.Observe(each)
	}
	return &h
}

func (s shop) build() Map {
	var reports []*Report
	for _, r := range s {
		reports = append(reports, r)
	}
	return Build("shop", time.Time{}, reports)
}

func summaries(m Map) (lines []string) {
	for _, o := range m.Origins {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s: %s %s", o.Severity, o.Summary, strings.Join(o.Path, ">"))))
	}
	return lines
}

func TestOrigins(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(shop)
		want    []string
	}{
		"nothing is wrong":            {func(s shop) { s.soundCalls("web-0", "api-0", "api-1") }, nil},
		"a rare failure is no origin": {func(s shop) { s.calls("web-0", "api-0", 1000, 2, "HTTP 500") }, nil},
		"one pod at the end of a chain": {func(s shop) {
			s.calls("client-0", "web-0", 300, 100, "HTTP 502")
			s.calls("web-0", "api-0", 300, 100, "HTTP 502")
			s.soundCalls("api-0", "db-0", "db-1")
			s.calls("api-0", "db-2", 100, 100, "HTTP 500")
		}, []string{"error: pod shop/db-2 fails 100% of the calls to it with HTTP 500 shop/client>shop/web>shop/api>shop/db"}},
		"a few deeper failures do not explain many": {func(s shop) {
			s.calls("web-0", "api-0", 300, 150, "HTTP 500")
			s.calls("api-0", "db-0", 300, 6, "HTTP 500")
		}, []string{
			"error: pod shop/api-0 fails 50% of the calls to it with HTTP 500 shop/web>shop/api",
			"error: pod shop/db-0 fails 2.0% of the calls to it with HTTP 500 shop/api>shop/db",
		}},
		"a failure to connect is not passed on from below": {func(s shop) {
			s.calls("web-0", "api-0", 300, 150, "connect-failed")
			s.calls("api-0", "db-0", 300, 100, "HTTP 500")
		}, []string{
			"error: pod shop/api-0 fails 50% of the calls to it with connect-failed shop/web>shop/api",
			"error: pod shop/db-0 fails 33% of the calls to it with HTTP 500 shop/api>shop/db",
		}},
		"a dependency that fails for every pod does not explain one pod": {func(s shop) {
			s.soundCalls("web-0", "api-0")
			s.calls("web-0", "api-1", 100, 90, "HTTP 500")
			s.calls("api-0", "ads-0", 100, 80, "HTTP 503")
			s.calls("api-1", "ads-0", 100, 80, "HTTP 503")
		}, []string{
			"error: pod shop/ads-0 fails 80% of the calls to it with HTTP 503 shop/api>shop/ads",
			"error: pod shop/api-1 fails 90% of the calls to it with HTTP 500 shop/web>shop/api",
		}},
		"all pods alike": {func(s shop) {
			s.calls("web-0", "api-0", 100, 30, "timeout")
			s.calls("web-0", "api-1", 100, 20, "timeout")
		}, []string{"error: workload shop/api fails 25% of the calls to it with timeout shop/web>shop/api"}},
		"three failures on one of two pods may be chance": {func(s shop) {
			s.calls("web-0", "api-0", 100, 3, "HTTP 500")
			s.soundCalls("web-0", "api-1")
		}, []string{"error: workload shop/api fails 1.5% of the calls to it with HTTP 500 shop/web>shop/api"}},
		"a pod that the balancer avoids after one failure": {func(s shop) {
			s.soundCalls("web-0", "api-0", "api-1")
			s.calls("web-0", "api-2", 1, 1, "HTTP 500")
		}, []string{"warning: pod shop/api-2 fails 100% of the calls to it with HTTP 500"}},
		"one version": {func(s shop) {
			s.soundCalls("web-0", "api-0", "api-1")
			for _, name := range []string{"api-2", "api-3"} {
				s.calls("web-0", name, 100, 40, "gRPC INTERNAL")
				s.pod(name).Version = "v2"
			}
		}, []string{"error: version v2 of shop/api (2 pods) fails 40% of the calls to it with gRPC INTERNAL shop/web>shop/api"}},
		"one node": {func(s shop) {
			s.soundCalls("web-0", "api-0", "api-1", "db-0")
			for _, name := range []string{"api-2", "api-3", "db-1"} {
				s.calls("web-0", name, 100, 40, "timeout")
				s.pod(name).Node = "b"
			}
		}, []string{
			"error: node b has the pods at fault of shop/api and shop/db",
			"error: shop/api on node b (2 pods) fails 40% of the calls to it with timeout shop/web>shop/api",
			"error: pod shop/db-1 fails 40% of the calls to it with timeout shop/web>shop/db",
		}},
		"two pods with nothing in common": {func(s shop) {
			s.soundCalls("web-0", "api-0", "api-1", "api-2")
			s.calls("web-0", "api-3", 100, 40, "HTTP 500")
			s.calls("web-0", "api-4", 100, 40, "HTTP 500")
		}, []string{"error: a set of 2 pods (shop/api-3 and shop/api-4) fails 40% of the calls to it with HTTP 500 shop/web>shop/api"}},
		"one calling pod": {func(s shop) {
			s.soundCalls("web-0", "api-0", "api-1")
			s.calls("web-1", "api-0", 100, 100, "handshake-failed")
			s.calls("web-1", "api-1", 100, 100, "handshake-failed")
		}, []string{"error: 100% of the calls from pod shop/web-1 to shop/api fail with handshake-failed shop/web>shop/api"}},
		"retries hide a pod": {func(s shop) {
			s.soundCalls("web-0", "api-0", "api-1")
			s.calls("web-0", "api-2", 0, 0, "").Retried = map[api.Cause]uint64{"not-listening": 8}
		}, []string{"warning: pod shop/api-2 fails 100% of the calls to it with not-listening"}},
		"an ejected pod gets no calls": {func(s shop) {
			s.soundCalls("web-0", "api-0", "api-1")
			e := s.calls("web-0", "api-2", 0, 0, "")
			e.SetAside, e.LastFailure = "ejected", &api.CauseDetail{Cause: "HTTP 500"}
		}, []string{"warning: pod shop/api-2 is set aside for failing with HTTP 500"}},
		"a pod that was ejected for passing failures on": {func(s shop) {
			s.calls("web-0", "api-0", 100, 50, "HTTP 502")
			s.calls("web-0", "api-1", 10, 6, "HTTP 502").SetAside = "ejected"
			s.calls("api-0", "db-0", 100, 50, "HTTP 500")
			s.calls("api-1", "db-0", 10, 6, "HTTP 500")
		}, []string{"error: pod shop/db-0 fails 51% of the calls to it with HTTP 500 shop/web>shop/api>shop/db"}},
		"connections to an empty Service are in no count": {func(s shop) {
			s.calls("web-0", "api-0", 100, 100, "HTTP 502")
			s.down("api-0", "shop/db:5432", api.CauseDetail{Cause: "no-endpoints"})
		}, []string{
			"error: Service shop/db:5432 has no endpoints shop/web>shop/api>shop/db",
			"error: pod shop/api-0 fails 100% of the calls to it with HTTP 502 shop/web>shop/api",
		}},
		"a collector that is down explains nothing": {func(s shop) {
			s.calls("web-0", "api-0", 100, 100, "HTTP 500")
			s.pod("api-0").Answer.Edges = []api.Edge{{Destination: "ops/otel:4318", Background: true, Down: &api.CauseDetail{Cause: "no-endpoints"}}}
		}, []string{"error: pod shop/api-0 fails 100% of the calls to it with HTTP 500 shop/web>shop/api", "warning: Service ops/otel:4318 has no endpoints"}},
		"a shadow that fails its copies explains nothing": {func(s shop) {
			s.calls("web-0", "api-0", 100, 10, "HTTP 500")
			s.calls("api-0", "shadow-0", 100, 100, "HTTP 500").Background = true
		}, []string{
			"error: pod shop/api-0 fails 10% of the calls to it with HTTP 500 shop/web>shop/api",
			"warning: pod shop/shadow-0 fails 100% of the calls to it with HTTP 500",
		}},
		"a pod that hangs until its caller gives up": {func(s shop) {
			s.calls("web-0", "api-0", 220, 20, "HTTP 504")
			s.soundCalls("api-0", "db-0", "db-1")
			s.calls("api-0", "db-2", 20, 0, "").Abandoned = 20
		}, []string{"error: pod shop/db-2 does not answer 100% of the calls to it before the caller gives up shop/web>shop/api>shop/db"}},
		"a few calls are given up": {func(s shop) { s.calls("web-0", "api-0", 100, 0, "").Abandoned = 10 }, nil},
		"failures that are passed on to a caller beyond the map": {func(s shop) {
			s.pod("api-0").Answer.Callers = []api.Caller{{Identity: "x", Account: "edge/ingress", Recent: api.Recent{PerSecond: 3, FailedShare: 0.5, ApplicationShare: 0.5}}}
			s.calls("api-0", "db-0", 90, 45, "HTTP 500")
		}, []string{"error: pod shop/db-0 fails 50% of the calls to it with HTTP 500 edge/ingress>shop/api>shop/db"}},
		"an older caller of a failing canary": {func(s shop) {
			s.olderCaller()
			s.pod("canary-0").Answer.Inbound = []api.Traffic{{Recent: api.Recent{PerSecond: 10, FailedShare: 1, ApplicationShare: 1}}}
		}, []string{"error: pod shop/canary-0 fails 100% of the calls to it with server-error shop/web>shop/canary"}},
		"an older caller of backends that say nothing": {shop.olderCaller, []string{"error: workload shop/api fails 10% of the calls to it with server-error shop/web>shop/api"}},
		"a Service that only redirects needs no endpoints": {func(s shop) {
			s.pod("web-0").Answer.Edges = []api.Edge{{Destination: "shop/old:80", Calls: 9, Seconds: 30, Down: &api.CauseDetail{Cause: "no-endpoints"}}}
		}, nil},
		"a destination that is down": {func(s shop) {
			s.down("api-0", "data/db:5432", api.CauseDetail{Cause: "connect-failed", Detail: "connection refused"})
		}, []string{"error: data/db:5432 is down: connection refused shop/api>data/db"}},
		"a refused caller": {func(s shop) {
			s.calls("web-0", "api-0", 100, 100, "HTTP 502")
			s.calls("api-0", "db-0", 100, 100, "not-allowed")
			s.soundCalls("backup-0", "db-0")
		}, []string{"error: shop/db refuses 100% of the calls from shop/api with not-allowed shop/web>shop/api>shop/db"}},
		"an unmeshed caller, whose refusals only the receiver knows": {func(s shop) {
			legacy := s.pod("legacy-0")
			legacy.Meshed, legacy.Answer = false, nil
			s.pod("db-0").Answer.Callers = []api.Caller{{
				Address: legacy.Addresses[0], Recent: api.Recent{PerSecond: 2, FailedShare: 1, RefusedShare: 1},
				Refusals: []api.Refusal{{Reason: "mtls-required", Enforced: true}},
			}}
		}, []string{"error: shop/db refuses 100% of the calls from shop/legacy with mtls-required shop/legacy>shop/db"}},
		"calls in a circle": {func(s shop) {
			s.calls("a-0", "b-0", 100, 50, "HTTP 500")
			s.calls("b-0", "a-0", 100, 50, "HTTP 500")
		}, []string{"error: pod shop/b-0 fails 50% of the calls to it with HTTP 500 shop/b>shop/a>shop/b"}},
		"a slow pod": {func(s shop) {
			s.soundCalls("web-0", "api-0", "api-1")
			s.calls("web-0", "api-2", 5, 0, "").Latency = taking(5, 2*time.Second)
		}, []string{"warning: pod shop/api-2 is slow: p50 2.0s, p99 2.0s"}},
		"a few milliseconds are not slow": {func(s shop) {
			s.soundCalls("web-0", "api-0", "api-1")
			s.calls("web-0", "api-2", 50, 0, "").Latency = taking(50, 8*time.Millisecond)
		}, nil},
	} {
		s := shop{}
		c.arrange(s)
		if diff := cmp.Diff(c.want, summaries(s.build())); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestFailuresThatFallAtRandomSeldomBlameAPod(t *testing.T) {
	random, blamed := rand.New(rand.NewPCG(1, 2)), 0
	const trials = 1000
	for range trials {
		s, share := shop{}, 0.01+0.1*random.Float64()
		for pod := range 2 + random.IntN(20) {
			var failed uint64
			calls := 10 + random.Uint64N(100)
			for range calls {
				if random.Float64() < share {
					failed++
				}
			}
			s.calls("web-0", fmt.Sprint("api-", pod), calls, failed, "HTTP 500")
		}
		if slices.ContainsFunc(s.build().Origins, func(o Origin) bool { return len(o.Pods) > 0 }) {
			blamed++
		}
	}
	if blamed > trials/100 {
		t.Errorf("pods were blamed in %d of %d trials", blamed, trials)
	}
}

func near(got, want float64) bool { return math.Abs(got-want) <= 0.04*want }

func TestAnEdgeMergesItsPodsHistograms(t *testing.T) {
	s := shop{}
	s.calls("web-0", "api-0", 980, 0, "")
	slow := s.calls("web-1", "api-1", 20, 10, "timeout")
	slow.Latency, slow.MTLS = taking(20, time.Second), false
	s.soundCalls("web-0", "cache-0")
	edges := s.build().Edges
	// The mean of the two pods' medians would be half a second.
	if e := edges[0]; len(edges) != 2 || e.To != "shop/api" || !near(e.P50Seconds, 0.001) || !near(e.P99Seconds, 1) ||
		!near(e.PerSecond, 1000.0/30) || !near(e.FailedShare, 0.01) || e.MTLS != SomeMTLS || e.Rough {
		t.Errorf("%+v", edges)
	}
}

func TestACallIsCountedOnceThoughBothEndsReportIt(t *testing.T) {
	s := shop{}
	s.calls("web-0", "api-0", 300, 0, "")
	s.pod("api-0").Answer.Callers = []api.Caller{
		{Identity: s.pod("web-0").Answer.Pod.Identity, Account: "shop/web", Recent: api.Recent{PerSecond: 10}},
		{Address: s.pod("web-0").Addresses[0], Recent: api.Recent{PerSecond: 10}},
		{Identity: "spiffe://test/ns/edge/sa/ingress", Account: "edge/ingress", Recent: api.Recent{PerSecond: 3}},
	}
	var got []string
	for _, e := range s.build().Edges {
		got = append(got, fmt.Sprint(e.From, " ", e.PerSecond, " ", e.MTLS))
	}
	if diff := cmp.Diff([]string{"shop/web 10 yes", "edge/ingress 3 yes"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestAServiceIsDividedAmongItsWorkloadsAndAPodThatHasGoneStaysInItsOwn(t *testing.T) {
	s := shop{}
	s.calls("web-0", "stable-0", 90, 0, "").Destination = "shop/api:80"
	s.calls("web-0", "canary-0", 10, 0, "").Destination = "shop/api:80"
	s.calls("web-0", "postgres-0", 10, 0, "").Destination = "shop/db:5432"
	s.calls("web-0", "postgres-1", 10, 0, "").Destination = "shop/db:5432"
	delete(s, "postgres-1")
	if got := distinct(s.build().Edges, func(e Edge) string { return e.To }); !slices.Equal(got, []string{"shop/canary", "shop/postgres", "shop/stable"}) {
		t.Error(got)
	}
}

func TestFindingsAreMergedAndSilentPodsNamed(t *testing.T) {
	s := shop{}
	for i, name := range []string{"web-0", "web-1", "api-0"} {
		s.pod(name).Answer.Findings = []api.Finding{
			{Severity: api.Warning, Code: api.ApplicationErrors, Subject: "inbound 8080", Message: fmt.Sprint(i, "%")},
			{Severity: api.Error, Code: api.NoEndpoints, Subject: "shop/db:80"},
		}
	}
	s.pod("db-0").Answer, s.pod("db-0").Err = nil, errors.New("no answer")
	m := s.build()
	var got []string
	for _, f := range m.Findings {
		got = append(got, fmt.Sprint(f.Code, f.Pods))
	}
	want := []string{"no-endpoints[shop/api-0 shop/web-0 shop/web-1]", "application-errors[shop/web-0 shop/web-1]", "application-errors[shop/api-0]"}
	if !slices.Equal(got, want) || m.Asked != 4 || !slices.Equal(m.Silent, []Silence{{"shop/db-0", "no answer"}}) {
		t.Errorf("%q, and %v of %d are silent", got, m.Silent, m.Asked)
	}
}
