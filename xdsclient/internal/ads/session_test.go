package ads

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/resource"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	addressA = netip.MustParseAddrPort("10.96.0.1:80")
	addressB = netip.MustParseAddrPort("10.96.0.2:80")
)

type nowhere struct{}

func (nowhere) SetSelf(*mesh.Self)               {}
func (nowhere) SetDestination(*mesh.Destination) {}

// script plays the server's side of a session by hand.
type script struct {
	*session
	t   *testing.T
	now time.Time
}

func newScript(t *testing.T, delta bool, options store.Options) *script {
	options.Log, options.Decoder = zap.NewNop(), &resource.Decoder{}
	s := &script{t: t, now: time.Unix(1e9, 0), session: &session{store: store.New(options, nowhere{}), delta: delta, accepted: &versions{}}}
	s.reconnect()
	return s
}

// withListeners returns a session with another's server that knows listeners "a" and "b", and watches a.
func withListeners(t *testing.T, delta bool) *script {
	s := newScript(t, delta, store.Options{Self: &mesh.Self{}})
	s.store.Watch(addressA)
	s.drain()
	s.respond(resource.ListenerType, "1", "l1", xdstest.Listener("a", addressA.String(), "a"), xdstest.Listener("b", addressB.String(), "b"))
	s.drain()
	return s
}

func (s *script) reconnect() {
	s.store.Disconnected()
	s.session = &session{store: s.store, delta: s.delta, accepted: s.accepted, node: &corev3.Node{Id: "me"}}
}

func (s *script) respond(t resource.Type, version, nonce string, resources ...proto.Message) {
	world := &discoveryv3.DiscoveryResponse{TypeUrl: t.URL(), VersionInfo: version, Nonce: nonce}
	delta := &discoveryv3.DeltaDiscoveryResponse{TypeUrl: t.URL(), Nonce: nonce}
	for _, r := range resources {
		world.Resources = append(world.Resources, xdstest.Pack(r))
		delta.Resources = append(delta.Resources, &discoveryv3.Resource{Name: cache.GetResourceName(r), Version: version, Resource: xdstest.Pack(r)})
	}
	if s.delta {
		s.receive(s.now, delta)
	} else {
		s.receive(s.now, world)
	}
}

// drain returns a line for each request that is due.
func (s *script) drain() (lines []string) {
	s.store.Settle(s.now)
	for request := s.next(s.now); request != nil; request = s.next(s.now) {
		lines = append(lines, summary(request))
	}
	return lines
}

func summary(message proto.Message) string {
	common := message.(interface {
		GetTypeUrl() string
		GetNode() *corev3.Node
		GetResponseNonce() string
		GetErrorDetail() *statuspb.Status
	})
	t, _ := resource.TypeOf(common.GetTypeUrl())
	line := [...]string{"LDS", "RDS", "CDS", "EDS"}[t]
	add := func(label, value string) {
		if value != "" {
			line += " " + label + value
		}
	}
	switch request := message.(type) {
	case *discoveryv3.DiscoveryRequest:
		add("", fmt.Sprint(request.GetResourceNames()))
		add("version=", request.GetVersionInfo())
	case *discoveryv3.DeltaDiscoveryRequest:
		add("+", strings.Join(request.GetResourceNamesSubscribe(), ","))
		add("-", strings.Join(request.GetResourceNamesUnsubscribe(), ","))
		add("has=", strings.Trim(strings.TrimPrefix(fmt.Sprint(request.GetInitialResourceVersions()), "map"), "[]"))
	}
	add("nonce=", common.GetResponseNonce())
	add("node=", common.GetNode().GetId())
	add("NACK ", common.GetErrorDetail().GetMessage())
	return line
}

func (s *script) want(lines ...string) {
	s.t.Helper()
	if diff := cmp.Diff(lines, s.drain()); diff != "" {
		s.t.Fatal(diff)
	}
}

func (s *script) wantCached(want ...string) {
	s.t.Helper()
	var got []string
	for _, record := range s.store.Records() {
		if record.Raw != nil && !record.Absent {
			got = append(got, fmt.Sprint(record.Type, " ", record.Name))
		}
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("cached: %q, want %q", got, want)
	}
}

