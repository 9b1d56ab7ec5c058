package xds

import (
	"bufio"
	"fmt"
	"net/netip"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
)

// istiod sends a listener for every Service port, but a virtual host only for those that it takes for HTTP. Before
// it began to filter them, it also sent the virtual hosts of all other Services on the same port number.
func TestPortsThatIstiodDoesNotRouteArePassedThrough(t *testing.T) {
	t.Parallel()
	f := newForeign(t)
	resources := single(f.c)
	list := func(host, address, virtualHosts string) {
		port := netip.MustParseAddrPort(address).Port()
		routes := fmt.Sprintf("outbound|%d||%s", port, host)
		resources = append(resources, xdstest.Listener(fmt.Sprintf("%s:%d", host, port), address, routes, xdstest.IdleFault),
			xdstest.Object(&routev3.RouteConfiguration{}, fmt.Sprintf(`"name": %q, "virtual_hosts": [%s]`, routes, virtualHosts)))
	}
	const shopHost = "shop.default.svc.cluster.local"
	ofShop := `{"domains": ["` + shopHost + `"], "routes": [` + xdstest.To("c") + `]}`
	list(shopHost, shop, ofShop)
	for pod, virtualHosts := range map[*harness.Pod]string{f.a: "", f.b: ofShop} {
		pod.ServeTCP(5432, nil)
		list(pod.Name+".default.svc.cluster.local", pod.Addr(5432), virtualHosts)
		list(pod.Name+".default.svc.cluster.local", pod.Addr(8080), virtualHosts)
	}
	f.start(xdstest.Bootstrap(f.server.Address, ""), resources...)

	f.wantOnly("c", "/")
	for _, pod := range []*harness.Pod{f.a, f.b} {
		harness.Eventually(t, func() error {
			if f.caller.Explain(pod.Addr(5432)).Destination.Handling == "waiting" {
				return fmt.Errorf("%s is not known yet", pod.Name)
			}
			return nil
		})
		if greeting, err := bufio.NewReader(f.caller.Dial(pod.Addr(5432))).ReadString('\n'); greeting != pod.Name+"\n" {
			t.Errorf("TCP to %s: got %q, %v", pod.Name, greeting, err)
		}
		if reply := f.caller.Get(pod.URL(8080, "/")); reply.Header.Get(testapp.NameHeader) != pod.Name {
			t.Errorf("HTTP to %s: got %+v", pod.Name, reply)
		}
	}
}
