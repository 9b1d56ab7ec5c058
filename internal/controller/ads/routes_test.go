package ads

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	. "github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
)

func TestARouteIsPushedAtOnceAndOnlyToThoseWhomItGoverns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const canaryName = "service/default/canary/80"
		f := serve(t, Web, Canary)
		watch := func(credential, name string) deltaClient {
			c := f.delta(credential)
			c.subscribe(xdswire.RouteType, name)
			c.expect(name)
			return c
		}
		home, shop, bystander := watch("1", webName), watch("account", webName), watch("2", canaryName)
		split := func(weight string) string {
			return Route("backendRefs: [{name: web, namespace: default, port: 80}, {name: canary, namespace: default, port: 80, weight: " + weight + "}]")
		}
		consumer := Edit(split("5"), "{name: web}", "{name: web, namespace: shop}")
		// step wants only these clients to be told, and nothing to be built for the others.
		step := func(routes []string, told ...deltaClient) {
			t.Helper()
			time.Sleep(time.Second)
			builds := f.metric("resource_builds_total")
			f.set(append(routes, Web, Canary)...)
			for _, c := range told {
				c.expect(webName)
			}
			for _, c := range []deltaClient{home, shop, bystander} {
				c.expectSilence()
			}
			if got := f.metric("resource_builds_total") - builds; int(got) != len(told) {
				t.Errorf("%v resources were built for %d clients", got, len(told))
			}
		}
		step([]string{split("1")}, home, shop)
		step([]string{split("1"), consumer}, shop)
		step([]string{split("2"), consumer}, home)
		step([]string{split("2")}, shop)
		step(nil, home, shop)
	})
}
