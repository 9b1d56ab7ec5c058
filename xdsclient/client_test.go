package xdsclient

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
	"github.com/outrigger-mesh/outrigger/lb"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/store"
)

func TestADestinationFollowsASnapshotServer(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		server := serve(t)
		server.Set(xdstest.Service("web", web, backendA)...)
		r := start(t, xdstest.Bootstrap(server.Address, features))
		r.watch(web)
		r.watch("192.0.2.1:80")
		r.await(web, backendA)
		r.await("192.0.2.1:80", "unowned")

		server.Set(xdstest.Service("web", web, backendA, backendB)...)
		r.await(web, backendA+" "+backendB)
		server.Set()
		r.await(web, "unowned")
		r.wantHistory(web, backendA, backendA+" "+backendB, "unowned")
		r.wantHistory("192.0.2.1:80", "unowned")

		seen := server.Seen()
		if seen.Streams != 1 || (seen.DeltaStreams == 1) != (features != "") || len(seen.NACKs) != 0 {
			t.Errorf("the server saw %+v", seen)
		}
		if node := seen.Node; node.GetId() != "test" || node.GetUserAgentName() != "outrigger" || node.GetUserAgentVersion() != "1.2.3" {
			t.Errorf("the node is %v", node)
		}
	})
}

func TestMovingARouteToANewClusterLeavesNoGap(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		server := serve(t)
		server.Set(xdstest.Service("blue", web, backendA)...)
		r := start(t, xdstest.Bootstrap(server.Address, features))
		r.watch(web)
		r.await(web, backendA)
		server.Set(xdstest.Service("green", web, backendB)...)
		r.await(web, backendB)
		r.wantHistory(web, backendA, backendB)
		r.eventually("the old resources are freed", func() bool { return r.Status().Resources == 4 })
	})
}

func TestUnwatchFreesResourcesAndWatchBringsThemBack(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		server := serve(t)
		server.Set(append(largeMesh(), xdstest.Service("web", web, backendA)...)...)
		r := start(t, xdstest.Bootstrap(server.Address, features))
		for round := 1; round <= 20; round++ {
			r.watch(web)
			r.eventually("the destination is published", func() bool { return len(r.published(web)) == round })
			r.Unwatch(netip.MustParseAddrPort(web))
			if round%2 == 0 {
				r.eventually("only listeners are left", func() bool { return r.Status().Resources == store.MaxEagerListeners+1 })
			}
		}
		r.wantHistory(web, slices.Repeat([]string{backendA}, 20)...)
	})
}

func TestAServerThatWithholdsAnswersToPartialSubscriptionsIsAskedForEverything(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		server := xdstest.ServeInADSMode(t, listen(t, "127.0.0.1:0"))
		other := xdstest.Service("other", "10.96.0.8:80", backendB)
		server.Set(slices.Concat(other, xdstest.Service("blue", web, backendA))...)
		r := start(t, xdstest.Bootstrap(server.Address, features))
		r.watch(web)
		r.await(web, backendA)
		server.Set(slices.Concat(other, xdstest.Service("green", web, backendB))...)
		r.await(web, backendB)
		r.wantHistory(web, backendA, backendB)
	})
}

func TestAnInvalidUpdateIsRefusedWithItsReasonAndChangesNothing(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		server := serve(t)
		resources := xdstest.Service("web", web, backendA)
		server.Set(resources...)
		r := start(t, xdstest.Bootstrap(server.Address, features))
		r.watch(web)
		r.await(web, backendA)

		resources[1] = xdstest.Routes("web", xdstest.To("web", `"host_rewrite_header": "h"`))
		server.Set(resources...)
		r.eventually("the server is told", func() bool { return len(server.Seen().NACKs) != 0 })
		const want = `route configuration "web": virtual host "all": routes[0]: host_rewrite_header is not supported`
		if got := server.Seen().NACKs[0]; got != want {
			t.Errorf("the NACK says %q", got)
		}
		if status := r.Status(); status.LastNACK != want || len(status.Problems) != 1 {
			t.Errorf("status is %+v", status)
		}
		server.Set(xdstest.Service("web", web, backendB)...)
		r.await(web, backendB)
		r.wantHistory(web, backendA, backendB)
		r.eventually("the problem is gone", func() bool { return len(r.Status().Problems) == 0 })
	})
}