const nackOfB = `NACK route configuration "b": virtual host "all": routes[0]: cluster must be a resource's name, not ""`

func TestAnACKCarriesTheVersionTheNonceAndAllNames(t *testing.T) {
	s := newScript(t, false, store.Options{Self: &mesh.Self{}})
	s.store.Watch(addressA)
	s.want("LDS [] node=me")
	s.respond(resource.ListenerType, "1", "l1", xdstest.Listener("a", addressA.String(), "a"), xdstest.Listener("b", addressB.String(), "b"))
	s.want("LDS [] version=1 nonce=l1", "RDS [a]")
	s.respond(resource.RoutesType, "7", "r1", xdstest.Routes("a"))
	s.want("RDS [a] version=7 nonce=r1")
	s.store.Watch(addressB)
	s.want("RDS [a b] version=7 nonce=r1")
}

func TestEachOfSeveralResponsesIsAnswered(t *testing.T) {
	s := withListeners(t, true)
	s.respond(resource.RoutesType, "1", "r1", xdstest.Routes("a"))
	s.respond(resource.RoutesType, "2", "r2", xdstest.Routes("a"))
	s.want("RDS nonce=r1", "RDS nonce=r2")
}

func TestANACKCarriesTheLastGoodVersionAndTheValidResourcesAreUsed(t *testing.T) {
	s := withListeners(t, false)
	s.store.Watch(addressB)
	s.drain()
	s.respond(resource.RoutesType, "1", "r1", xdstest.Routes("a"), xdstest.Routes("b"))
	s.drain()
	s.respond(resource.RoutesType, "2", "r2", xdstest.Routes("a", xdstest.To("new")), xdstest.Routes("b", xdstest.To("")))
	s.want("RDS [a b] version=1 nonce=r2 "+nackOfB, "CDS [new]")
}

func TestNamesThatChangeOnANACKAreRepeatedInAPlainRequest(t *testing.T) {
	s := withListeners(t, false)
	s.store.Watch(addressB)
	s.drain()
	s.respond(resource.RoutesType, "1", "r1", xdstest.Routes("b", xdstest.To("")))
	s.store.Unwatch(addressA)
	s.want("RDS [b] nonce=r1 "+nackOfB, "RDS [b] nonce=r1")
}

func TestRepeatedNACKsSlowDownButHoldUpNoSubscription(t *testing.T) {
	s := withListeners(t, false)
	s.store.Watch(addressB)
	s.drain()
	var delays []time.Duration
	for range 8 {
		s.respond(resource.RoutesType, "1", "r", xdstest.Routes("a"), xdstest.Routes("b", xdstest.To("")))
		delay := s.due().Sub(s.now)
		delays = append(delays, delay/time.Millisecond)
		if delay > 0 {
			s.want()
		}
		s.now = s.due()
		s.want("RDS [a b] nonce=r " + nackOfB)
	}
	if want := []time.Duration{0, 100, 200, 400, 800, 1600, 2000, 2000}; !slices.Equal(delays, want) {
		t.Errorf("delays in ms: %d", delays)
	}
	s.respond(resource.RoutesType, "1", "r", xdstest.Routes("a"), xdstest.Routes("b", xdstest.To("")))
	s.store.Unwatch(addressA)
	s.want("RDS [b] nonce=r "+nackOfB, "RDS [b] nonce=r")
}

func TestAReconnectKeepsVersionsAndClearsNonces(t *testing.T) {
	s := withListeners(t, false)
	s.respond(resource.RoutesType, "7", "r1", xdstest.Routes("a"))
	s.drain()
	s.reconnect()
	s.want("LDS [] version=1 node=me", "RDS [a] version=7")
}

func TestADeltaReconnectListsTheCacheInTheFirstRequestOnly(t *testing.T) {
	s := withListeners(t, true)
	s.respond(resource.RoutesType, "7", "r1", xdstest.Routes("a"))
	s.drain()
	s.reconnect()
	s.want("LDS has=a:1 b:1 node=me", "RDS +a has=a:7")
	s.store.Watch(addressB)
	s.store.Unwatch(addressA)
	s.want("RDS +b -a")
}

