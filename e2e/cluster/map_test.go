//go:build cluster

package cluster

import (
	"bufio"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-mesh/outrigger/e2e/browser"
	"github.com/outrigger-mesh/outrigger/e2e/cluster/testapi"
	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func statefulSet(pod *corev1.Pod, replicas int32) *appsv1.StatefulSet {
	return &appsv1.StatefulSet{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "StatefulSet"},
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
		Spec: appsv1.StatefulSetSpec{
			Replicas: &replicas, PodManagementPolicy: appsv1.ParallelPodManagement, Template: template(pod),
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": pod.Name}},
		},
	}
}

// keepCalling has a pod call an address about ten times a second, for as long as it lives.
func (ns *namespace) keepCalling(caller *corev1.Pod, address string) {
	ns.t.Helper()
	ns.order(caller, "/load/start", []testapi.Calls{{Kind: testapi.GET, Address: address, Work: 100 * time.Millisecond}})
}

// awaitMap waits until `outrigger map` matches pattern, in which NS stands for the namespace.
func (ns *namespace) awaitMap(pattern string) {
	ns.t.Helper()
	want := regexp.MustCompile(regexp.MustCompile(`\bNS\b`).ReplaceAllString(pattern, ns.name))
	eventually(ns.t, "the map to name the origin", func() error {
		output, err := outrigger(nil, "map", "-n", ns.name)
		if err != nil || !want.MatchString(output) {
			time.Sleep(time.Second) // Each try opens a port-forward to every pod.
			return errors.Join(err, fmt.Errorf("want %s in:\n%s", want, output))
		}
		ns.t.Logf("$ outrigger map -n %s\n%s", ns.name, output)
		return nil
	})
}

// portForward runs kubectl port-forward to a pod's admin port until the test ends, and returns the local URL.
func (ns *namespace) portForward(pod string) string {
	ns.t.Helper()
	cmd := exec.CommandContext(ns.t.Context(), "kubectl", "--namespace", ns.name, "--cache-dir", filepath.Join(nodeHome, "scratch", "kubectl"),
		"port-forward", "--address=127.0.0.1", pod, ":15000")
	out, err := cmd.StdoutPipe()
	must(ns.t, err)
	must(ns.t, cmd.Start())
	ns.t.Cleanup(func() { cmd.Wait() })
	line, err := bufio.NewReader(out).ReadString('\n')
	must(ns.t, err)
	return "http://" + regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(line) + "/"
}

func TestTheMapNamesOneBadPodAtTheEndOfAChain(t *testing.T) {
	t.Parallel()
	ns := meshedNamespace(t)
	ns.create(
		service("db"), statefulSet(ns.server("db", "-broken-pod=db-2"), 3),
		service("api"), deployment(ns.server("api", "-next=db:80"), 1),
		service("web"), deployment(ns.server("web", "-next=api:80"), 1),
		ns.server("client"))
	for _, name := range []string{"db-0", "db-1", "db-2"} {
		ns.ready(name)
	}
	backend := ns.rolledOut("api")[0]
	ns.rolledOut("web")
	// Each link is tried by itself first, so that no call fails for a Service that is only just starting.
	client := ns.ready("client")
	ns.awaitAnswer(&backend, gets("db:80", 1))
	ns.awaitAnswer(client, gets("web:80", 1))
	ns.keepCalling(client, "web:80")
	ns.awaitMap(`^Likely origin: pod NS/db-2 .* with HTTP 500\n(.*\n)*api +db +[\d.]+ .* yes `)

	in := " -n " + ns.name
	must(t, outriggerSays("status deploy/api"+in, backend.Name))
	must(t, outriggerSays("top statefulsets/db"+in, "Found 3 pods"))
	must(t, outriggerSays("top -l app=db"+in, "/db-0", "/db-1", "/db-2"))
	must(t, outriggerSays("explain svc/api db:80"+in, ns.name+"/db-2"))
	must(t, outriggerSays("tap sts/db --limit=3"+in, ns.name+"/db-", "GET /"))

	b := browser.New(t)
	url, _ := harness.StartDashboard(t, filepath.Join(bin, "outrigger"), "-n", ns.name)
	b.Open(url)
	b.AwaitText("#origins", ns.name+"/db-2", "HTTP 500")
	b.Click(`#graph [data-workload="` + ns.name + `/api"]`)
	b.Click("#workload .taps a")
	b.AwaitText("h1", backend.Name)
	b.AwaitText("#tap", "GET", "200")

	b.Open(ns.portForward(backend.Name) + "#tap=")
	b.AwaitText("#clusters", ns.name+"/db-2")
	b.AwaitText("#callers", ns.name+"/default")
	b.AwaitText("#tap", "GET", "200")
	if len(b.Complaints) > 0 {
		t.Errorf("the console has %s", b.Complaints)
	}
}

func TestTheMapNamesAServiceWithNoEndpoints(t *testing.T) {
	t.Parallel()
	ns := meshedNamespace(t)
	ns.create(service("db"), service("api"), ns.server("api", "-next=db:80"), ns.server("client"))
	ns.ready("api")
	ns.keepCalling(ns.ready("client"), "api:80")
	ns.awaitMap(`^Likely origin: Service NS/db:80 has no endpoints\n.*\n  The failures travel up NS/client -> NS/api -> NS/db`)
}

func TestTheMapNamesARefusedCaller(t *testing.T) {
	t.Parallel()
	ns := meshedNamespace(t)
	db := ns.server("db")
	db.Annotations["outrigger.dev/allow-from"] = ns.name + "/backup"
	ns.create(service("db"), db, service("api"), ns.server("api", "-next=db:80"), ns.server("client"))
	ns.ready("db")
	ns.ready("api")
	ns.keepCalling(ns.ready("client"), "api:80")
	ns.awaitMap(`^Likely origin: NS/db refuses \S+ of the calls from NS/api with not-allowed\n`)
}
