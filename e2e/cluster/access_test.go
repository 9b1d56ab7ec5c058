//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/outrigger-mesh/outrigger/e2e/cluster/testapi"
)

// withAccount gives a pod a ServiceAccount that has its name.
func (ns *namespace) withAccount(pod *corev1.Pod) *corev1.Pod {
	ns.kubectl("create", "serviceaccount", pod.Name)
	pod.Spec.ServiceAccountName = pod.Name
	return pod
}

func TestAShopIsLockedDownThroughSuggestAndAuditWithNoFailedRequest(t *testing.T) {
	t.Parallel()
	ns := meshedNamespace(t)
	probed := ns.withAccount(ns.server("stock"))
	// No rule will admit the kubelet to this port, and a single failure would restart the container.
	probed.Spec.Containers[0].LivenessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(testapi.HTTPPort)}},
		PeriodSeconds: 1, TimeoutSeconds: 10, FailureThreshold: 1, InitialDelaySeconds: 10,
	}
	ns.create(service("cart"), service("stock"), ns.withAccount(ns.server("web")), ns.withAccount(ns.server("cart")), probed, outsideMesh(ns.server("legacy")))
	web, cart, legacy := ns.ready("web"), ns.ready("cart"), ns.ready("legacy")
	ns.ready("stock")
	loads := []load{ns.startLoad(web, "cart", 1), ns.startLoad(cart, "stock", 1), ns.startLoad(legacy, "stock", 1)}
	carryOn := func() {
		for _, l := range loads {
			l.carryOn(100)
		}
	}

	rules, err := outrigger(nil, "suggest", "-n", ns.name)
	must(t, err)
	t.Log("suggested:\n" + rules)
	for _, want := range []string{"have watched for at least", ns.name + "/legacy (" + legacy.Status.PodIP + ") calls stock", "- pods: app=cart\n  from: [" + ns.name + "/web]"} {
		if !strings.Contains(rules, want) {
			t.Errorf("the suggestion lacks %q", want)
		}
	}

	ns.kubectl("annotate", "namespace", ns.name, "outrigger.dev/enforcement=audit", "outrigger.dev/allow="+rules)
	eventually(t, "audit to show a call that no rule admits", func() error {
		ns.succeeds(cart, gets(address(web, testapi.HTTPPort), 1))
		return outriggerSays("status "+ns.name+"/web", ns.name+"/cart  would refuse")
	})
	carryOn()
	for _, pod := range []string{"cart", "stock"} {
		if outriggerSays("status "+ns.name+"/"+pod, "would refuse") == nil {
			t.Errorf("audit would refuse one of the usual callers of %s", pod)
		}
	}

	ns.kubectl("annotate", "namespace", ns.name, "outrigger.dev/enforcement-")
	eventually(t, "a caller that stock never saw to be refused", func() error {
		if ns.call(web, gets("stock:80", 1)).Failed == 0 {
			return errors.New("it is served")
		}
		return nil
	})
	must(t, outriggerSays("status "+ns.name+"/stock", ns.name+"/web  refused", fmt.Sprintf("not-allowed: no allow rule of %s/stock admits", ns.name)))
	carryOn()
	for _, l := range loads {
		if tally := l.stop().Tally; tally.Failed > 0 {
			t.Errorf("%s: %v", l.caller.Name, tally)
		}
	}
	if stock := ns.ready("stock"); stock.Status.ContainerStatuses[0].RestartCount > 0 {
		t.Error("the rules failed the kubelet's probe")
	}

	refused, _ := ns.tryKubectl("annotate", "--overwrite", "namespace", ns.name, "outrigger.dev/allow=- from: [a/b]\n  path: [/]")
	if !strings.Contains(refused, `line 2: unknown field "path": did you mean "paths"?`) {
		t.Errorf("admission said: %s", refused)
	}
	ns.kubectl("annotate", "--overwrite", "namespace", ns.name, "outrigger.dev/allow=- from: ["+ns.name+"/wbe]")
	must(t, outriggerSays("check -n "+ns.name, "no such ServiceAccount: did you mean "+ns.name+"/web?"))
}
