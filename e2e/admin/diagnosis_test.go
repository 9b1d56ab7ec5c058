package admin_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestAHealthyPodHasNoFindings(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 2)
	harness.Count(t, 20, s.web.HTTP1Caller(s.cart.URL("/")))
	o := operate(t, s.web)
	o.awaitOutput("status", "shop/web", "ready", "spiffe://cluster.local/ns/shop/sa/web, expires in 23h", "No problems found.", "shop/cart:80")
	o.awaitOutput("explain "+s.cart.Addr(), "one of the 2 backends of shop/cart:80 over mutual TLS", "shop/cart-0", "shop/cart-1", "No problems found.")
	o.awaitOutput("explain "+s.backends[0].Addr(8080), "A call goes to shop/cart-0 over mutual TLS.")
	o.awaitOutput("explain 192.0.2.1:443", "passed through untouched")
	o.awaitOutput("explain "+s.web.Addr(8080), "bypasses the sidecar", "this pod's own")
	o.awaitOutput("top shop/cart:80", "PER SECOND", "2/2", "shop/cart-1")
	operate(t, s.backends[0]).awaitOutput("status", "No problems found.", "INBOUND PORT", "8080")
}

func TestNoEndpointsIsDiagnosed(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 1)
	call := s.web.HTTP1Caller(s.cart.URL("/"))
	harness.Count(t, 1, call)
	s.backends[0].SetReady(false)
	o := operate(t, s.web)
	o.awaitOutput("explain "+s.cart.Addr(), "A call fails with no-endpoints", "A new connection is refused", "ERROR [no-endpoints] shop/cart:80", "selector")
	if _, err := call(t.Context()); err == nil || !strings.Contains(err.Error(), "no-endpoints") {
		t.Errorf("but a call on an open connection gets %v", err)
	}
	o.awaitOutput("status", "ERROR [no-endpoints] shop/cart:80")
}

func TestAnEjectedBackendIsDiagnosed(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 3)
	// p2c would shun the backend before it had failed often enough.
	s.cart.Annotate("balancer", "round-robin")
	s.web.AwaitSetting(s.cart.Addr(), "balancer", "round-robin")
	s.backends[1].App.SetFailing(true)
	for range 30 {
		s.web.Get(s.cart.URL("/"))
	}
	o := operate(t, s.web)
	finding := []string{"[backend-ejected] shop/cart:80", "1 of 3 backends ejected for failing: shop/cart-1 (5 failures in a row: 5 × status 503; back in"}
	o.awaitOutput("explain "+s.cart.Addr(), append(finding, "ejected, back in ", "draws from 2 of the 3")...)
	o.awaitOutput("status", append(finding, "ejection")...)
}

func TestARefusedIdentityIsDiagnosedAtBothEnds(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 1)
	s.backends[0].Annotate("allow-from", "shop/checkout")
	s.backends[0].AwaitReceiving("allow-from", "shop/checkout")
	if reply := s.web.Get(s.cart.URL("/")); reply.Status != http.StatusForbidden {
		t.Fatalf("%+v", reply)
	}
	const caller = "spiffe://cluster.local/ns/shop/sa/web"
	operate(t, s.web).awaitOutput("explain "+s.cart.Addr(), "[identity-refused] shop/cart:80", "not-allowed", caller, "allow-from")
	operate(t, s.backends[0]).awaitOutput("status", "[identity-refused] inbound 8080", "A call from "+caller+" failed with not-allowed")
}

func TestAnExpiredCertificateIsDiagnosed(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{ControllerArgs: []string{"--cert-lifetime=10s"}}, 1)
	s.web.AwaitBackends(s.cart.Addr(), s.backends...)
	s.lab.Controller.Kill()
	harness.Eventually(t, func() error {
		if s.web.Status().Ready {
			return fmt.Errorf("the sidecar is still ready")
		}
		return nil
	})
	o := operate(t, s.web)
	o.awaitOutput("status", "not ready", "ERROR [certificate-expired]", "did not sign", "[controller-unreachable]")
	o.awaitOutput("explain "+s.cart.Addr(), "A call fails with no-certificate", "ERROR [certificate-expired]")
	if reply := s.web.Get(s.cart.URL("/")); reply.Header.Get("outrigger-error") != "no-certificate" {
		t.Errorf("but a call gets %+v", reply)
	}
}

func TestAnUnreachableControllerIsDiagnosed(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 1)
	s.web.AwaitBackends(s.cart.Addr(), s.backends...)
	s.lab.Controller.Kill()
	o := operate(t, s.web)
	unreachable := "The controller at " + s.web.XDSAddr() + " is unreachable"
	o.awaitOutput("status", "WARNING [controller-unreachable]", unreachable, "connection refused", "Calls go on with the configuration of")
	o.awaitOutput("explain "+s.cart.Addr(), "A call goes to shop/cart-0", unreachable)

	s.web.Sidecar.Kill()
	harness.Must(t, os.RemoveAll(s.web.StateDir()))
	s.web.StartSidecar()
	harness.Eventually(t, func() error { return o.command("status").Run() })
	o.awaitOutput("status", "ERROR [controller-unreachable]", unreachable, "has no configuration and is not ready")
}

func TestABadAnnotationIsDiagnosed(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 1)
	s.cart.Annotate("balancer", "round-robbin")
	s.web.Annotate("timeuot", "2s")
	o := operate(t, s.web)
	o.awaitOutput("explain "+s.cart.Addr(), "[bad-annotation] shop/cart:80", `invalid value "round-robbin"`, `"round-robin"`, "balancer: p2c, the default")
	o.awaitOutput("status", "Bad annotation on the pod", "did you mean outrigger.dev/timeout?")
}