func TestAnEmptyNameListIsNeverATypesFirstRequest(t *testing.T) {
	s := withListeners(t, false)
	s.store.Unwatch(addressA)
	s.want("RDS []")
	s.reconnect()
	s.want("LDS [] version=1 node=me")
	s.respond(resource.ClusterType, "1", "unasked", xdstest.Cluster("c"))
	s.receive(s.now, &discoveryv3.DiscoveryResponse{TypeUrl: "type.googleapis.com/vendor.Thing", Nonce: "x"})
	s.want()
}

func TestOnlyListenersAndClustersAreDeletedByOmission(t *testing.T) {
	s := withListeners(t, false)
	for i, r := range []proto.Message{xdstest.Routes("a", xdstest.To("c")), xdstest.Cluster("c"), xdstest.Assignment("c")} {
		s.respond(resource.RoutesType+resource.Type(i), "1", "n", r)
		s.drain()
	}
	s.respond(resource.AssignmentType, "2", "n")
	s.respond(resource.ClusterType, "2", "n")
	s.respond(resource.RoutesType, "2", "n")
	s.respond(resource.ListenerType, "2", "n", xdstest.Listener("a", addressA.String(), "a"))
	s.wantCached("listener a", "route configuration a", "assignment c")
}

func TestANameJustRequestedMayBeMissingFromAResponse(t *testing.T) {
	s := withListeners(t, false)
	s.respond(resource.RoutesType, "1", "n", xdstest.Routes("a", xdstest.To("c")))
	s.drain()
	s.respond(resource.ClusterType, "1", "n")
	s.drain()
	if summary := s.store.Summarize(); !summary.Waiting || len(summary.Problems) != 0 {
		t.Errorf("the cluster was given up: %+v", summary)
	}
}

func TestNothingIsDeletedByAHeartbeatOrByAResponseThatCannotBeRead(t *testing.T) {
	for name, raw := range map[string]*anypb.Any{
		"heartbeat":  xdstest.Pack(&discoveryv3.Resource{Name: "a"}),
		"garbage":    {TypeUrl: resource.ListenerType.URL(), Value: []byte{0xff}},
		"wrong type": xdstest.Pack(xdstest.Cluster("a")),
	} {
		t.Run(name, func(t *testing.T) {
			s := withListeners(t, false)
			result := s.receive(s.now, &discoveryv3.DiscoveryResponse{TypeUrl: resource.ListenerType.URL(), Resources: []*anypb.Any{raw}})
			if (result.nack == nil) != (name == "heartbeat") {
				t.Errorf("NACK: %v", result.nack)
			}
			s.wantCached("listener a", "listener b")
		})
	}
}

func TestAServersErrorEvictsOnlyIfItIsOfDataAndThatIsAskedFor(t *testing.T) {
	for _, c := range []struct {
		code          codes.Code
		fail, evicted bool
	}{{codes.NotFound, false, false}, {codes.Unavailable, true, false}, {codes.PermissionDenied, true, true}} {
		s := withListeners(t, false)
		s.respond(resource.RoutesType, "1", "n", xdstest.Routes("a"))
		s.rules.FailOnDataErrors = c.fail
		s.receive(s.now, &discoveryv3.DiscoveryResponse{TypeUrl: resource.RoutesType.URL(), ResourceErrors: []*discoveryv3.ResourceError{
			{ResourceName: &discoveryv3.ResourceName{Name: "a"}, ErrorDetail: &statuspb.Status{Code: int32(c.code)}},
		}})
		if record := s.store.Records()[2]; (record.Raw == nil) != c.evicted || record.Rejection == nil {
			t.Errorf("%+v left %+v", c, record)
		}
	}
}

func TestTheControllerIsAskedByNameAndProbesLeaveOneNameBehind(t *testing.T) {
	s := newScript(t, true, store.Options{Pod: "shop/caller"})
	s.probeDue = true
	s.want("LDS +self/shop/caller node=me", "LDS +outrigger/probe/1")
	s.store.Watch(addressA)
	s.probeDue = true
	s.want("LDS +10.96.0.1:80", "LDS +outrigger/probe/2 -outrigger/probe/1")
	s.store.Unwatch(addressA)
	s.want("LDS -10.96.0.1:80")
}
