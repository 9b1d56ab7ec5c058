package directory

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

var (
	epoch   = time.Unix(1_800_000_000, 0)
	address = netip.MustParseAddr("10.0.0.1")
	name    = netip.AddrPortFrom(address, port)
)

type subscriptions map[netip.AddrPort]bool

func (s subscriptions) Watch(a netip.AddrPort)   { s[a] = true }
func (s subscriptions) Unwatch(a netip.AddrPort) { delete(s, a) }

func TestACallerIsNamedWhenTheControllerAnswers(t *testing.T) {
	var told Owner
	d := New(subscriptions{}, func(_ netip.Addr, owner Owner) { told = owner })
	if owner, asked := d.Lookup(epoch, address); owner != (Owner{}) || !asked {
		t.Fatalf("before the answer: %v, %v", owner, asked)
	}
	cluster := &mesh.Cluster{Endpoints: []mesh.Endpoint{{Pod: "shop/cron-1"}}}
	routes := []mesh.Route{{Forwarding: mesh.Forwarding{Targets: []mesh.Target{{Cluster: cluster}}}}}
	if d.SetDestination(&mesh.Destination{Address: name, Kind: mesh.Pod, Name: "shop/cron", Hosts: []mesh.VirtualHost{{Routes: routes}}}) {
		t.Error("the data path is given an answer that it did not ask for")
	}
	if owner, _ := d.Lookup(epoch, address); owner != (Owner{"shop/cron-1", "shop/cron"}) || told != owner {
		t.Errorf("the owner is %v, and %v was announced", owner, told)
	}
}

func TestACrowdCausesFewSubscriptionsAndTheInternetNone(t *testing.T) {
	watched := subscriptions{}
	d := New(watched, nil)
	if _, asked := d.Lookup(epoch, netip.MustParseAddr("192.0.2.1")); asked {
		t.Error("a public address was looked up")
	}
	for next, i := address, 0; i < 1000; next, i = next.Next(), i+1 {
		d.Lookup(epoch, next)
	}
	if len(watched) != maxWatched {
		t.Errorf("%d subscriptions", len(watched))
	}
	d.Lookup(epoch.Add(time.Minute), address)
	d.expireIdle(epoch.Add(forgetAfter))
	if len(watched) != 1 || !watched[name] {
		t.Errorf("when all but one have gone quiet: %v", watched)
	}
}

func TestASharedSubscriptionLastsWhileEitherNeedsIt(t *testing.T) {
	watched := subscriptions{}
	d := New(watched, nil)
	d.Lookup(epoch, address)
	d.Watch(name)
	d.Unwatch(name)
	if !watched[name] {
		t.Error("the data path ended a caller's subscription")
	}
	d.Watch(name)
	d.expireIdle(epoch.Add(time.Hour))
	if !watched[name] || !d.SetDestination(&mesh.Destination{Address: name}) {
		t.Error("a quiet caller ended the data path's subscription")
	}
	d.Unwatch(name)
	if watched[name] {
		t.Error("it outlasted both")
	}
}

func TestARestoredCallerIsNoDestination(t *testing.T) {
	service := netip.MustParseAddrPort("10.96.0.1:80")
	watched := subscriptions{name: true, service: true}
	d := New(watched, nil)
	if dialled := d.Restore(epoch, []netip.AddrPort{name, service}); !slices.Equal(dialled, []netip.AddrPort{service}) {
		t.Errorf("the data path expects %v", dialled)
	}
	d.expireIdle(epoch.Add(time.Hour))
	if watched[name] {
		t.Error("its subscription never ends")
	}
}
