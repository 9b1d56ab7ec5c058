package telemetry

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

var edgesStart = time.Date(2027, 3, 1, 3, 0, 0, 0, time.UTC)

func numberedBackend(n int) *mesh.Endpoint {
	backend := &mesh.Endpoint{Pod: fmt.Sprint("shop/cart-", n), Identity: "spiffe://test/ns/shop/sa/cart"}
	backend.Address = netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}), 8080)
	return backend
}

// cartCall ends as its last attempt does.
func cartCall(after time.Duration, attempts ...report.Attempt) *report.Request {
	last := attempts[len(attempts)-1]
	return &report.Request{
		Direction: report.Outbound, Destination: "shop/cart:80", Head: &message.Head{Version: message.HTTP11},
		Status: last.Status, Failure: last.Failure, GRPCStatus: -1, Start: edgesStart.Add(after), Duration: time.Millisecond, Attempts: attempts,
	}
}

func describeEdges(edges []api.Edge) (lines []string) {
	for _, e := range edges {
		lines = append(lines, fmt.Sprintf("%s calls %d failed %v retried %v last %v", e.Pod, e.Calls, e.Failed, e.Retried, e.LastFailure))
	}
	return lines
}

func TestACallCountsForItsLastBackendAndARetryForItsOwn(t *testing.T) {
	var edges Edges
	served := report.Attempt{Endpoint: numberedBackend(1), Status: 200}
	edges.Request(cartCall(0, report.Attempt{Endpoint: numberedBackend(2), Status: 503}, served))
	edges.Request(cartCall(0, report.Attempt{Endpoint: numberedBackend(2), Status: 500}))
	edges.Request(cartCall(0, report.Attempt{Endpoint: numberedBackend(3), Failure: failure.Failure{Reason: failure.Busy}}, served))
	edges.Request(cartCall(0, report.Attempt{Endpoint: numberedBackend(3), Lost: true, Failure: failure.Failure{Reason: failure.ClientGone}}, served))
	edges.Request(cartCall(0, report.Attempt{Failure: failure.Failure{Reason: failure.NoEndpoints, Detail: "none"}}))
	rpc := cartCall(0, report.Attempt{Endpoint: numberedBackend(4), Status: 200})
	rpc.GRPCStatus = 14
	edges.Request(rpc)
	inbound := cartCall(0, served)
	inbound.Direction = report.Inbound
	edges.Request(inbound)

	want := []string{
		" calls 1 failed map[no-endpoints:1] retried map[] last &{no-endpoints none}",
		"shop/cart-1 calls 3 failed map[] retried map[] last <nil>",
		"shop/cart-2 calls 1 failed map[HTTP 500:1] retried map[HTTP 503:1] last &{HTTP 500 }",
		"shop/cart-4 calls 1 failed map[gRPC UNAVAILABLE:1] retried map[] last &{gRPC UNAVAILABLE }",
	}
	if diff := cmp.Diff(want, describeEdges(edges.Recent(edgesStart.Add(time.Second)))); diff != "" {
		t.Error(diff)
	}
}

func TestARoutedCallCountsForTheServiceThatItsRuleChose(t *testing.T) {
	var edges Edges
	r := cartCall(0, report.Attempt{Failure: failure.Failure{Reason: failure.NoEndpoints}})
	r.Routing = &report.Routing{Backend: "shop/canary:80"}
	edges.Request(r)
	if got := edges.Recent(edgesStart)[0].Destination; got != "shop/canary:80" {
		t.Error(got)
	}
}

func TestMirroredCopiesAndAbandonedCallsAreCountedApart(t *testing.T) {
	var edges Edges
	for _, progress := range []failure.Progress{failure.Sent, failure.ReplyBegun} {
		edges.Request(cartCall(0, report.Attempt{Endpoint: numberedBackend(1), Failure: failure.Failure{Reason: failure.ClientGone, Progress: progress}}))
	}
	mirrored := cartCall(0, report.Attempt{Endpoint: numberedBackend(2), Status: 500})
	mirrored.Routing = &report.Routing{MirrorOf: "shop/web:80"}
	edges.Request(mirrored)
	if got := edges.Recent(edgesStart); got[0].Abandoned != 1 || len(got[0].Failed) > 0 || got[0].Background || !got[1].Background {
		t.Errorf("%+v", got)
	}
}

func TestAnEdgesLastFailureOutlastsItsCounts(t *testing.T) {
	var edges Edges
	edges.Request(cartCall(0, report.Attempt{Endpoint: numberedBackend(1), Status: 200}))
	edges.Request(cartCall(0, report.Attempt{Endpoint: numberedBackend(2), Status: 500}))
	want := []string{"shop/cart-2 calls 0 failed map[] retried map[] last &{HTTP 500 }"}
	if diff := cmp.Diff(want, describeEdges(edges.Recent(edgesStart.Add(time.Minute)))); diff != "" {
		t.Error(diff)
	}
	if left := edges.Recent(edgesStart.Add(time.Hour)); len(left) > 0 {
		t.Errorf("an hour later: %v", describeEdges(left))
	}
}

func TestANewPodAtAnOldAddressDoesNotInheritItsFailures(t *testing.T) {
	var edges Edges
	edges.Request(cartCall(0, report.Attempt{Endpoint: numberedBackend(1), Status: 500}))
	successor := numberedBackend(1)
	successor.Pod = "shop/cart-new"
	edges.Request(cartCall(0, report.Attempt{Endpoint: successor, Status: 200}))
	if diff := cmp.Diff([]string{"shop/cart-new calls 1 failed map[] retried map[] last <nil>"}, describeEdges(edges.Recent(edgesStart))); diff != "" {
		t.Error(diff)
	}
}

func TestEdgesAreBoundedAndTheirRatesStillAddUp(t *testing.T) {
	var edges Edges
	const calls = 2000
	for n := range calls {
		edges.Request(cartCall(time.Duration(n)*10*time.Millisecond, report.Attempt{Endpoint: numberedBackend(n), Status: 200}))
	}
	recent, perSecond := edges.Recent(edgesStart.Add(20*time.Second)), 0.0
	for _, e := range recent {
		perSecond += float64(e.Calls) / e.Seconds
	}
	if len(recent) != maxEdges+1 || perSecond < 99 || perSecond > 101 {
		t.Errorf("%d edges have %v calls a second, want 100", len(recent), perSecond)
	}
	edges.Request(cartCall(time.Minute, report.Attempt{Endpoint: numberedBackend(calls), Status: 200}))
	if len(edges.edges) != 1 {
		t.Errorf("%d edges are left after all but one were idle", len(edges.edges))
	}
}

func TestCountingAnEdgeAllocatesNothing(t *testing.T) {
	var edges Edges
	r := cartCall(0, report.Attempt{Endpoint: numberedBackend(1), Status: 503}, report.Attempt{Endpoint: numberedBackend(2), Status: 500})
	if allocations := testing.AllocsPerRun(100, func() { edges.Request(r) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkCountingAnEdge(b *testing.B) {
	var edges Edges
	r := cartCall(0, report.Attempt{Endpoint: numberedBackend(1), Status: 200})
	for b.Loop() {
		edges.Request(r)
	}
}
