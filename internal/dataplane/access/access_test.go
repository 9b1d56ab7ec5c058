package access

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// pod is a Control with a clock. Its one label is app=web.
type pod struct {
	Control
	now time.Time
}

func newPod(t *testing.T, pairs ...string) *pod {
	p := &pod{now: time.Unix(1e9, 0)}
	p.annotate(t, pairs...)
	return p
}

func (p *pod) annotate(t *testing.T, pairs ...string) {
	t.Helper()
	annotations := policy.Annotations{}
	for pair := range slices.Chunk(pairs, 2) {
		annotations[policy.Prefix+pair[0]] = pair[1]
	}
	if problems := policy.Validate(policy.OnPod, annotations); problems != nil {
		t.Fatal(problems)
	}
	receiving, _ := policy.ResolveReceiving(policy.Layer{Annotations: annotations})
	p.Update(p.now, &mesh.Self{Pod: "shop/web", Labels: map[string]string{"app": "web"}}, receiving)
}

// headOf reads "TCP", or "METHOD TARGET" and perhaps the protocol of an upgrade.
func headOf(request string) *message.Head {
	words := strings.Fields(request)
	if len(words) == 1 {
		return &message.Head{Version: message.Opaque}
	}
	head := &message.Head{Version: message.HTTP11, Method: words[0], Target: words[1], Tunnel: len(words) > 2 || words[0] == "CONNECT"}
	if len(words) > 2 {
		head.Fields = []message.Field{{Name: "Upgrade", Value: words[2]}}
	}
	return head
}

// grant takes a caller as "namespace/account" or as an address.
func (p *pod) grant(caller string, port uint16) *Grant {
	address, err := netip.ParseAddr(caller)
	identity := ""
	if err != nil {
		address, identity = netip.MustParseAddr("10.0.0.1"), "spiffe://cluster.local/ns/"+strings.Replace(caller, "/", "/sa/", 1)
	}
	return p.Refresh(&Grant{}, identity, address, port)
}

func (p *pod) call(caller string, port uint16, request string) failure.Failure {
	g, head := p.grant(caller, port), headOf(request)
	if why := g.Check(head); why.Reason != failure.None {
		g.CountRefusal(p.now, why)
		return why
	}
	return g.Admit(p.now, head)
}

// admitted counts how many of n calls at one moment pass.
func (p *pod) admitted(n int, caller, request string) (count int) {
	for range n {
		if p.call(caller, 80, request).Reason == failure.None {
			count++
		}
	}
	return count
}

const rules = `
- from: [shop/frontend]
- {from: [monitoring/*, 10.0.0.0/8], ports: [80], methods: [GET], paths: [/metrics, /public/*]}
- {from: shop/reader, methods: [GET]}
- {from: shop/writer, paths: [/public/*]}
- {from: shop/db-client, ports: 5432}
- {from: shop/other, pods: app=db}`

