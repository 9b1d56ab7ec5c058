package store

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/resource"
)

const (
	web, api   = "10.96.0.1:80", "10.96.0.2:80"
	one, two   = "10.1.0.1:80", "10.1.0.2:80"
	accessRule = `{"name": "rbac"}`
)

// world is a store with a clock, a server played by hand, and a record of what it published.
type world struct {
	*Store
	t         *testing.T
	now       time.Time
	connected bool
	rules     Rules
	selves    []*mesh.Self
	published []*mesh.Destination
}

func (w *world) SetSelf(self *mesh.Self)            { w.selves = append(w.selves, self) }
func (w *world) SetDestination(d *mesh.Destination) { w.published = append(w.published, d) }

func newWorld(t *testing.T, options Options, watched ...string) *world {
	options.Log, options.Decoder = zap.NewNop(), &resource.Decoder{}
	w := &world{t: t, now: time.Unix(1e9, 0), connected: true}
	w.Store = New(options, w)
	for _, address := range watched {
		w.Watch(netip.MustParseAddrPort(address))
	}
	w.settle()
	return w
}

func foreign(t *testing.T, watched ...string) *world {
	return newWorld(t, Options{Self: &mesh.Self{}}, watched...)
}

// serving returns a world in which web goes to one.
func serving(t *testing.T) *world {
	w := foreign(t, web)
	w.send(xdstest.Service("web", web, one)...)
	w.want(one)
	return w
}

func (w *world) settle() {
	w.Settle(w.now)
	for t := range resource.TypeCount {
		if w.connected && w.Outdated(t) {
			w.Subscribe(w.now, t)
		}
	}
	w.Settle(w.now)
}

func (w *world) apply(update Update) error {
	_, nack := w.Apply(w.now, update, w.rules)
	w.Heard(w.now)
	w.settle()
	return nack
}

// send delivers each resource in a response of its own, and returns the last NACK.
func (w *world) send(resources ...proto.Message) (nack error) {
	for _, r := range resources {
		raw := xdstest.Pack(r)
		t, _ := resource.TypeOf(raw.GetTypeUrl())
		nack = w.apply(Update{Type: t, Resources: []Incoming{{Raw: raw}}})
	}
	return nack
}

func (w *world) remove(t resource.Type, name string) {
	_ = w.apply(Update{Type: t, Removed: []string{name}})
}

// wait lets time pass as the client does: the store is settled when it asks to be, and the server is heard.
func (w *world) wait(duration time.Duration) {
	if w.connected {
		w.Heard(w.now.Add(time.Nanosecond))
		w.settle()
	}
	end := w.now.Add(duration)
	for due := w.Due(); !due.IsZero() && !due.After(end); due = w.Due() {
		w.now = due
		w.settle()
	}
	w.now = end
}

func (w *world) setConnected(connected bool) {
	w.connected = connected
	if !connected {
		w.Disconnected()
	}
	w.settle()
}

func clusterOf(d *mesh.Destination) *mesh.Cluster {
	return d.Select(&message.Head{}).Targets[0].Cluster
}

// want checks what has been published since the last check, and returns the latest.
func (w *world) want(want ...string) (latest *mesh.Destination) {
	w.t.Helper()
	var got []string
	for _, latest = range w.published {
		switch {
		case latest.Kind == mesh.Unowned:
			got = append(got, "unowned")
		case latest.Select(&message.Head{}) == nil:
			got = append(got, "no route")
		default:
			var addresses []string
			for _, endpoint := range clusterOf(latest).Endpoints {
				addresses = append(addresses, endpoint.Address.String())
			}
			got = append(got, strings.Join(addresses, " "))
		}
	}
	w.published = nil
	if !slices.Equal(got, want) {
		w.t.Fatalf("published %q, want %q", got, want)
	}
	return latest
}

func TestNothingIsPublishedUntilEveryReferenceResolves(t *testing.T) {
	w := foreign(t, web)
	resources := xdstest.Service("web", web, one)
	w.send(resources[:3]...)
	w.want()
	w.send(resources[3])
	if d := w.want(one); d.Name != "web" || d.Kind != mesh.Service || d.Protocol != mesh.Undeclared || len(w.selves) != 1 {
		t.Errorf("published %+v and %d selves", d, len(w.selves))
	}
}

func TestOnlyWhatChangedIsPublishedAndUnchangedClustersKeepTheirPointer(t *testing.T) {
	w := foreign(t, web, api)
	w.send(xdstest.Service("web", web, one)...)
	before := w.want("unowned", one)
	w.send(xdstest.Service("api", api, two)...)
	w.want(two)

	w.send(xdstest.Service("web", web, one)...)
	w.want()
	w.send(xdstest.Assignment("api", one, two))
	w.want(one + " " + two)
	w.send(xdstest.Routes("web", xdstest.To("web", `"timeout": "1s"`)))
	if after := w.want(one); clusterOf(after) != clusterOf(before) {
		t.Error("a change of route replaced the cluster")
	}
}