func TestAPushOverGRPCsDefaultLimitIsAccepted(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		server := serve(t)
		large := xdstest.Listener("large", "10.96.0.8:80", "large")
		large.StatPrefix = strings.Repeat("x", 20<<20)
		server.Set(append(xdstest.Service("web", web, backendA), large)...)
		r := start(t, xdstest.Bootstrap(server.Address, features))
		r.watch(web)
		r.await(web, backendA)
		if streams := server.Seen().Streams; streams != 1 {
			t.Errorf("it took %d streams", streams)
		}
	})
}

func TestResourcesShapedLikeIstiodsResolve(t *testing.T) {
	t.Parallel()
	const unready = "10.1.0.3:8080"
	server := serve(t)
	server.Set(xdstest.Istiod(web, []string{backendA}, []string{backendB}, unready)...)
	r := start(t, xdstest.Bootstrap(server.Address, ""))
	r.watch(web)
	r.watch("10.1.0.9:80")
	d := r.await(web, backendA+" "+unready+" "+backendB)
	r.await("10.1.0.9:80", "unowned")

	for _, authority := range []string{"cart", "cart.shop:80", "unrelated.test", ""} {
		route := d.Select(&message.Head{Version: message.HTTP2, Target: "/", Authority: authority})
		if route == nil || len(route.Targets) != 2 || route.Targets[0].Weight != 75 {
			t.Fatalf("authority %q has route %+v", authority, route)
		}
	}
	split := d.Select(&message.Head{})
	stable := split.Targets[0].Cluster
	call, _ := policy.ResolveCall(policy.Layer{Overrides: stable.Policy}, policy.Layer{Overrides: split.Policy})
	if call.Timeout != 3*time.Second || call.Retries != 2 || call.RetryOn.GRPCCodes != 1<<1|1<<14 || call.RetryOn.ServerError ||
		call.Balancing.Algorithm != lb.LeastRequest || call.Balancing.PanicThreshold != 0 || stable.Endpoints[1].Health != lb.Unhealthy {
		t.Errorf("the split has policy %+v and endpoints %+v", call, stable.Endpoints)
	}
	beta := d.Select(&message.Head{Version: message.HTTP11, Target: "/", Fields: []message.Field{{Name: "X-Track", Value: "beta"}}})
	if len(beta.Targets) != 1 || beta.Targets[0].Cluster != split.Targets[1].Cluster || beta.Policy.Annotations()[policy.Prefix+"timeout"] != "off" {
		t.Errorf("the header's route is %+v", beta)
	}
	if nacks := server.Seen().NACKs; len(nacks) != 0 {
		t.Errorf("NACKs: %q", nacks)
	}
}

func TestLoadIsReportedForTheClustersThatAskForIt(t *testing.T) {
	t.Parallel()
	server := serve(t)
	resources := xdstest.Service("web", web)
	resources[2] = xdstest.Cluster("web", `"lrs_server": {"self": {}}`)
	resources[3] = xdstest.Localities("web",
		xdstest.Locality("east", "", xdstest.Endpoint(backendA)), xdstest.Locality("west", `"priority": 1`, xdstest.Endpoint(backendB)))
	server.Set(append(resources, xdstest.Service("quiet", "10.96.0.8:80", backendA)...)...)
	r := start(t, xdstest.Bootstrap(server.Address, ""))
	r.watch(web)
	r.watch("10.96.0.8:80")
	endpoints := r.await(web, backendA+" "+backendB).Hosts[0].Routes[0].Targets[0].Cluster.Endpoints
	r.eventually("reports begin", func() bool { return len(server.Seen().Load) != 0 })

	east, west := &endpoints[0], &endpoints[1]
	for _, request := range []report.Request{
		{Cluster: "quiet", Attempts: []report.Attempt{{Endpoint: east, Status: 200}}},
		{Cluster: "web", Attempts: []report.Attempt{{Endpoint: east, Status: 200}}},
		{Cluster: "web", Attempts: []report.Attempt{{Endpoint: east, Status: 503}, {Endpoint: west, Status: 200}}},
		{Cluster: "web", Attempts: []report.Attempt{{Endpoint: west, Status: 200}}, GRPCStatus: 14},
		{Cluster: "web", Failure: failure.Failure{Reason: failure.Overloaded}},
		{Cluster: "web", Failure: failure.Failure{Reason: failure.Dropped}, DropCategory: "shed"},
	} {
		r.Record(&request)
	}
	totals := func() map[string]uint64 {
		sums := map[string]uint64{}
		for _, stats := range server.Seen().Load {
			sums[stats.GetClusterName()+" dropped"] += stats.GetTotalDroppedRequests()
			for _, drop := range stats.GetDroppedRequests() {
				sums[drop.GetCategory()] += drop.GetDroppedCount()
			}
			for _, l := range stats.GetUpstreamLocalityStats() {
				place := fmt.Sprint(l.GetLocality().GetZone(), l.GetPriority())
				sums[place+" ok"] += l.GetTotalSuccessfulRequests()
				sums[place+" errors"] += l.GetTotalErrorRequests()
			}
		}
		return sums
	}
	r.eventually("the last request is reported", func() bool { return totals()["shed"] != 0 })
	reports := len(server.Seen().Load)
	r.eventually("another report follows", func() bool { return len(server.Seen().Load) > reports })
	want := map[string]uint64{"east0 ok": 1, "east0 errors": 1, "west1 ok": 1, "west1 errors": 1, "web dropped": 2, "shed": 1}
	if diff := cmp.Diff(want, totals()); diff != "" {
		t.Error(diff)
	}
}

