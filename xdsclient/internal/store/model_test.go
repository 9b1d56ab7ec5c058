package store

import (
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/resource"
)

// history is what a server, valid or not, may say of each of two names of each type.
func history() (choices [resource.TypeCount]map[string][]proto.Message) {
	for t := range choices {
		choices[t] = map[string][]proto.Message{}
	}
	for _, name := range []string{web, api} {
		elsewhere := xdstest.Cluster(name)
		elsewhere.EdsClusterConfig.ServiceName = api
		choices[resource.ListenerType][name] = []proto.Message{
			xdstest.Listener(name, name, web), xdstest.Listener(name, name, api), xdstest.Listener(name, name, web, accessRule),
		}
		choices[resource.RoutesType][name] = []proto.Message{
			xdstest.Routes(name, xdstest.To(web)), xdstest.Routes(name, xdstest.To(api), xdstest.To(web)), xdstest.Routes(name, xdstest.To("")),
		}
		choices[resource.ClusterType][name] = []proto.Message{xdstest.Cluster(name), elsewhere, xdstest.Cluster(name, `"lb_subset_config": {}`)}
		choices[resource.AssignmentType][name] = []proto.Message{
			xdstest.Localities(name, xdstest.Locality("", "", xdstest.Endpoint(one, xdstest.Meshed("u", "spiffe://t/a")))),
			xdstest.Assignment(name), xdstest.Assignment(name, "0.0.0.0:1"),
		}
	}
	return choices
}

func TestAfterAnyHistoryAGoodConfigurationServesAndUnwatchLeavesNothing(t *testing.T) {
	choices, good := history(), xdstest.Service(web, web, two)
	rapid.Check(t, func(r *rapid.T) {
		options := Options{Pod: "shop/caller"}
		if rapid.Bool().Draw(r, "wildcard") {
			options = Options{Self: &mesh.Self{}}
		}
		w := newWorld(t, options, web)
		w.rules = Rules{rapid.Bool().Draw(r, "ignore"), rapid.Bool().Draw(r, "fail")}
		for range rapid.IntRange(0, 60).Draw(r, "steps") {
			kind := resource.Type(rapid.IntRange(0, 3).Draw(r, "type"))
			name := rapid.SampledFrom([]string{web, api}).Draw(r, "name")
			switch step := rapid.IntRange(0, 12).Draw(r, "step"); step {
			case 8:
				w.remove(kind, name)
			case 9:
				w.wait(rapid.SampledFrom([]time.Duration{removalGrace, absentAfter, HoldFor}).Draw(r, "wait"))
			case 10:
				w.setConnected(false)
				w.setConnected(true)
			case 11:
				w.Watch(netip.MustParseAddrPort(name))
			case 12:
				w.Unwatch(netip.MustParseAddrPort(name))
			default:
				w.send(choices[kind][name][step%3])
			}
			w.settle()
		}
		for _, d := range w.published {
			for _, host := range d.Hosts {
				if slices.ContainsFunc(host.Routes, func(route mesh.Route) bool { return route.Targets[0].Cluster == nil }) {
					r.Fatalf("published a dangling route: %+v", d)
				}
			}
		}

		w.Unwatch(netip.MustParseAddrPort(api))
		w.Watch(netip.MustParseAddrPort(web))
		w.settle()
		w.send(good...)
		last := w.published[len(w.published)-1]
		if endpoints := clusterOf(last).Endpoints; len(endpoints) != 1 || endpoints[0].Address.String() != two || w.Summarize().Held != 0 {
			r.Fatalf("serves %+v with %+v", endpoints, w.Summarize())
		}
		w.Unwatch(netip.MustParseAddrPort(web))
		w.settle()
		for _, entries := range w.entries[resource.RoutesType:] {
			if len(entries)+len(w.clusters) != 0 {
				r.Fatalf("left: %v", slices.Collect(maps.Keys(entries)))
			}
		}
	})
}