func TestARequestPassesIfOneRuleHoldsInAllItsFields(t *testing.T) {
	p := newPod(t, "allow", rules, "allow-from", "ops/cron", "plaintext-ports", "9000")
	for _, c := range []struct {
		caller  string
		port    uint16
		request string
		passes  bool
	}{
		{"shop/frontend", 1, "TCP", true},
		{"shop/frontend", 80, "DELETE /a/../b", true},
		{"ops/cron", 80, "POST /", true},
		{"192.0.2.1", 9000, "TCP", true},
		{"monitoring/prom", 80, "GET /metrics?a=/../b", true},
		{"monitoring/prom", 80, "GET /public/", true},
		{"monitoring/prom", 80, "GET /public/a%20b/%7Euser", true},
		{"monitoring/prom", 80, "GET /public/chat WebSocket", true},
		{"10.1.2.3", 80, "GET /metrics", true},
		{"::ffff:10.1.2.3", 80, "GET /metrics", true},
		{"shop/reader", 80, "GET //any;path", true},
		{"shop/db-client", 5432, "TCP", true},

		{"shop/stranger", 80, "GET /metrics", false}, // its address is in the range, which is for unmeshed callers
		{"shop/other", 80, "GET /", false},
		{"192.0.2.1", 80, "GET /metrics", false},
		{"shop/db-client", 80, "GET /", false},
		{"monitoring/prom", 81, "GET /metrics", false},
		{"monitoring/prom", 80, "POST /metrics", false},
		{"monitoring/prom", 80, "HEAD /metrics", false},
		{"monitoring/prom", 80, "GET /metrics/", false},
		{"monitoring/prom", 80, "GET /Metrics", false},
		{"monitoring/prom", 80, "GET /%6detrics", false},
		{"monitoring/prom", 80, "GET /public", false},
		{"monitoring/prom", 80, "GET /publicity", false},
		{"monitoring/prom", 80, "GET http://web/metrics", false},
		{"monitoring/prom", 80, "GET /public/x h2", false},
		{"monitoring/prom", 80, "GET /public/x websocket,h2", false},
		{"monitoring/prom", 80, "TCP", false},
		{"shop/reader", 80, "TCP", false},
		{"shop/writer", 80, "CONNECT /public/x", false},
	} {
		want := failure.NotAllowed
		if c.passes {
			want = failure.None
		}
		if got := p.call(c.caller, c.port, c.request); got.Reason != want {
			t.Errorf("%s on port %d, %s: got %v", c.caller, c.port, c.request, got)
		}
	}
}

func TestAPathThatServersCouldReadInTwoWaysIsRefusedWhereItDecides(t *testing.T) {
	allowing, limiting := newPod(t, "allow", rules), newPod(t, "rate-limit", "{paths: /search, rate: 99/s}")
	for _, rest := range strings.Fields(`../admin ./a a/.. %2e%2E/a .%2e/a ..;/a a;b a%3bb /a a//b a%2fb a%5Cb a\b %252e%252e/a %u002e/a a%00 a%0a
		%c0%ae%c0%ae/a a%zz a% a#b a%23 a%3f ..%20/a .../a`) {
		request := "GET /public/" + rest
		for _, p := range []*pod{allowing, limiting} {
			if why := p.call("monitoring/prom", 80, request); why.Reason != failure.NotAllowed || !strings.Contains(why.Detail, "its path has") {
				t.Errorf("%s: got %v", request, why)
			}
		}
	}
	head := headOf("GET /public/a")
	head.Authority = "web/admin?"
	if why := allowing.grant("monitoring/prom", 80).Check(head); why.Reason != failure.NotAllowed {
		t.Errorf("a path in the authority: got %v", why)
	}
	head.Authority, head.Fields = "web", []message.Field{{Name: "Host"}}
	if why := allowing.grant("monitoring/prom", 80).Check(head); why.Reason != failure.NotAllowed {
		t.Errorf("an empty Host field: got %v", why)
	}
}

func TestRulesThatPickPodsFailClosedIfTheLabelsAreNotKnown(t *testing.T) {
	p := newPod(t, "allow", "[{from: shop/a, pods: app=web}, {from: shop/b}]", "rate-limit", "{pods: app=db, rate: 1/s}")
	p.Update(p.now, &mesh.Self{}, p.receiving)
	if a, b := p.admitted(5, "shop/a", "GET /"), p.admitted(5, "shop/b", "GET /"); a != 0 || b != 1 {
		t.Errorf("%d and %d calls were admitted, want 0 and 1", a, b)
	}
}

func TestStrictRefusesAnUnmeshedCallerWhateverItsAddress(t *testing.T) {
	if why := newPod(t, "allow", rules, "mtls", "strict").call("10.1.2.3", 80, "GET /metrics"); why.Reason != failure.MTLSRequired {
		t.Errorf("got %v", why)
	}
}

