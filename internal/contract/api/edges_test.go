package api

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
)

func TestStateAddsOpenCallsAvoidedBackendsAndDestinationsThatAreDown(t *testing.T) {
	address := func(n byte) netip.AddrPort { return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, n}), 80) }
	cart := Destination{Summary: Summary{Name: "cart", Kind: "service", BackendCount: 3}, Clusters: []Cluster{{Name: "cart", Backends: []Backend{
		{Address: address(1), State: "active", InFlight: 2}, {Address: address(2), State: "ejected"}, {Address: address(3), State: "active"},
	}}}}
	edges := WithState([]Edge{{Destination: "canary", Address: address(2), Calls: 5}}, []Destination{
		cart, cart, // A Service may have two addresses.
		{Summary: Summary{Name: "panicking", BackendCount: 1}, Clusters: []Cluster{{Name: "p", Panicking: true, Backends: []Backend{{State: "ejected"}}}}},
		{Summary: Summary{Name: "empty", Kind: "service", Refusal: "it has no endpoints"}, Clusters: []Cluster{{Name: "e"}}},
		{Summary: Summary{Name: "dead", Kind: "unowned", Refusal: "refused"}},
	})
	var got []string
	for _, e := range edges {
		got = append(got, fmt.Sprintf("%s %d %d %q %v", e.Destination, e.Calls, e.Open, e.SetAside, e.Down))
	}
	want := []string{`canary 5 0 "ejected" <nil>`, `cart 0 2 "" <nil>`, `empty 0 0 "" &{no-endpoints }`, `dead 0 0 "" &{connect-failed refused}`}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
