package telemetry

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

func routed(backend string, status int, start time.Time) *report.Request {
	return request(func(r *report.Request) {
		r.Routing, r.Status, r.Start = &report.Routing{Route: "shop/cart", Rule: "0", Backend: backend}, status, start
	})
}

func TestRoutedRequestsAreCountedByRuleAndBackendUntilTheirDestinationIsForgotten(t *testing.T) {
	m := NewRecorder()
	m.Request(request(nil))
	m.Request(routed("shop/v1:80", 200, epoch))
	m.Request(routed("shop/v2:80", 500, epoch))
	copied := routed("shop/v2:80", 200, epoch)
	copied.Destination, copied.Routing.MirrorOf = "shop/v2:80", "shop/cart:80"
	m.Request(copied)
	expectSeries(t, scrape(t, m, Sample{}),
		`route_requests_total{backend="shop/v1:80",destination="shop/cart:80",mirror="false",outcome="success",route="shop/cart",rule="0"} 1`,
		`route_requests_total{backend="shop/v1:80",destination="shop/cart:80",mirror="false",outcome="failure",route="shop/cart",rule="0"} 0`,
		`route_requests_total{backend="shop/v2:80",destination="shop/cart:80",mirror="false",outcome="failure",route="shop/cart",rule="0"} 1`,
		`route_requests_total{backend="shop/v2:80",destination="shop/cart:80",mirror="true",outcome="success",route="shop/cart",rule="0"} 1`,
		`route_request_duration_seconds_sum{backend="shop/v1:80",destination="shop/cart:80",mirror="false",route="shop/cart",rule="0"} 0.02`,
	)
	m.Forget("shop/cart:80")
	if strings.Contains(scrape(t, m, Sample{}), "outrigger_route_") {
		t.Error("the series outlive their destination")
	}
}

func TestRouteSeriesAreBoundedAndIdleOnesMakeRoom(t *testing.T) {
	m := NewRecorder()
	for i := range 2 * maxRouteSeries {
		m.Request(routed(strconv.Itoa(i), 200, epoch))
	}
	if all := m.routes.snapshot(); len(all) != maxRouteSeries+1 || all[overflowRoute].succeeded != maxRouteSeries {
		t.Errorf("there are %d series, and the overflow has %+v", len(all), all[overflowRoute])
	}
	m.Request(routed("0", 200, epoch.Add(routeSeriesIdle)))
	later := routed("canary", 200, epoch.Add(routeSeriesIdle+time.Minute))
	m.Request(later)
	if all := m.routes.snapshot(); len(all) != 2 {
		t.Errorf("there are %d series, want the busy one and the new one", len(all))
	}
	if allocations := testing.AllocsPerRun(10, func() { m.Request(later) }); allocations > 0 {
		t.Errorf("counting allocates %v times", allocations)
	}
}