func TestALimitAdmitsItsBurstAndThenItsRate(t *testing.T) {
	const limit = "{paths: /search, methods: GET, rate: 20/s, burst: 5}"
	p := newPod(t, "rate-limit", limit)
	total := 0
	for i := range 6000 {
		if i == 3000 {
			p.annotate(t, "rate-limit", limit, "log-level", "debug") // an update must not refill the bucket
		}
		total += p.admitted(3, "shop/a", "GET /search")
		p.now = p.now.Add(10 * time.Millisecond)
	}
	if want := 5 + 20*60; total < want-1 || total > want {
		t.Errorf("%d requests were admitted in a simulated minute, want %d", total, want)
	}
	p.admitted(5, "shop/a", "GET /search")
	for _, request := range []string{"GET /search?q=1", "GET /SEARCH", "GET /search/", "GET /%73earch", "HEAD /search"} {
		if why := p.call("shop/b", 80, request); why.Reason != failure.RateLimited || why.RetryAfter != 1 {
			t.Errorf("%s: got %+v", request, why)
		}
	}
	for _, request := range []string{"POST /search", "POST //search", "GET /searching", "TCP"} {
		if why := p.call("shop/b", 80, request); why.Reason != failure.None {
			t.Errorf("%s: got %v", request, why)
		}
	}
}

func TestARequestThatOneLimitRefusesUsesNoneOfAnother(t *testing.T) {
	p := newPod(t, "rate-limit", "[{rate: 10/s}, {rate: 4/s, per: caller}]")
	got := []int{p.admitted(50, "shop/a", "GET /"), p.admitted(50, "10.0.0.9", "TCP"), p.admitted(50, "shop/c", "GET /")}
	if !slices.Equal(got, []int{4, 4, 2}) {
		t.Errorf("three callers got %v", got)
	}
}

func addressNumber(i int) string { return fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255) }

func TestACrowdOfCallersUsesBoundedMemoryAndEscapesNoLimit(t *testing.T) {
	p := newPod(t, "rate-limit", "{rate: 1/s, per: caller}")
	p.call("shop/a", 80, "GET /")
	admitted := 0
	for i := range 2 * maxBuckets {
		admitted += p.admitted(1, addressNumber(i), fmt.Sprintf("GET /%c/%c", 'a'+i%26, 'a'+i/26%26))
	}
	seen := p.Callers(false)
	if admitted != maxBuckets || len(p.buckets.all) > maxBuckets || len(seen.Callers) > maxCallers+1 || !seen.Incomplete || seen.Callers[0].Identity == "" {
		t.Errorf("%d admitted, %d buckets, %d callers of which the first is %v", admitted, len(p.buckets.all), len(seen.Callers), seen.Callers[0])
	}
	if got := seen.UnmeshedRefusals[0].Count; got != maxBuckets {
		t.Errorf("%d refusals were counted", got)
	}
	p.now = p.now.Add(2 * time.Second)
	if got := p.admitted(1, "192.0.2.1", "GET /") + p.admitted(1, "192.0.2.2", "GET /"); got != 2 {
		t.Errorf("after the crowd has gone, %d of 2 new callers are admitted", got)
	}
}

func TestAuditRefusesNothingAndCountsWhatItWouldHave(t *testing.T) {
	p := newPod(t, "enforcement", "audit", "mtls", "strict", "allow", rules, "rate-limit", "{from: shop/frontend, rate: 2/s}")
	want := map[string]failure.Reason{"10.1.2.3": failure.MTLSRequired, "monitoring/prom": failure.NotAllowed, "shop/frontend": failure.RateLimited}
	for caller := range want {
		if g := p.grant(caller, 80); p.admitted(3, caller, "POST /") != 3 || g.Denial().Reason != failure.None || g.NeedsHTTP() {
			t.Errorf("%s is held back", caller)
		}
	}
	for caller, reason := range want {
		i := slices.IndexFunc(p.Callers(false).Callers, func(c report.Caller) bool { return Caller{c.Identity, c.Address} == p.grant(caller, 80).caller })
		refusals := p.Callers(false).Callers[i].Refusals
		count := map[bool]uint64{true: 1, false: 3}[reason == failure.RateLimited]
		if len(refusals) != 1 || refusals[0].Enforced || refusals[0].Last.Reason != reason || refusals[0].Count != count {
			t.Errorf("%s: %+v", caller, refusals)
		}
	}
}

