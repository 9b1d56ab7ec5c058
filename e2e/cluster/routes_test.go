//go:build cluster

package cluster

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

var httpRouteCRD = flag.String("httproute-crd", "", "the file of the Gateway API's CRD for HTTPRoute")

// The controllers have run without the CRDs until now, and have only the chart's rights.
func TestARouteWorksOnceItsCRDIsInstalled(t *testing.T) {
	t.Parallel()
	ns := meshedNamespace(t)
	ns.create(service("web"), service("canary"), ns.server("web"), ns.server("canary"))
	run(t, "kubectl", "apply", "--server-side", "--filename", *httpRouteCRD)
	eventually(t, "the API server to take a route", func() error {
		_, err := ns.tryCreate([]byte(`{"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": "web"}, "spec": {
			"parentRefs": [{"group": "", "kind": "Service", "name": "web", "port": 80}], "rules": [{"backendRefs": [{"name": "canary", "port": 80}]}]}}`))
		return err
	})
	eventually(t, "the route to be accepted", func() error {
		route, err := fetch[gatewayv1.HTTPRoute]("/apis/gateway.networking.k8s.io/v1/namespaces/" + ns.name + "/httproutes/web")
		if err == nil && (len(route.Status.Parents) != 1 || !meta.IsStatusConditionTrue(route.Status.Parents[0].Conditions, "Accepted")) {
			return fmt.Errorf("its status is %+v", route.Status)
		}
		return err
	})
	caller := ns.ready("web")
	ns.ready("canary")
	awaitCallsTo := func(name string) {
		eventually(t, "calls to reach "+name, func() error {
			if tally := ns.call(caller, gets("web."+ns.name+":80", 5)); tally.Pods[name] != 5 {
				return fmt.Errorf("%v", tally)
			}
			return nil
		})
	}
	awaitCallsTo("canary")
	for _, name := range []string{"web", "canary"} {
		ns.kubectl("patch", "httproute/web", "--type=merge", `--patch={"spec": {"rules": [{"backendRefs": [{"name": "`+name+`", "port": 80}]}]}}`)
		patched := time.Now()
		awaitCallsTo(name)
		t.Logf("five calls had reached %s %v after the patch", name, time.Since(patched).Round(time.Millisecond))
	}
	must(t, outriggerSays("check -n "+ns.name, "0 errors, 0 warnings"))
}
