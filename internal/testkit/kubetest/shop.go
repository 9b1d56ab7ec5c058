package kubetest

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/latency"
)

// shopCalls has a line for each workload that calls others. It names 50 workloads.
const shopCalls = `
ingress: storefront mobile-api partner-api admin-console
storefront: catalog search cart checkout accounts recommendations cms
mobile-api: catalog search cart checkout accounts push-tokens
partner-api: catalog orders api-keys
admin-console: orders catalog cms reports
catalog: catalog-db pricing images inventory
search: search-index spelling
cart: cart-cache pricing promotions
checkout: cart payments orders shipping tax
accounts: accounts-db sessions
recommendations: ranking-model feature-store catalog
cms: cms-db images
orders: orders-db inventory notifications
payments: fraud ledger card-vault
shipping: carrier-rates address-validation
pricing: pricing-db currency
inventory: inventory-db
notifications: email sms templates
fraud: feature-store fraud-rules
ledger: ledger-db
reports: warehouse exports
nightly-reconciliation-of-accounts: ledger warehouse`

// AddShop adds stand-ins for the sidecars of 50 workloads in the namespace "shop", with made-up figures.
// The pod fraud-1 fails, and the workloads above it pass that on.
func (s *Server) AddShop(t testing.TB, replicas int) {
	var names []string
	numbers, callees := map[string]int{}, map[string][]string{}
	for line := range strings.Lines(strings.TrimSpace(shopCalls)) {
		all := strings.Fields(strings.Replace(line, ":", "", 1))
		callees[all[0]] = all[1:]
		for _, name := range all {
			if _, seen := numbers[name]; !seen {
				numbers[name] = len(names)
				names = append(names, name)
			}
		}
	}
	address := func(workload string, replica int) netip.Addr {
		return netip.AddrFrom4([4]byte{10, 244, byte(numbers[workload]), byte(replica + 1)})
	}
	for _, workload := range names {
		for replica := range replicas {
			overview := api.Overview{Version: "stand-in"}
			for _, callee := range callees[workload] {
				for backend := range replicas {
					e := shopEdge(callee, numbers[callee], backend, replicas)
					e.Address = netip.AddrPortFrom(address(callee, backend), 8080)
					overview.Edges = append(overview.Edges, e)
				}
			}
			s.AddPod(Pod("shop", workload, fmt.Sprint(workload, "-", replica), address(workload, replica).String()), Answering(t, overview))
		}
	}
}

func shopEdge(callee string, number, backend, replicas int) api.Edge {
	e := api.Edge{
		Destination: "shop/" + callee + ":80", Pod: fmt.Sprint("shop/", callee, "-", backend), MTLS: callee != "warehouse",
		Calls: uint64(100 + 6000/(number+1)), Seconds: 30, Latency: new(latency.Histogram),
	}
	for n := range 100 {
		e.Latency.Observe(time.Duration(1000+n*n) * 200 * time.Microsecond / time.Duration(10*number+10))
	}
	passedOn := uint64(100 / replicas)
	switch {
	case callee == "fraud" && backend == 1:
		e.Failed = map[api.Cause]uint64{"HTTP 500": 100}
	case callee == "payments":
		e.Failed = map[api.Cause]uint64{"HTTP 502": passedOn}
	case callee == "checkout", callee == "storefront", callee == "mobile-api":
		e.Failed = map[api.Cause]uint64{"HTTP 502": passedOn / 2}
	}
	return e
}