func TestCSDSShowsEachResourcesState(t *testing.T) {
	t.Parallel()
	server := serve(t)
	listener := xdstest.Listener("web", web, "web")
	good := xdstest.Cluster("good")
	good.TypedExtensionProtocolOptions = map[string]*anypb.Any{"x": {TypeUrl: "type.googleapis.com/vendor.Unlinked", Value: []byte{8, 1}}}
	server.Set(listener, xdstest.Routes("web", xdstest.To("good"), xdstest.To("bad")), good, xdstest.Cluster("bad", `"lb_policy": "CLUSTER_PROVIDED"`))
	r := start(t, xdstest.Bootstrap(server.Address, ""))
	r.watch(web)
	r.eventually("the clusters have arrived", func() bool { return r.Status().Resources == 3 })

	admin := httptest.NewUnstartedServer(r.CSDS())
	admin.Config.Protocols = &http.Protocols{}
	admin.Config.Protocols.SetHTTP1(true)
	admin.Config.Protocols.SetUnencryptedHTTP2(true)
	admin.Start()
	defer admin.Close()
	conn, err := grpc.NewClient(admin.Listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	stream, err := statusv3.NewClientStatusDiscoveryServiceClient(conn).StreamClientStatus(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	_ = stream.Send(&statusv3.ClientStatusRequest{})
	response, err := stream.Recv()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]adminv3.ClientResourceStatus{}
	for _, config := range response.GetConfig()[0].GetGenericXdsConfigs() {
		kind := config.GetTypeUrl()[strings.LastIndexByte(config.GetTypeUrl(), '.')+1:]
		got[strings.TrimSpace(kind+" "+config.GetName()+" "+config.GetErrorState().GetDetails())] = config.GetClientStatus()
	}
	if diff := cmp.Diff(map[string]adminv3.ClientResourceStatus{
		"Listener web": adminv3.ClientResourceStatus_ACKED, "RouteConfiguration web": adminv3.ClientResourceStatus_ACKED,
		"Cluster good": adminv3.ClientResourceStatus_ACKED, "ClusterLoadAssignment good": adminv3.ClientResourceStatus_REQUESTED,
		"Cluster bad lb_policy CLUSTER_PROVIDED is not supported": adminv3.ClientResourceStatus_NACKED,
	}, got); diff != "" {
		t.Error(diff)
	}

	reply, err := admin.Client().Get(admin.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	for _, want := range []string{`"routeConfigName": "web"`, `"NACKED"`, "vendor.Unlinked"} {
		if !strings.Contains(string(body), want) {
			t.Errorf("the JSON lacks %s:\n%s", want, body)
		}
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	t.Parallel()
	for want, options := range map[string]Options{
		"want either":         {},
		"want HOST:PORT":      {Address: "controller", Pod: "a/b"},
		"want NAMESPACE/NAME": {Address: "controller:15012", Pod: "b"},
		"xDS bootstrap file /nowhere.json: no such file": {Bootstrap: "/nowhere.json"},
		"bootstrap.json: xds_servers lists no server":    {Bootstrap: writeFile(t, "{}")},
	} {
		if _, err := New(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