func TestUnwatchFreesAllThatNoOtherAddressNeeds(t *testing.T) {
	w := newWorld(t, Options{Pod: "shop/caller"}, web, api)
	w.send(xdstest.Listener(api, api, web))
	w.send(xdstest.Service(web, web, one)...)
	w.want(one, one)
	w.Unwatch(netip.MustParseAddrPort(web))
	w.settle()
	if records := w.Records(); len(records) != 5 {
		t.Errorf("left: %+v", records)
	}
	w.Unwatch(netip.MustParseAddrPort(api))
	w.settle()
	if records := w.Records(); len(records) != 1 || len(w.clusters)+len(w.destinations) != 0 {
		t.Errorf("left: %+v, %v, %v", records, w.clusters, w.destinations)
	}
}

func TestAResourceWantedAgainBeforeItWasUnsubscribedIsKept(t *testing.T) {
	w := serving(t)
	w.Unwatch(netip.MustParseAddrPort(web))
	w.Settle(w.now)
	w.Watch(netip.MustParseAddrPort(web))
	w.settle()
	w.want(one)
}

func TestTheAbsenceTimerRunsOnlyOnALiveStreamAndNeverForACachedResource(t *testing.T) {
	w := foreign(t, web)
	w.send(xdstest.Service("web", web)[:2]...)
	w.wait(absentAfter - time.Second)
	w.setConnected(false)
	w.wait(time.Hour)
	w.setConnected(true)
	w.wait(absentAfter - time.Second)
	w.want()
	w.wait(time.Second)
	w.want("")

	w.send(xdstest.Service("web", web, one)[2:]...)
	w.want(one)
	w.setConnected(false)
	w.setConnected(true)
	w.wait(time.Hour)
	w.want()
}

func TestSilenceAloneDoesNotMakeAResourceAbsent(t *testing.T) {
	w := foreign(t, web)
	w.send(xdstest.Listener("web", web, "web"))
	w.now = w.now.Add(time.Hour)
	w.Watch(netip.MustParseAddrPort(web))
	w.settle()
	w.want()
}

func TestTheOldConfigurationServesAndIsUpdatedWhileTheNewOneWarms(t *testing.T) {
	next := xdstest.Service("next", web, two)
	next[0].(*listenerv3.Listener).Name = "web"
	renamed := xdstest.Cluster("web")
	renamed.EdsClusterConfig.ServiceName = "next"
	for name, steps := range map[string][]proto.Message{
		"new routes":     next,
		"new cluster":    {xdstest.Routes("web", xdstest.To("next")), next[2], next[3]},
		"new assignment": {renamed, next[3]},
	} {
		t.Run(name, func(t *testing.T) {
			w := serving(t)
			w.send(steps[:len(steps)-1]...)
			w.want()
			w.send(xdstest.Assignment("web", "10.1.0.9:80"))
			w.want("10.1.0.9:80")
			w.send(steps[len(steps)-1])
			w.want(two)
			if resources := w.Summarize().Resources; resources != 4 {
				t.Errorf("%d resources are left", resources)
			}
		})
	}
}

func TestARouteToAClusterThatIsRefusedDoesNotReplaceAWorkingOne(t *testing.T) {
	w := serving(t)
	if nack := w.send(xdstest.Routes("web", xdstest.To("next")), xdstest.Cluster("next", `"lb_subset_config": {}`)); nack == nil {
		t.Fatal("the cluster was accepted")
	}
	w.wait(time.Hour)
	w.want()
	w.send(xdstest.Cluster("next"), xdstest.Assignment("next", two))
	w.want(two)
}

func TestOneRefusedClusterDoesNotFreezeRoutesThatNeverHadIt(t *testing.T) {
	w := foreign(t, web)
	w.send(xdstest.Listener("web", web, "web"), xdstest.Routes("web", xdstest.To("a"), xdstest.To("bad")),
		xdstest.Cluster("bad", `"lb_subset_config": {}`), xdstest.Cluster("a"), xdstest.Assignment("a", one))
	w.want(one)
	w.send(xdstest.Routes("web", xdstest.To("b"), xdstest.To("bad")), xdstest.Cluster("b"), xdstest.Assignment("b", two))
	w.want(two)
}

func TestAListenerThatWasNeverValidFailsClosed(t *testing.T) {
	w := foreign(t, web)
	w.send(xdstest.Listener("web", web, "web", accessRule))
	w.want("no route")
}

func TestDeletionsAndErrorsEvictAsTheServersFeaturesSay(t *testing.T) {
	events := map[string]func(*world){
		"listener deleted": func(w *world) { w.remove(resource.ListenerType, "web") },
		"cluster deleted":  func(w *world) { w.remove(resource.ClusterType, "web") },
		"listener invalid": func(w *world) { w.send(xdstest.Listener("web", web, "web", accessRule)) },
		"cluster invalid":  func(w *world) { w.send(xdstest.Cluster("web", `"lb_subset_config": {}`)) },
	}
	evicted := map[string][]string{"listener deleted": {"unowned"}, "cluster deleted": {""}, "listener invalid": {"no route"}, "cluster invalid": {""}}
	for rules, outcomes := range map[Rules]map[string][]string{
		{}:                       {"listener deleted": {"unowned"}, "cluster deleted": {""}},
		{IgnoreDeletion: true}:   {},
		{FailOnDataErrors: true}: evicted,
		{IgnoreDeletion: true, FailOnDataErrors: true}: evicted,
	} {
		for name, event := range events {
			t.Run(fmt.Sprintf("%+v %s", rules, name), func(t *testing.T) {
				w := serving(t)
				w.rules = rules
				event(w)
				w.wait(time.Hour)
				w.want(outcomes[name]...)
			})
		}
	}
}

