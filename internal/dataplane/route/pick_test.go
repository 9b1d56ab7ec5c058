package route

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/lb"
)

func TestAConnectionOutsideTrafficPercentKeepsOneBackendInEachCluster(t *testing.T) {
	var split []mesh.Target
	for i, name := range []string{"stable", "canary", "beta"} {
		cluster := &mesh.Cluster{Name: name}
		for j := range 8 {
			address := netip.AddrPortFrom(netip.MustParseAddr("10.0.0.1"), uint16(1+8*i+j))
			cluster.Endpoints = append(cluster.Endpoints, mesh.Endpoint{Backend: lb.Backend{ID: fmt.Sprint(name, j), Address: address}})
		}
		split = append(split, mesh.Target{Cluster: cluster, Weight: 1})
	}
	r := newRig()
	d := r.table.Watch(netip.MustParseAddrPort("10.96.0.1:80"))
	d.Update(&mesh.Destination{
		Address: d.Address, Kind: mesh.Service, Name: "shop/web:80",
		Hosts: []mesh.VirtualHost{{Routes: []mesh.Route{{Forwarding: mesh.Forwarding{Targets: split}}}}},
	})
	conn, head, used := &Connection{Sample: 1}, &message.Head{}, map[string]bool{}
	for range 100 {
		target := d.Route(head)
		pick, ok := target.Pick(r.now, conn, head, nil)
		if !ok {
			t.Fatal("there is no backend")
		}
		used[target.Cluster.Endpoints[pick.Index].ID] = true
		target.Cluster.Balancer.Done(r.now, pick, lb.Cancelled)
	}
	if len(used) != len(split) {
		t.Errorf("the connection used %v", used)
	}
}

func TestThePinOfAConnectionWithOneClusterCostsNothing(t *testing.T) {
	conn := &Connection{}
	allocations := testing.AllocsPerRun(10, func() {
		*conn = Connection{}
		*conn.pin("web") = "a"
		*conn.pin("web") = "b"
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
