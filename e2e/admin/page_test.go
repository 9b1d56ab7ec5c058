package admin_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/e2e/browser"
	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

// hostile would run a script on a page, and clear the screen of a terminal.
const hostile = "<img src=x onerror=window.hacked=1>\x1b[2J\u009b2J\u202e"

// addFleet makes the Service shop/search of n unmeshed pods, whose addresses all lead to one server.
// The first pod's node has a hostile name.
func addFleet(t *testing.T, l *harness.Lab, n int) (address string) {
	host := l.Pod(harness.PodSpec{Name: "fleet", Outside: true})
	host.ServeWeb(8080)
	fleet := &net.IPNet{IP: net.IPv4(10, 244, 128, 0), Mask: net.CIDRMask(20, 32)}
	harness.Must(t, l.Node.Do(func() error { return netlink.RouteAdd(&netlink.Route{Dst: fleet, Gw: host.IP().AsSlice()}) }))
	harness.Must(t, host.Do(func() error {
		const loopback = 1
		return netlink.RouteAdd(&netlink.Route{Dst: fleet, LinkIndex: loopback, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST})
	}))
	var pods, endpoints strings.Builder
	for i := range n {
		ip, node := fmt.Sprintf("10.244.%d.%d", 128+i/250, 1+i%250), fmt.Sprint("node-", i%20)
		if i == 0 {
			node = hostile
		}
		fmt.Fprintf(&pods, `---
{apiVersion: v1, kind: Pod, metadata: {name: search-%d, namespace: shop, uid: search-%[1]d, labels: {app: search}}, spec: {nodeName: %+q},
 status: {phase: Running, podIP: %s, podIPs: [{ip: %[3]s}], conditions: [{type: Ready, status: "True"}]}}
`, i, node, ip)
		fmt.Fprintf(&endpoints, "- {addresses: [%s], nodeName: %+q, targetRef: {kind: Pod, namespace: shop, name: search-%d, uid: search-%[3]d}}\n", ip, node, i)
	}
	l.WriteManifest("fleet.yaml", `
{apiVersion: v1, kind: Service, metadata: {name: search, namespace: shop},
 spec: {clusterIP: 10.96.200.1, selector: {app: search}, ports: [{name: http, port: 80, targetPort: 8080}]}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: search, namespace: shop, labels: {kubernetes.io/service-name: search}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
`+endpoints.String()+pods.String())
	return "10.96.200.1:80"
}

