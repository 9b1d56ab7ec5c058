package store

import (
	"net/netip"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/resource"
)

const cart = "service/shop/cart/80"

func fallingBackTo(text string) policy.Annotations {
	if text == "" {
		return nil
	}
	return policy.Annotations{policy.Prefix + "fallback": text}
}

// serviceCluster returns a Service's cluster and its assignment.
func serviceCluster(name, fallback, backend string) []proto.Message {
	cluster := xdstest.Cluster(name)
	cluster.Metadata = xdswire.Cluster{Service: name, Annotations: fallingBackTo(fallback)}.Metadata()
	return []proto.Message{cluster, xdstest.Assignment(name, backend)}
}

// callingCart returns a world whose pod, in the namespace front, calls cart.
func callingCart(t *testing.T, self mesh.Self, fallback string) *world {
	self.Pod = "front/web"
	w := newWorld(t, Options{Self: &self}, web)
	w.send(xdstest.Listener("web", web, "web"), xdstest.Routes("web", xdstest.To(cart)))
	w.send(serviceCluster(cart, fallback, one)...)
	return w
}

func targetOf(d *mesh.Destination) mesh.Target { return d.Select(&message.Head{}).Targets[0] }

func TestTheStrongestFallbackIsFetchedAndItsOwnIsNot(t *testing.T) {
	for _, c := range []struct{ namespace, service, pod, want string }{
		{"", "spare", "", "service/shop/spare/80"},
		{"a", "other/spare:81", "", "service/other/spare/81"},
		{"a:81", "", "", "service/front/a/81"},
		{"a", "not a name", "", "service/front/a/80"},
		{"a", "spare", "b", "service/front/b/80"},
	} {
		w := callingCart(t, mesh.Self{NamespaceAnnotations: fallingBackTo(c.namespace), PodAnnotations: fallingBackTo(c.pod)}, c.service)
		w.want()
		w.send(serviceCluster(c.want, "third", two)...)
		if got := targetOf(w.want(one)).Fallback; got.Name != c.want || len(got.Endpoints) != 1 || len(w.entries[resource.ClusterType]) != 2 {
			t.Errorf("%+v: the fallback is %+v, among %v", c, got, w.entries[resource.ClusterType])
		}
	}
}

func TestAFallbackThatIsOffOrTheServiceItselfIsNone(t *testing.T) {
	for _, w := range []*world{callingCart(t, mesh.Self{PodAnnotations: fallingBackTo("off")}, "spare"), callingCart(t, mesh.Self{}, "cart")} {
		if got := targetOf(w.want(one)).Fallback; got != nil {
			t.Errorf("the fallback is %+v", got)
		}
	}
}

func TestAFallbackThatDoesNotExistHoldsNothingUp(t *testing.T) {
	w := callingCart(t, mesh.Self{}, "spare")
	w.remove(resource.ClusterType, "service/shop/spare/80")
	if got := targetOf(w.want(one)).Fallback; len(got.Endpoints) != 0 {
		t.Errorf("the fallback is %+v", got)
	}
}

func TestAFallbackIsStoredWithItsService(t *testing.T) {
	w := callingCart(t, mesh.Self{}, "spare")
	w.send(serviceCluster("service/shop/spare/80", "", two)...)
	snapshot, _ := w.Snapshot(1 << 20)
	next := newWorld(t, Options{Self: &mesh.Self{Pod: "front/web"}})
	next.Restore(next.now, snapshot)
	next.settle()
	if got := targetOf(next.published[len(next.published)-1]).Fallback; got == nil || got.Endpoints[0].Address != netip.MustParseAddrPort(two) {
		t.Errorf("the fallback is %+v", got)
	}
}

func TestNoRequestWaitsForAMirrorsCluster(t *testing.T) {
	w := foreign(t, web)
	resources := xdstest.Service("web", web, one)
	resources[1] = xdstest.Routes("web", xdstest.To("web", `"request_mirror_policies": [{"cluster": "copy"}]`))
	w.send(resources...)
	if got := w.want(one).Select(&message.Head{}).Mirrors; len(got) != 0 {
		t.Errorf("the mirrors are %+v before their cluster has come", got)
	}
	w.send(xdstest.Cluster("copy"), xdstest.Assignment("copy", two))
	if got := w.want(one).Select(&message.Head{}).Mirrors; len(got) != 1 || len(got[0].Cluster.Endpoints) != 1 {
		t.Errorf("the mirrors are %+v", got)
	}
}
