//go:build cluster

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/e2e/cluster/testapi"
)

const controllers = "outrigger-controller"

func TestOneLabelAndARestartMeshAnApplication(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.create(deployment(ns.server("web"), 3), service("web"), deployment(ns.server("client"), 1))
	oneConnection := []testapi.Calls{gets("web:80", 300), {Kind: testapi.GRPC, Address: "web:90", Count: 300}}

	ns.rolledOut("web")
	client := &ns.rolledOut("client")[0]
	for _, calls := range oneConnection {
		if tally := ns.succeeds(client, calls); len(tally.Pods) != 1 || tally.ClientIDs[""] != tally.Sent {
			t.Fatalf("unmeshed, one %s connection should stay with one pod and have no identity: %v", calls.Kind, tally)
		}
	}

	ns.kubectl("label", "namespace", ns.name, injectLabel+"=enabled")
	ns.kubectl("rollout", "restart", "deployment")
	backends := ns.rolledOut("web")
	client = &ns.rolledOut("client")[0]
	for _, calls := range oneConnection {
		if tally := ns.reaches(client, calls, names(backends)...); tally.ClientIDs[ns.identity()] != tally.Sent {
			t.Errorf("meshed, every %s request should carry %s: %v", calls.Kind, ns.identity(), tally)
		}
	}
	if logs := ns.kubectl("logs", client.Name); logs != "" {
		t.Errorf("kubectl logs should show the application, which is silent, and shows:\n%s", logs)
	}
}

// The disturbances share one load, since each needs the same pods and a node to itself.
func TestControlPlaneDisturbancesCostNoRequest(t *testing.T) {
	ns, control := meshedNamespace(t), system(t)
	ns.create(deployment(strict(ns.server("web", "-work=10ms")), 2), service("web"), ns.server("client"))
	ns.rolledOut("web")
	client := ns.ready("client")
	load := ns.startLoad(client, "web", 1)
	authority := func() map[string][]byte { return get[corev1.Secret](t, control.path("secrets/outrigger-ca")).Data }
	original := authority()

	disturb := func(what string, act func()) {
		act()
		// A pod made afterwards shows that injection, signing and discovery work again, and that old and new trust each other.
		ns.kubectl("scale", "deployment/web", fmt.Sprint("--replicas=", len(ns.pods("app=web"))+1))
		ns.reaches(client, gets("web:80", 40), names(ns.rolledOut("web"))...)
		if !cmp.Equal(original, authority()) {
			t.Errorf("the authority changed with %s", what)
		}
		tally := ns.order(client, "/load/tally", nil)
		t.Logf("after %s: %d requests, %d failed", what, tally.Sent, tally.Failed)
	}
	replaced := func(act func()) func() {
		return func() {
			before := names(control.pods(controllerSelector))
			act()
			eventually(t, "new controllers", func() error {
				if now := names(control.pods(controllerSelector)); slices.ContainsFunc(now, func(name string) bool { return slices.Contains(before, name) }) {
					return fmt.Errorf("were %v, are %v", before, now)
				}
				return nil
			})
			control.rolledOut(controllers)
			must(t, awaitWebhook())
		}
	}
	disturb("helm upgrade", replaced(func() { must(t, installChart("--set", "controller.podLabels.upgraded=once")) }))
	disturb("the loss of both controllers", replaced(func() {
		control.kubectl("delete", "pods", "--selector", controllerSelector, "--grace-period=1", "--wait=false")
	}))
	disturb("a restart of the API server", func() { restartAPIServer(t) })
	load.stopWithNoneLost()
}

// awaitControllers waits until so many are left. It cuts short the polite exit of the others, which takes up to 10 s.
func awaitControllers(t *testing.T, count int) {
	t.Helper()
	control := system(t)
	eventually(t, "old controllers to go", func() error {
		pods := control.pods(controllerSelector)
		for _, pod := range pods {
			if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace > 1 {
				control.kubectl("delete", "pod", pod.Name, "--now", "--wait=false", "--ignore-not-found")
			}
		}
		if len(pods) != count {
			return fmt.Errorf("there are %v", names(pods))
		}
		return nil
	})
}

func restartAPIServer(t *testing.T) {
	t.Helper()
	process := func() string {
		pid, err := os.ReadFile(filepath.Join(nodeHome, "kube-apiserver.pid"))
		must(t, err)
		return string(pid)
	}
	old := process()
	pid, err := strconv.Atoi(old)
	must(t, err)
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	eventually(t, "a new API server", func() error {
		if process() == old {
			return fmt.Errorf("it is still process %s", old)
		}
		_, err := execute(nil, "kubectl", "get", "--raw=/readyz")
		return err
	})
}

