package route

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pod"
	"github.com/outrigger-mesh/outrigger/lb"
)

// rig is a table, with a clock and nothing around it.
type rig struct {
	report.Observer
	table   *Table
	now     time.Time
	removed int
	rebuilt int
}

func (*rig) Watch(netip.AddrPort)              {}
func (*rig) Unwatch(netip.AddrPort)            {}
func (*rig) Event(report.Event)                {}
func (*rig) Forget(string)                     {}
func (r *rig) OnCluster(*Cluster)              { r.rebuilt++ }
func (*rig) OnDestinationRemoved(*Destination) {}
func (r *rig) OnClusterRemoved(*Cluster)       { r.removed++ }

func newRig() *rig {
	r := &rig{now: time.Unix(1e9, 0)}
	state := pod.New(0)
	state.SetSelf(r.now, &mesh.Self{})
	state.SetConnected(r.now, true)
	r.table = NewTable(Options{Pod: state, Discovery: r, Observer: r, Now: func() time.Time { return r.now }, Random: rand.New(rand.NewPCG(1, 2))})
	r.table.SetListener(r)
	return r
}

// service makes an address lead to the cluster "web", which has the given endpoints.
func (r *rig) service(address string, ids ...string) *Destination {
	cluster := &mesh.Cluster{Name: "web"}
	for i, id := range ids {
		backend := lb.Backend{ID: id, Address: netip.AddrPortFrom(netip.MustParseAddr("10.0.0.1"), uint16(1+i))}
		cluster.Endpoints = append(cluster.Endpoints, mesh.Endpoint{Backend: backend})
	}
	d := r.table.Watch(netip.MustParseAddrPort(address))
	d.Update(&mesh.Destination{
		Address: d.Address, Kind: mesh.Service, Name: "shop/web:80",
		Hosts: []mesh.VirtualHost{{Routes: []mesh.Route{{Forwarding: mesh.Forwarding{Targets: []mesh.Target{{Cluster: cluster, Weight: 1}}}}}}},
	})
	return d
}

func clusterOf(d *Destination) *Cluster { return d.Route(&message.Head{}).Cluster }

func TestTwoAddressesOfAServiceShareItsClusterUntilBothAreForgotten(t *testing.T) {
	r := newRig()
	first, second := r.service("10.96.0.1:80", "a"), r.service("192.0.2.1:80", "a")
	if clusterOf(first) != clusterOf(second) {
		t.Fatal("each address has a cluster of its own")
	}
	second.Opened()
	r.now = r.now.Add(time.Hour)
	r.table.ExpireIdle()
	if r.table.Len() != 1 || r.removed != 0 {
		t.Fatalf("with one address in use, %d are left and %d clusters were removed", r.table.Len(), r.removed)
	}
	second.Closed()
	r.now = r.now.Add(time.Hour)
	r.table.ExpireIdle()
	if r.table.Len() != 0 || r.removed != 1 {
		t.Fatalf("with no address in use, %d are left and %d clusters were removed", r.table.Len(), r.removed)
	}
}

func TestAnAddressThatAServiceHasLostBringsNoOldEndpointsBack(t *testing.T) {
	r := newRig()
	lost := r.service("192.0.2.1:80", "old")
	lost.Update(&mesh.Destination{Address: lost.Address, Kind: mesh.Unowned})
	kept := r.service("10.96.0.1:80", "new")
	r.table.ApplySelf()
	if got := clusterOf(kept).Endpoints[0].ID; got != "new" {
		t.Errorf("the endpoint is %q", got)
	}
}

func TestEachBackendKeepsItsOwnAnnotationsAndIsRebuiltOnlyWhenItChanges(t *testing.T) {
	r := newRig()
	backend := func(name, window string) *mesh.Cluster {
		return &mesh.Cluster{Name: name, Service: name, Annotations: policy.Annotations{policy.Prefix + "window": window}}
	}
	d := r.table.Watch(netip.MustParseAddrPort("10.96.0.1:80"))
	split := func(a, b *mesh.Cluster) {
		d.Update(&mesh.Destination{
			Address: d.Address, Kind: mesh.Service, Name: "shop/web:80", Annotations: policy.Annotations{policy.Prefix + "timeout": "1s"},
			Hosts: []mesh.VirtualHost{{Routes: []mesh.Route{{Forwarding: mesh.Forwarding{Targets: []mesh.Target{{Cluster: a, Weight: 1}, {Cluster: b, Weight: 1}}}}}}},
		})
	}
	v1 := backend("v1", "3")
	split(v1, backend("v2", "4"))
	split(v1, backend("v2", "5"))
	first, second := d.clusters["v1"].Call, d.clusters["v2"].Call
	if first.Balancing.Window != 3 || second.Balancing.Window != 5 || first.Timeout != 0 || r.rebuilt != 3 {
		t.Errorf("after %d rebuilds, the policies are %+v and %+v", r.rebuilt, first, second)
	}
}
