package ads

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	. "github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
)

func listenerIn(t *testing.T, response *discoveryv3.DeltaDiscoveryResponse) xdswire.Listener {
	t.Helper()
	var listener listenerv3.Listener
	if err := response.GetResources()[0].GetResource().UnmarshalTo(&listener); err != nil {
		t.Fatal(err)
	}
	decoded, err := xdswire.DecodeListener(listener.GetMetadata())
	if err != nil {
		t.Fatal(err)
	}
	return decoded
}

func TestAnAddressIsAnsweredAtOnceAndFollowsItsOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t)
		c := f.delta("1")
		c.subscribe(xdswire.ListenerType, webAddress)
		if got := listenerIn(t, c.expect(webAddress)); got.Kind != mesh.Unowned || got.ConfirmedRemoval {
			t.Errorf("at first: %+v", got)
		}
		f.set(Web)
		if got := listenerIn(t, c.expect(webAddress)); got.Kind != mesh.Service || got.Name != "default/web:80" || got.Protocol != mesh.HTTP {
			t.Errorf("with a Service: %+v", got)
		}
		f.set()
		if got := listenerIn(t, c.expect(webAddress)); got.Kind != mesh.Unowned || !got.ConfirmedRemoval {
			t.Errorf("after its deletion: %+v", got)
		}
	})
}

func TestDeltaSaysThatANameIsUnknownAndResendsWhatIsAskedForAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, Web)
		c := f.delta("1")
		c.subscribe(xdswire.ClusterType, webName, "nothing")
		c.expect(webName, "-nothing")
		c.subscribe(xdswire.ClusterType, webName)
		c.expect(webName)
		c.send(&deltaRequest{TypeUrl: xdswire.ClusterType, ResourceNamesUnsubscribe: []string{webName, "nothing"}})
		if got := f.metric("resources"); got != 0 {
			t.Errorf("%v resources are kept for nobody", got)
		}
		f.set()
		c.expectSilence()
	})
}

func TestDeltaResumesOnAnotherReplicaWithOnlyTheDifference(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := serve(t, Web, Slice(1, 2), Pod(1), Pod(2)).delta("1")
		first.subscribe(xdswire.AssignmentType, webName)
		version := first.expect(webName).GetResources()[0].GetVersion()

		second := serve(t, Pod(2), Pod(1), Slice(2, 1), Web).delta("1")
		second.send(&deltaRequest{
			TypeUrl:                 xdswire.AssignmentType,
			ResourceNamesSubscribe:  []string{webName, "pod/10.244.0.1:80", "gone"},
			InitialResourceVersions: map[string]string{webName: version, "pod/10.244.0.1:80": "stale", "gone": "1"},
		})
		second.expect("pod/10.244.0.1:80", "-gone")
	})
}

func TestARejectedResponseIsCountedAndNotSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, Web)
		rejection := status.New(codes.InvalidArgument, "no").Proto()
		delta, world := f.delta("1"), f.world("1")
		delta.subscribe(xdswire.ClusterType, webName)
		delta.send(&deltaRequest{TypeUrl: xdswire.ClusterType, ResponseNonce: delta.next().GetNonce(), ErrorDetail: rejection})
		world.send(&worldRequest{TypeUrl: xdswire.ClusterType, ResourceNames: []string{webName}})
		world.send(&worldRequest{TypeUrl: xdswire.ClusterType, ResourceNames: []string{webName}, ResponseNonce: world.next().GetNonce(), ErrorDetail: rejection})
		time.Sleep(time.Minute)
		delta.expectSilence()
		world.expectSilence()
		if got := f.metric("nacks_total"); got != 2 {
			t.Errorf("counted %v rejections", got)
		}
		f.set(Edit(Web, "spec: {", "spec: {sessionAffinity: ClientIP, "))
		delta.expect(webName)
		world.next()
	})
}