func TestOnlyPodsThatOptedInWaitForTheControllerAndAColdClusterRecovers(t *testing.T) {
	meshed, plain, control := meshedNamespace(t), newNamespace(t), system(t)
	kubeSystem := &namespace{t: t, name: "kube-system"}
	meshed.create(strict(meshed.server("web")), service("web"), meshed.server("client"))
	meshed.ready("web")
	before := meshed.ready("client")
	meshed.reaches(before, gets("web:80", 10), "web")

	// Even a label on the namespaces that the controller needs must not make them wait for it.
	run(t, "kubectl", "label", "namespace", control.name, kubeSystem.name, injectLabel+"=enabled")
	t.Cleanup(func() { run(t, "kubectl", "label", "namespace", control.name, kubeSystem.name, injectLabel+"-") })
	t.Cleanup(func() { control.kubectl("scale", "deployment", controllers, "--replicas=2") })
	control.kubectl("scale", "deployment", controllers, "--replicas=0")
	awaitControllers(t, 0)

	for _, c := range []struct {
		ns      *namespace
		label   string
		refused bool
	}{
		{meshed, "", true}, {meshed, "enabled", true}, {meshed, "disabled", false},
		{plain, "", false}, {plain, "enabled", true}, {plain, "disabled", false},
		{kubeSystem, "", false}, {kubeSystem, "enabled", false},
		{control, "", false}, {control, "enabled", false},
	} {
		pod := c.ns.pod("trial")
		if c.label != "" {
			pod.Labels[injectLabel] = c.label
		}
		output, err := c.ns.tryCreate(c.ns.manifest(pod), "--dry-run=server")
		if (err != nil) != c.refused || c.refused != strings.Contains(output, "inject.outrigger.dev") {
			t.Errorf("a pod labelled %q in %s: want refused=%t, got %s", c.label, c.ns.name, c.refused, output)
		}
	}

	// Every container dies at once, as in a power cut, so the sidecars start again before any controller has.
	meshed.create(deployment(meshed.server("refused"), 1))
	for line := range strings.Lines(run(t, "ctr", "--namespace=k8s.io", "tasks", "list")) {
		if pid, err := strconv.Atoi(strings.Fields(line)[1]); err == nil && pid > 1 {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended by itself.
		}
	}
	// Both sidecars start from their volumes. The backend is strict and has a new address, which only kube-proxy knows.
	after := meshed.awaitPod("client", "to be ready in a new sandbox", func(pod *corev1.Pod) bool {
		return pod.Status.PodIP != "" && pod.Status.PodIP != before.Status.PodIP && isReady(pod) && status(t, pod, "app").RestartCount > 0
	})
	meshed.reaches(after, gets("web:80", 10), "web")
	control.kubectl("scale", "deployment", controllers, "--replicas=2")
	control.rolledOut(controllers)
	meshed.reaches(meshed.ready("client"), gets("web:80", 10), "web")
	meshed.reaches(&meshed.rolledOut("refused")[0], gets("web:80", 10), "web")
}

func TestPodsStartAfterUninstallAndAReinstallKeepsTheAuthority(t *testing.T) {
	ns := meshedNamespace(t)
	ns.create(ns.server("old"), service("old"), ns.server("client"))
	client := ns.ready("client")
	ns.reaches(client, gets("old:80", 1), "old")

	func() {
		defer func() { must(t, installChart()) }()
		run(t, "helm", "uninstall", "outrigger", "--namespace", systemNamespace, "--wait")
		eventually(t, "the API server to forget the webhook", func() error {
			_, err := ns.tryCreate(ns.manifest(ns.server("plain")))
			return err
		})
		plain := ns.ready("plain")
		if isMeshed(plain) {
			t.Error("a pod was injected after the uninstall")
		}
		awaitControllers(t, 0)
		for _, caller := range []*corev1.Pod{plain, client} {
			if tally := ns.call(caller, gets("old:80", 5)); tally.Failed > 0 {
				t.Errorf("from %s to a pod that is still meshed: %v", caller.Name, tally)
			}
		}
	}()

	ns.create(ns.server("new"))
	if tally := ns.reaches(ns.ready("new"), gets("old:80", 1), "old"); tally.ClientIDs[ns.identity()] != 1 {
		t.Errorf("pods from before and after do not trust each other: %v", tally)
	}
}

func TestControllerIsConfined(t *testing.T) {
	t.Parallel()
	warnings := run(t, "kubectl", "label", "--dry-run=server", "namespace", systemNamespace, "pod-security.kubernetes.io/enforce=restricted")
	if strings.Contains(warnings, "Warning") {
		t.Errorf("the controller does not meet the restricted level: %s", warnings)
	}
	for request, want := range map[string]string{
		"get secrets/outrigger-ca -n " + systemNamespace:        "yes",
		"update secrets/outrigger-ca -n " + systemNamespace:     "no",
		"list secrets -n " + systemNamespace:                    "no",
		"get secrets/outrigger-ca -n default":                   "no",
		"get configmaps/other -n default":                       "no",
		"patch httproutes.gateway.networking.k8s.io -n default": "no",
		"update leases/other -n " + systemNamespace:             "no",
		"patch pods -n default":                                 "no",
		"patch mutatingwebhookconfigurations/other":             "no",
	} {
		args := append([]string{"auth", "can-i", "--as=system:serviceaccount:" + systemNamespace + ":" + controllers}, strings.Fields(request)...)
		if output, _ := execute(nil, "kubectl", args...); !strings.HasSuffix(output, want+"\n") {
			t.Errorf("can the controller %s? want %s, got %s", request, want, output)
		}
	}
}