// One test, since starting Chromium is most of the cost.
func TestThePageInABrowser(t *testing.T) {
	t.Parallel()
	b := browser.New(t)
	s := newShop(t, harness.Options{}, 3)
	search := addFleet(t, s.lab, 500)
	admin := portForward(t, s.web)
	step := func(name string, run func(t *testing.T, web *harness.Pod)) {
		t.Run(name, func(t *testing.T) {
			b.T = t
			run(t, s.web.For(t))
		})
		b.T = t
	}
	b.Open("http://" + admin + "/")

	step("follows three backends live", func(t *testing.T, web *harness.Pod) {
		b.AwaitText("body", "shop/web", "ready", "expires in 23 h", "connected", "No calls yet")
		harness.Count(t, 60, web.HTTP1Caller(s.cart.URL("/")))
		b.AwaitText("#traffic", "shop/cart:80", s.cart.Addr(), "\t60\t3 / 3\t3")
		b.AwaitText("#clusters", "shop/cart-0", "shop/cart-2", "33%", "balancer p2c")
		b.AwaitCount(".circle .inside .arc", 3)
		b.Screenshot("three")

		s.cart.Annotate("balancer", "round-robin")
		web.AwaitSetting(s.cart.Addr(), "balancer", "round-robin")
		s.backends[1].App.SetFailing(true)
		for range 30 {
			web.Get(s.cart.URL("/"))
		}
		b.AwaitText("#findings", "backend-ejected", "shop/cart-1")
		b.AwaitText("#clusters", "ejected, back in", "5 failures in a row: 5 × status 503", "round-robin from service")
		b.AwaitText("#events", "ejection")
		b.AwaitCount(".circle .bad .arc", 1)
		b.Screenshot("three-ejected")
	})

	step("draws the window among 500 backends", func(t *testing.T, web *harness.Pod) {
		harness.Count(t, 200, web.HTTP1Caller("http://"+search+"/"))
		b.Click(`[data-select="shop/search:80"] button`)
		b.AwaitCount(".circle .arc", 500)
		b.AwaitCount(".backends tbody tr", 500)
		window := web.Explain(search).Destination.WindowCount
		if window < 12 || window > 100 {
			t.Errorf("the window holds %d", window)
		}
		b.AwaitCount(".circle .inside", window)
		b.Await("document.querySelector('.circle').textContent", fmt.Sprintf("%d of 500", window))
		b.Screenshot("five-hundred")
		b.Resize(420, 900)
		b.Await("document.documentElement.scrollWidth <= innerWidth", "true")
		b.Screenshot("narrow")
		b.Resize(1360, 900)
	})

	step("shows each caller, and why it was refused", func(t *testing.T, web *harness.Pod) {
		web.ServeWeb(8080)
		web.Annotate("allow", "{from: shop/*, paths: [/public/*]}")
		web.AwaitReceiving("allow", "[{from: [shop/*], paths: [/public/*]}]")
		outsider := s.lab.Pod(harness.PodSpec{Name: "outsider", Unmeshed: true}).For(t)
		outsider.Get(web.URL(8080, "/"))
		s.backends[0].For(t).Get(web.URL(8080, "/public/a"))
		s.backends[0].For(t).Get(web.URL(8080, "/admin?secret=1"))
		b.AwaitText("#callers", "paths: [/public/*]", "mutual TLS", "refused 1", "no allow rule of shop/web admits GET /admin from", outsider.IP().String(), "plaintext")
		b.Screenshot("callers")
		web.Annotate("allow", "")
	})

	step("shows markup and control characters as text", func(t *testing.T, web *harness.Pod) {
		web.Annotate("window", hostile)
		b.AwaitText("#findings", "bad-annotation", "<img src=x onerror=window.hacked=1>")
		b.AwaitText("#clusters", `<img src=x onerror=window.hacked=1>\u{1b}[2J\u{9b}2J\u{202e}`)
		b.Eval(`document.getElementById("explain-address").value = "<b>bold</b>"`)
		b.Click("#explain-form button")
		b.AwaitText("#explanation", "<b>bold</b>")
		b.Await(`[window.hacked, document.querySelectorAll("main img, main b").length].join()`, ",0")
		if hacked := b.Eval("window.hacked"); hacked != "undefined" {
			t.Error("a name ran as a script")
		}
	})

	step("explains an address", func(t *testing.T, _ *harness.Pod) {
		b.Eval(fmt.Sprintf(`document.getElementById("explain-address").value = %q`, s.cart.Addr()))
		b.Click("#explain-form button")
		b.AwaitText("#explanation", "is the Service port shop/cart:80")
		b.AwaitCount(".circle .arc", 3)
		b.SetDark(true)
		b.Screenshot("explained-dark")
	})

	step("shows a Service's rules, and the one that a request matched", func(t *testing.T, web *harness.Pod) {
		front := s.lab.Service(harness.ServiceSpec{Name: "front", Namespace: "shop", Ports: harness.Ports("http", 80, 8080)})
		s.lab.WriteManifest("front.yaml", `
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: front, namespace: shop}, spec: {
  parentRefs: [{group: "", kind: Service, name: front}],
  rules: [{name: find, matches: [{path: {value: /find}}], backendRefs: [{name: search, port: 80}]},
          {matches: [{path: {type: Exact, value: /split}}], backendRefs: [{name: cart, port: 80, weight: 9}, {name: absent, port: 80}]}]}}`)
		b.Eval(fmt.Sprintf(`document.getElementById("explain-address").value = %q`, front.URL("/find/socks")))
		b.Click("#explain-form button")
		b.AwaitText("#explanation", "GET /find/socks matches rule find of HTTPRoute shop/front")
		b.AwaitText(".routes", "HTTPRoute, rule find", "100% shop/search:80", "90% shop/cart:80", "invalid")
		b.Eval(`location.hash = "#destination=shop/front:80&tap=" + encodeURIComponent("path=/find")`)
		b.AwaitText("#tap", "Live")
		load := harness.StartLoad(t, 1, web.HTTP1Caller(front.URL("/find")))
		b.AwaitText("#tap", "rule find of shop/front, backend shop/search:80")
		load.Stop()
		b.Screenshot("routes")
		b.Click("#tap-toggle")
	})

	step("loads nothing from elsewhere and has no errors", func(t *testing.T, _ *harness.Pod) {
		origins := b.Eval(`[...new Set(performance.getEntriesByType("resource").map((r) => new URL(r.name).origin))]`)
		if origins != "http://"+admin || len(b.Complaints) > 0 {
			t.Errorf("it loaded from %s, and the console has %s", origins, b.Complaints)
		}
	})

	step("is closed to other pages", func(t *testing.T, web *harness.Pod) {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!doctype html>") }))
		defer other.Close()
		b.Open(other.URL + "/")
		if got := b.Eval(`fetch("http://` + admin + `/status").then((reply) => reply.text())`); !strings.HasPrefix(got, "TypeError") {
			t.Errorf("another page read %s", got)
		}
		b.Eval(`fetch("http://` + admin + `/logging?level=debug", {method: "POST", mode: "no-cors"})`)
		b.Eval(`fetch("http://` + admin + `/explain?addr=10.96.200.9:80", {mode: "no-cors", referrerPolicy: "no-referrer"})`)
		if level := harness.AdminJSON[api.Logging](web, "/logging").Level; level != "info" || strings.Contains(web.Admin("/endpoints"), "10.96.200.9") {
			t.Errorf("another page changed something: the level is %s", level)
		}
		b.Open("http://" + strings.Replace(admin, "127.0.0.1", "rebound.test", 1) + "/status")
		b.AwaitText("body", "answers only to localhost")
	})

	step("says when the sidecar has gone", func(_ *testing.T, web *harness.Pod) {
		b.Open("http://" + admin + "/")
		b.AwaitText("body", "shop/web")
		web.Sidecar.Kill()
		b.AwaitText("body", "The sidecar does not answer")
	})
}
