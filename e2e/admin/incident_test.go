package admin_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/browser"
	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// outOfSight lists the cells that a reader would have to scroll sideways, or inside a box, to see.
const outOfSight = `"hidden:" + [...document.querySelectorAll("#traffic td, #clusters td, #callers td")].filter((cell) => {
	const own = cell.getBoundingClientRect(), box = cell.closest(".scroll").getBoundingClientRect();
	return cell.innerText && (own.right > Math.min(box.right, innerWidth) + 1 || own.bottom > box.bottom + 1);
}).map((cell) => cell.innerText) + "."`

func reload(b *browser.Browser) {
	b.Eval("(window.old = true, setTimeout(() => location.reload()))")
	b.Await("!window.old && document.readyState", "complete")
}

// One test, since starting Chromium is most of the cost.
func TestThePageTellsTheTruthInAnIncident(t *testing.T) {
	t.Parallel()
	b := browser.New(t)
	s := newShop(t, harness.Options{}, 3)
	search := addFleet(t, s.lab, 20)
	admin := "http://" + portForward(t, s.web)
	step := func(name string, run func(t *testing.T, web *harness.Pod)) {
		t.Run(name, func(t *testing.T) {
			b.T = t
			run(t, s.web.For(t))
		})
		b.T = t
	}
	b.Open(admin + "/")

	step("rounds a latency by less than a percent", func(*testing.T, *harness.Pod) {
		b.Await(`[0.00104, 0.0104, 0.126, 1.04, 2.6].map((await import("./page/format.js")).latency)`, "1.04 ms,10.4 ms,126 ms,1.04 s,2.60 s")
	})

	step("shows every pod that is called by address", func(_ *testing.T, web *harness.Pod) {
		callByAddress(web, s.backends)
		b.AwaitText("#traffic", "shop/cart", "and 2 more", "2 / 3")
		b.AwaitText("#clusters", "shop/cart-0", "shop/cart-1", "shop/cart-2", "status 503")
		b.Screenshot("by-address")
		s.backends[2].App.SetFailing(false)
	})

	step("says why the window is wider than its setting, and shows all of it", func(t *testing.T, web *harness.Pod) {
		harness.Count(t, 20, web.HTTP1Caller("http://"+search+"/"))
		b.Click(`[data-select="shop/search:80"] button`)
		b.AwaitText("#clusters", "20 of 20", "window 12", "grown from 12 to 20 so that this workload's replicas load all 20 backends evenly")
		b.Await(outOfSight, "hidden:.")
	})

	step("keeps the selection over a reload", func(*testing.T, *harness.Pod) {
		reload(b)
		b.AwaitText("#clusters h2", "shop/search:80")
	})

	step("keeps an explanation up to date, a panic included", func(_ *testing.T, web *harness.Pod) {
		b.Eval(fmt.Sprintf(`document.getElementById("explain-address").value = %q`, s.cart.Addr()))
		b.Click("#explain-form button")
		b.AwaitText("#explanation", "Backends that can take calls: 3 of 3")
		s.cart.Annotate("eject-after", "1")
		s.cart.Annotate("balancer", "round-robin")
		web.AwaitSetting(s.cart.Addr(), "balancer", "round-robin")
		for _, backend := range s.backends[1:] {
			backend.App.SetFailing(true)
		}
		for range 9 {
			web.Get(s.cart.URL("/"))
		}
		b.AwaitText("#explanation", "1 of 3", "The balancer is in a panic")
		reload(b)
		b.AwaitText("#explanation", "is the Service port shop/cart:80")
	})

	step("names each caller, with its rate and its own refusals", func(t *testing.T, web *harness.Pod) {
		web.ServeWeb(8080)
		web.Annotate("allow", "{from: shop/*, paths: [/public/*]}")
		web.AwaitReceiving("allow", "[{from: [shop/*], paths: [/public/*]}]")
		legacy := s.lab.Pods(2, harness.PodSpec{Name: "legacy", Namespace: "shop", Unmeshed: true})
		for _, caller := range []*harness.Pod{legacy[0], legacy[1], s.backends[0]} {
			caller.For(t).Get(web.URL(8080, "/admin"))
		}
		load := harness.StartLoad(t, 1, s.backends[0].For(t).HTTP1Caller(web.URL(8080, "/public/?delay=30ms")))
		b.Await(`document.getElementById("callers").innerText.replace(/\t[\d.,]+\t0%\t/, " has a rate ")`,
			"shop/legacy plaintext 2 pods", "refused 2", "shop/cart mutual TLS", " has a rate ", "refused 1")
		load.StopClean()
	})

	step("lists the requests that a tap's filter selects", func(t *testing.T, web *harness.Pod) {
		b.Eval(`setTimeout(() => location = "/tap?path=/pay&query=page")`)
		b.AwaitText("#tap", "Live")
		awaitListed := func(target, shown string) {
			harness.Eventually(t, func() error {
				web.Get("http://" + search + "/other")
				web.Get("http://" + search + target)
				return containsAll(b.Eval(`document.getElementById("tap").innerText`), shown, "to shop/search:80")
			})
			b.Await(`/other|4111/.test(document.getElementById("tap").innerText)`, "false")
		}
		awaitListed("/pay?card=4111111111111111&page=2", "GET /pay?card=[redacted]&page=2")
		b.Click(`#tap-form [name="errors"]`)
		b.AwaitCount("#tap tbody tr", 0)
		awaitListed("/pay/again?status=500", "GET /pay/again?status=[redacted]")
		b.Click("#tap-toggle")
		b.AwaitText("#tap", "Stopped", "/pay/again")
	})

	step("hides no figure on a phone", func(*testing.T, *harness.Pod) {
		b.Screenshot("incident-light")
		b.SetDark(true)
		b.Screenshot("incident-dark")
		b.SetDark(false)
		b.Click(`[data-select="shop/cart:80"] button`)
		b.AwaitText("#clusters h2", "shop/cart:80")
		b.Resize(390, 800)
		b.Await(outOfSight, "hidden:.")
		b.Await("document.documentElement.scrollWidth <= innerWidth", "true")
		b.Screenshot("incident-narrow")
	})

	step("looks nothing up for a link that another page made", func(t *testing.T, web *harness.Pod) {
		b.Open("about:blank")
		b.Open(admin + "/#explain=10.96.200.9:80")
		b.Await(`document.getElementById("explain-address").value`, "10.96.200.9:80")
		if asked := b.Eval(`(await fetch("status"), performance.getEntriesByType("resource").some((r) => r.name.includes("/explain")))`); asked != "false" ||
			containsAll(web.Admin("/endpoints"), "10.96.200.9") == nil {
			t.Error("the address was explained with no click")
		}
	})

	step("says that a hung sidecar does not answer, while it still waits", func(_ *testing.T, web *harness.Pod) {
		web.Sidecar.Signal(syscall.SIGSTOP)
		defer web.Sidecar.Signal(syscall.SIGCONT)
		b.AwaitText("body", "no answer", "does not answer (nothing for 2 s)")
	})
	b.AwaitText("#title", "ready")
	if len(b.Complaints) > 0 {
		t.Errorf("the console has %s", b.Complaints)
	}
}
