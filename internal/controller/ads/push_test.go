package ads

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"

	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	. "github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
	"github.com/outrigger-mesh/outrigger/internal/controller/resource"
)

// webOf returns the Service with pods 1 to n.
func webOf(n int) []string {
	documents, listed := []string{Web}, []int{}
	for i := 1; i <= n; i++ {
		documents, listed = append(documents, Pod(i)), append(listed, i)
	}
	return append(documents, Slice(listed...))
}

func expectEndpoints(t *testing.T, response *discoveryv3.DeltaDiscoveryResponse, want int) {
	t.Helper()
	var assignment endpointv3.ClusterLoadAssignment
	if err := response.GetResources()[0].GetResource().UnmarshalTo(&assignment); err != nil {
		t.Fatal(err)
	}
	if got := len(assignment.GetEndpoints()[0].GetLbEndpoints()); got != want {
		t.Fatalf("got %d endpoints, want %d", got, want)
	}
}

// watchWeb returns a client that has Web's endpoints, once the server has stopped coalescing pushes.
func (f *fixture) watchWeb() deltaClient {
	c := f.delta("1")
	c.subscribe(xdswire.AssignmentType, webName)
	c.expect(webName)
	time.Sleep(time.Second)
	return c
}

func TestAdditionsAreCoalescedAndRemovalsAreNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, webOf(1)...)
		c := f.watchWeb()
		f.set(webOf(2)...)
		expectEndpoints(t, c.expect(webName), 2)
		for n := 3; n <= 9; n++ {
			f.set(webOf(n)...)
		}
		c.expectSilence()
		time.Sleep(coalesceFor)
		expectEndpoints(t, c.expect(webName), 9)
		for n := 8; n >= 6; n-- {
			f.set(webOf(n)...)
			expectEndpoints(t, c.expect(webName), n)
		}
		if got := f.metric("convergence_seconds"); got != 5 {
			t.Errorf("timed %v pushes, want 5", got)
		}
	})
}

func TestAChangeIsBuiltOnceAndReachesOnlyThoseItConcerns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, webOf(3)...)
		callers := []deltaClient{f.watchWeb(), f.watchWeb(), f.watchWeb()}
		bystander, private := f.delta("2"), xdswire.SelfName("default/web-2")
		bystander.subscribe(xdswire.ListenerType, webAddress, private)
		bystander.expect(webAddress, private)

		before := f.metric("resource_builds_total")
		f.set(Web, Pod(1), Pod(2), Unready(Pod(3)), Slice(1, 2, 3))
		if got := f.metric("resource_builds_total") - before; got != 1 {
			t.Errorf("a pod's readiness cost %v builds", got)
		}
		callers[0].expectSilence()
		f.set(Web, Pod(1), Pod(2), Unready(Pod(3)), Slice(1, 2))
		for _, c := range callers {
			expectEndpoints(t, c.expect(webName), 2)
			c.expectSilence()
		}
		bystander.expectSilence()
		if got := f.metric("sidecars"); got != 4 {
			t.Errorf("counted %v sidecars", got)
		}
	})
}

func TestASlowClientSkipsToTheNewestState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, webOf(9)...)
		c := f.watchWeb()
		for n := 8; n >= 3; n-- {
			f.set(webOf(n)...)
		}
		expectEndpoints(t, c.expect(webName), 8)
		expectEndpoints(t, c.expect(webName), 3)
		c.expectSilence()
	})
}

func TestAClientThatReadsNothingDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, webOf(100)...)
		c := f.watchWeb()
		ctx, ads := f.dial("2")
		stuck, err := ads.DeltaAggregatedResources(ctx)
		if err != nil {
			t.Fatal(err)
		}
		const requests = 50
		for range requests {
			if err := stuck.Send(&deltaRequest{TypeUrl: xdswire.AssignmentType, ResourceNamesSubscribe: []string{webName}}); err != nil {
				t.Fatal(err)
			}
		}
		if sent := f.metric("pushes_total"); sent >= requests {
			t.Fatalf("the server is not blocked: it sent %v responses", sent)
		}
		for n := 99; n > 96; n-- {
			f.set(webOf(n)...)
			expectEndpoints(t, c.expect(webName), n)
		}
	})
}

func TestHeldEndpointsAreReleasedInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, webOf(3)...)
		c := f.watchWeb()
		f.set(Web, Pod(1), Pod(2), Pod(3), Slice(1))
		time.Sleep(resource.DefaultHoldFor - time.Second)
		c.expectSilence()
		if got := f.metric("held_endpoints"); got != 2 {
			t.Errorf("%v endpoints are held", got)
		}
		time.Sleep(time.Second + expiryInterval)
		expectEndpoints(t, c.expect(webName), 1)
		if got := f.metric("held_endpoints"); got != 0 {
			t.Errorf("%v endpoints are still held", got)
		}
	})
}

func TestDismissalIsSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, Web)
		const count = 60
		var clients []deltaClient
		for n := range count {
			c := f.delta(fmt.Sprint(n))
			c.subscribe(xdswire.ClusterType, webName)
			c.expect(webName)
			clients = append(clients, c)
		}
		f.server.Drain()
		const over = count * time.Second / streamsPerSecond
		time.Sleep(over / 2)
		if left := f.metric("sidecars"); left == 0 || left == count {
			t.Errorf("half way, %v of %d streams are left", left, count)
		}
		time.Sleep(over)
		for _, c := range clients {
			c.expectEnd(codes.Unavailable)
		}
	})
}