func TestListenersAreMatchedByAddressOrElseByName(t *testing.T) {
	byName := xdstest.Listener(api, web, "web")
	byName.Address = nil
	several := xdstest.Listener("several", "10.96.0.3:80", "web")
	several.AdditionalAddresses = []*listenerv3.AdditionalAddress{xdstest.Object(&listenerv3.AdditionalAddress{}, xdstest.Address("[fd00::3]:80"))}
	w := serving(t)
	w.send(byName, several, xdstest.Listener("headless", "0.0.0.0:80", "web"), xdstest.Listener("10.96.0.4:80", "10.96.0.5:80", "web"))
	for address, want := range map[string]string{
		api: one, "[fd00::3]:80": one, "10.96.0.5:80": one, "10.96.0.4:80": "unowned", "10.96.0.1:81": "unowned", "192.0.2.1:80": "unowned",
	} {
		w.Watch(netip.MustParseAddrPort(address))
		w.settle()
		w.want(want)
	}
}

func TestTheListenersTimeoutIsForRoutesThatStateNone(t *testing.T) {
	w := foreign(t, web)
	w.send(xdstest.Object(&listenerv3.Listener{}, `"name": "`+web+`", "api_listener": {"api_listener": {`+xdstest.Manager+`,
		"common_http_protocol_options": {"max_stream_duration": "5s"}, "rds": {"route_config_name": "web"}}}`),
		xdstest.Routes("web", xdstest.To("web"), xdstest.To("web", `"timeout": "0s"`)), xdstest.Cluster("web"), xdstest.Assignment("web", one))
	routes := w.want(one).Hosts[0].Routes
	if first, second := routes[0].Policy.Annotations()[policy.Prefix+"timeout"], routes[1].Policy.Annotations()[policy.Prefix+"timeout"]; first != "5s" || second != "off" {
		t.Errorf("the timeouts are %q and %q", first, second)
	}
}

func TestSlowStartBeginsWhenAnEndpointJoinsAKnownCluster(t *testing.T) {
	cluster := xdstest.Cluster("web")
	cluster.LbConfig = &clusterv3.Cluster_RoundRobinLbConfig_{RoundRobinLbConfig: &clusterv3.Cluster_RoundRobinLbConfig{
		SlowStartConfig: &clusterv3.Cluster_SlowStartConfig{SlowStartWindow: durationpb.New(time.Minute)},
	}}
	w := serving(t)
	w.send(cluster, xdstest.Assignment("web", one, two))
	joined := w.now
	w.wait(time.Second)
	w.send(xdstest.Assignment("web", two, one))
	endpoints := clusterOf(w.want(one, one+" "+two, two+" "+one)).Endpoints
	if !endpoints[0].ReadySince.Equal(joined) || !endpoints[1].ReadySince.IsZero() {
		t.Errorf("endpoints: %+v", endpoints)
	}
}

func TestThePodsOwnResourceIsPublishedOnEachChangeAndNeverWithdrawn(t *testing.T) {
	w := newWorld(t, Options{Pod: "shop/caller"})
	name := xdswire.SelfName("shop/caller")
	w.wait(time.Hour)
	if summary := w.Summarize(); summary.Configured || len(summary.Problems) != 0 {
		t.Errorf("summary: %+v", summary)
	}
	for _, terminating := range []bool{false, false, true} {
		w.send(&listenerv3.Listener{Name: name, Metadata: xdswire.SelfMetadata(&mesh.Self{Pod: "shop/caller", UID: "u", Terminating: terminating})})
	}
	w.remove(resource.ListenerType, name)
	if len(w.selves) != 2 || !w.selves[1].Terminating || !w.Summarize().Configured {
		t.Errorf("published %+v", w.selves)
	}
}

func TestANACKIsBoundedWhateverTheUpdate(t *testing.T) {
	update := Update{Type: resource.ListenerType}
	for i := range 100 {
		name := fmt.Sprint(i, strings.Repeat("é", 5000))
		update.Resources = append(update.Resources, Incoming{Raw: xdstest.Pack(&listenerv3.Listener{Name: name})})
	}
	nack := foreign(t).apply(update).Error()
	if len(nack) > 6000 || !strings.HasSuffix(nack, "one filter; and 90 more") || strings.ToValidUTF8(nack, "?") != nack {
		t.Errorf("the NACK has %d bytes: %s", len(nack), nack)
	}
}
