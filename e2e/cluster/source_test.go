//go:build cluster

package cluster

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/e2e/cluster/testapi"
)

func TestAnApplicationSeesItsCallersAddressAndARefusal(t *testing.T) {
	t.Parallel()
	ns := meshedNamespace(t)
	// With the policy Local, kube-proxy leaves the source of a call to a node port alone.
	exposed := func(name string) *corev1.Service {
		s := service(name)
		s.Spec.Type, s.Spec.ExternalTrafficPolicy = corev1.ServiceTypeNodePort, corev1.ServiceExternalTrafficPolicyLocal
		return s
	}
	ns.create(service("empty"), exposed("web"), exposed("plain"), ns.server("web"), ns.server("meshed"), outsideMesh(ns.server("plain")))
	ns.ready("web")
	meshed, plain := ns.ready("meshed"), ns.ready("plain")
	nodePort := func(name string) string {
		return fmt.Sprint(nodeIP, ":", get[corev1.Service](t, ns.path("services/"+name)).Spec.Ports[0].NodePort)
	}

	for _, caller := range []*corev1.Pod{meshed, plain} {
		for _, calls := range []testapi.Calls{gets("web:80", 5), gets(nodePort("web"), 5), {Kind: testapi.GRPC, Address: "web:90", Count: 5}} {
			if tally := ns.succeeds(caller, calls); tally.Sources[caller.Status.PodIP] != calls.Count {
				t.Errorf("%s (%s) called %s and was seen as %v", caller.Name, caller.Status.PodIP, calls.Address, tally.Sources)
			}
		}
	}

	// The unmeshed server shows what kube-proxy makes of a call from the node itself.
	fromNode := func(name string) (reply *testapi.Reply) {
		eventually(t, "the node port of "+name+" to answer", func() error {
			response, err := direct.Get("http://" + nodePort(name))
			if err == nil {
				reply, err = decode[testapi.Reply](response)
			}
			return err
		})
		return reply
	}
	if got, want := fromNode("web").Source, fromNode("plain").Source; got != want {
		t.Errorf("the node appears to the meshed server as %s, and to the unmeshed one as %s", got, want)
	}

	if tally := ns.call(meshed, gets("empty:80", 1)); !strings.Contains(tally.String(), "connection refused") {
		t.Errorf("the first call to a Service with no endpoints: %v", tally)
	}
}