func TestCallsAreRememberedWithTheirIDsFolded(t *testing.T) {
	for request, want := range map[string]report.Call{
		"GET /api/v1beta1/oauth2/token?secret=1":           {Method: "GET", Path: "/api/v1beta1/oauth2/token"},
		"POST /grpc.health.v1.Health/Check":                {Method: "POST", Path: "/grpc.health.v1.Health/Check"},
		"GET /orders/1234/items":                           {Method: "GET", Path: "/orders/", Prefix: true},
		"PUT /users/f47ac10b-58cc-4372-a567-0e02b2c3d479":  {Method: "PUT", Path: "/users/", Prefix: true},
		"GET /users/ann@example.com":                       {Method: "GET", Path: "/users/", Prefix: true},
		"GET /carts/cart-7":                                {Method: "GET", Path: "/carts/", Prefix: true},
		"GET /reset/" + strings.Repeat("abcdefghijklm", 4): {Method: "GET", Path: "/reset/", Prefix: true},
		"GET //odd": {Method: "GET"},
		"GET / h2":  {},
		"BREW /":    {},
		"TCP":       {},
	} {
		p := newPod(t)
		p.call("shop/a", 80, request)
		want.Port = 80
		if got := p.Callers(true).Callers[0].Calls; !slices.Equal(got, []report.Call{want}) {
			t.Errorf("%s: got %+v", request, got)
		}
	}
}

func TestACallerOfEndlessPathsIsRememberedByWiderOnes(t *testing.T) {
	p := newPod(t)
	for i := range 26 * 26 {
		p.call("shop/a", 80, fmt.Sprintf("GET /names/%c%c", 'a'+i/26, 'a'+i%26))
		p.call("shop/b", 80, fmt.Sprintf("GET /%c%c", 'a'+i/26, 'a'+i%26))
	}
	for i, want := range []report.Call{{Port: 80, Method: "GET", Path: "/names/", Prefix: true}, {Port: 80}} {
		if calls := p.Callers(true).Callers[i].Calls; len(calls) > maxCalls+1 || !slices.Contains(calls, want) {
			t.Errorf("%d calls are remembered, and should include %+v", len(calls), want)
		}
	}
}

func TestUnmeshedCallersCannotWidenWhatIsRememberedOfMeshedOnes(t *testing.T) {
	p := newPod(t)
	for i := range 200 * maxCalls {
		p.call(addressNumber(i%200), 80, fmt.Sprintf("GET /%c%c", 'a'+i/200/26, 'a'+i/200%26))
	}
	p.call("shop/a", 80, "GET /cart")
	seen := p.Callers(true).Callers
	if !slices.Equal(seen[0].Calls, []report.Call{{Port: 80, Method: "GET", Path: "/cart"}}) || seen[0].Widened || !seen[1].Widened {
		t.Errorf("the account has %+v, and an address is widened: %t", seen[0], seen[1].Widened)
	}
}

func TestJudgingARequestAllocatesNothing(t *testing.T) {
	p := newPod(t, "allow", rules, "rate-limit", "{paths: /public/*, rate: 99999/s, per: caller}")
	g, heads := p.grant("monitoring/prom", 80), []*message.Head{headOf("GET /public/a/1"), headOf("GET /metrics")}
	if got := testing.AllocsPerRun(100, func() {
		for _, head := range heads {
			if g.Check(head).Reason != failure.None || g.Admit(p.now, head).Reason != failure.None {
				t.Fatal("refused")
			}
		}
	}); got > 0 {
		t.Errorf("%v allocations", got)
	}
}
