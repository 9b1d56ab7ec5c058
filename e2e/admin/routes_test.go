package admin_test

import (
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestExplainAndTapNameTheRuleThatARequestMatches(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 1)
	s.lab.WriteManifest("route.yaml", `
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: cart, namespace: shop}, spec: {
  parentRefs: [{group: "", kind: Service, name: cart}],
  rules: [{name: rest, backendRefs: [{name: cart, port: 80}]},
          {name: beta, matches: [{path: {value: /items}, method: POST, headers: [{name: x-a, value: "1,2"}, {name: x-b, value: "3"}]}],
           timeouts: {request: 30s}, backendRefs: [{name: cart, port: 80}]}]}}`)
	o := operate(t, s.web)
	o.awaitOutput("explain "+s.cart.Addr()+" -X post --path /items/7 -H x-a:1,2 --header X-B:3",
		"POST /items/7 matches rule beta of HTTPRoute shop/cart, and goes to shop/cart:80.", "It sets timeout: 30s.", "No problems found.")
	o.awaitOutput("explain "+s.cart.URL("/items/7"), "GET /items/7 matches rule rest of HTTPRoute shop/cart")

	output := o.tap("--limit", "1", "--direction", "outbound")
	s.web.Get(s.cart.URL("/"))
	harness.Must(t, containsAll(output(), "rule rest of shop/cart, backend shop/cart:80"))
}