func TestStateOfTheWorldRepeatsAllClustersButOnlyChangedAssignments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, Web, Slice(1, 2), Pod(1), Pod(2))
		c := f.world("account")
		names := []string{webName, "pod/10.244.0.1:80", "pod/10.244.0.2:80"}
		expect := func(typeURL string, count int) {
			t.Helper()
			response := c.next()
			if response.GetTypeUrl() != typeURL || len(response.GetResources()) != count {
				t.Fatalf("got %d of %s, want %d of %s", len(response.GetResources()), response.GetTypeUrl(), count, typeURL)
			}
			c.send(&worldRequest{TypeUrl: typeURL, ResourceNames: names, VersionInfo: response.GetVersionInfo(), ResponseNonce: response.GetNonce()})
		}
		for _, typeURL := range []string{xdswire.ClusterType, xdswire.AssignmentType} {
			c.send(&worldRequest{TypeUrl: typeURL, ResourceNames: names})
			expect(typeURL, 3)
		}
		c.expectSilence()
		f.set(Web, Slice(1), Pod(1), Pod(2))
		expect(xdswire.AssignmentType, 1)
		c.expectSilence()
		f.set(Web, Slice(1), Pod(1))
		expect(xdswire.ClusterType, 2)
		expect(xdswire.AssignmentType, 1)
	})
}

func TestAPrivateResourceIsForItsPodAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, Web, Pod(1), Pod(2))
		private := xdswire.SelfName("default/web-1")
		owner := f.delta("1")
		owner.subscribe(xdswire.ListenerType, private)
		owner.expect(private)

		for pod, code := range map[string]codes.Code{"2": codes.PermissionDenied, "account": codes.PermissionDenied, "stranger": codes.Unauthenticated} {
			delta, world := f.delta(pod), f.world(pod)
			delta.subscribe(xdswire.ListenerType, webAddress, private)
			delta.expectEnd(code)
			world.send(&worldRequest{TypeUrl: xdswire.ListenerType, ResourceNames: []string{webAddress, private}})
			world.expectEnd(code)
		}
		for _, wildcards := range [][]string{nil, {"*"}} {
			delta, world := f.delta("2"), f.world("2")
			delta.subscribe(xdswire.ListenerType, wildcards...)
			delta.expect()
			world.send(&worldRequest{TypeUrl: xdswire.ListenerType, ResourceNames: wildcards})
			if got := world.next().GetResources(); len(got) != 0 {
				t.Errorf("a wildcard got %v", got)
			}
		}
		if got := f.metric("streams_refused_total"); got != 6 {
			t.Errorf("counted %v refusals", got)
		}
	})
}

func TestAPrivateResourceWaitsForItsPodAndOutlivesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t)
		c, private := f.delta("1"), xdswire.SelfName("default/web-1")
		c.subscribe(xdswire.ListenerType, private)
		c.expectSilence()
		f.set(Pod(1))
		c.expect(private)
		f.set()
		c.expectSilence()
		f.set(Edit(Pod(1), "uid-1", "uid-successor"))
		time.Sleep(time.Second)
		c.expectSilence()
	})
}

func TestAStreamIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t)
		long, many, odd := f.delta("1"), f.delta("1"), f.delta("1")
		long.subscribe(xdswire.RouteType, strings.Repeat("x", maxNameBytes+1))
		long.expectEnd(codes.InvalidArgument)

		names := make([]string, maxNames+1)
		for i := range names {
			names[i] = fmt.Sprint(i)
		}
		many.subscribe(xdswire.RouteType, names...)
		many.expectEnd(codes.ResourceExhausted)

		for i := range maxUnknownTypes + 1 {
			odd.subscribe(fmt.Sprint("type", i), "x")
		}
		odd.expectEnd(codes.InvalidArgument)
		if resources, sidecars := f.metric("resources"), f.metric("sidecars"); resources != 0 || sidecars != 0 {
			t.Errorf("%v resources and %v sidecars are left", resources, sidecars)
		}
	})
}
