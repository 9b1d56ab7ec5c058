package admin_test

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/browser"
	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/testkit/kubetest"
)

// town is a lab in which something else is wrong in each namespace.
type town struct {
	lab  *harness.Lab
	pods []*harness.Pod
}

// serve adds a Service whose pods call next, if that is given, before they answer.
func (w *town) serve(replicas int, spec harness.PodSpec, next ...string) (url string, pods []*harness.Pod) {
	spec.Account = spec.Name
	if replicas > 0 {
		pods = w.lab.Pods(replicas, spec)
	}
	for _, pod := range pods {
		pod.ServeHandler(8080, pod.App.AfterCalling(pod.HTTP1(), next...))
	}
	w.pods = append(w.pods, pods...)
	return w.lab.Service(harness.ServiceSpec{Name: spec.Name, Namespace: spec.Namespace, Ports: harness.Ports("http", 80, 8080)}, pods...).URL("/"), pods
}

func (w *town) keepCalling(spec harness.PodSpec, url string) *harness.Pod {
	spec.Account, spec.Workload = spec.Name, spec.Name
	pod := w.lab.Pod(spec)
	w.pods = append(w.pods, pod)
	pod.KeepCalling(url)
	return pod
}

func TestTheMapAndTheDashboardOfRealSidecars(t *testing.T) {
	t.Parallel()
	w := &town{lab: harness.New(t)}
	db, dbPods := w.serve(3, harness.PodSpec{Name: "db", Namespace: "shop"})
	dbPods[2].App.SetFailing(true)
	backend, _ := w.serve(1, harness.PodSpec{Name: "api", Namespace: "shop"}, db)
	front, _ := w.serve(1, harness.PodSpec{Name: "web", Namespace: "shop"}, backend)
	client := w.keepCalling(harness.PodSpec{Name: "client", Namespace: "shop"}, front)

	nobody, _ := w.serve(0, harness.PodSpec{Name: "mail", Namespace: "empty"})
	w.keepCalling(harness.PodSpec{Name: "client", Namespace: "empty"}, nobody)

	vault, _ := w.serve(1, harness.PodSpec{Name: "vault", Namespace: "locked", Annotations: harness.Annotations{"mtls": "strict"}})
	w.keepCalling(harness.PodSpec{Name: "legacy", Namespace: "locked", Unmeshed: true}, vault)

	search, searchPods := w.serve(2, harness.PodSpec{Name: "search", Namespace: "slow"})
	searchPods[1].App.SetDelay(400 * time.Millisecond)
	w.keepCalling(harness.PodSpec{Name: "web", Namespace: "slow", Annotations: harness.Annotations{"balancer": "round-robin"}}, search)

	stuck, stuckPods := w.serve(1, harness.PodSpec{Name: "db", Namespace: "hung"})
	stuckPods[0].App.SetDelay(time.Hour)
	impatient := w.lab.Pod(harness.PodSpec{Name: "api", Namespace: "hung", Account: "api", Workload: "api"})
	w.pods = append(w.pods, impatient)
	givingUp := impatient.HTTP1()
	givingUp.Timeout = 300 * time.Millisecond
	impatient.ServeHandler(8080, impatient.App.AfterCalling(givingUp, stuck))
	w.keepCalling(harness.PodSpec{Name: "web", Namespace: "hung"}, impatient.URL(8080, "/"))

	cluster := harness.KubeAPI(t, w.pods...)
	program := harness.Binaries(t).Outrigger

	t.Run("the first lines name the origin", func(t *testing.T) {
		for namespace, want := range map[string]string{
			"shop":   `^Likely origin: pod shop/db-2 .* with HTTP 503\n(.*\n)*client +web +[\d.]+ +[\d.]+% +\S+s +\S+s +yes`,
			"empty":  `^Likely origin: Service empty/mail:80 has no endpoints\n  It is called by empty/client`,
			"slow":   `^Likely origin: pod slow/search-1 is slow: p50 \d`,
			"hung":   `^Likely origin: pod hung/db-0 does not answer .*\n.*\n  The failures travel up hung/web -> hung/api -> hung/db`,
			"locked": `^Likely origin: locked/vault refuses 100% of the calls from locked/legacy with mtls-required\n`,
		} {
			var output []byte
			harness.Eventually(t, func() (err error) {
				output, err = exec.Command(program, "map", "-n", namespace, "--kubeconfig", cluster.Kubeconfig).CombinedOutput()
				if err != nil || !regexp.MustCompile(want).Match(output) {
					return errors.Join(err, fmt.Errorf("want %s in:\n%s", want, output))
				}
				return nil
			})
			t.Logf("$ outrigger map -n %s\n%s", namespace, output)
		}
	})

	b := browser.New(t)
	step := func(name string, run func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			b.T = t
			run(t)
		})
		b.T = t
	}
	url, stop := harness.StartDashboard(t, program, "-A", "--kubeconfig", cluster.Kubeconfig)

	step("leads from the graph to a workload, a pod and its tap", func(*testing.T) {
		b.Open(url)
		b.AwaitText("#origins", "shop/db", "empty/mail", "locked/vault refuses")
		b.AwaitCount("#graph .node", 13)
		b.AwaitCount("#graph .edge", 8)
		b.AwaitCount("#graph .origin", 5)
		b.AwaitCount("#graph .plaintext", 1)
		b.Screenshot("dashboard-faults")
		b.Click(`#graph [data-workload="shop/db"]`)
		b.AwaitText("#workload", "3 pods", "shop/db-0")
		b.AwaitText("#workload .blamed", "shop/db-2")
		b.AwaitCount("#edges tbody tr", 1)
		b.Screenshot("dashboard-workload")
		b.Click(`[data-pod="shop/db-0"] .pod`)
		b.AwaitText("h1", "shop/db-0")
		b.AwaitText("#callers", "shop/api")
		b.Eval("history.back()")
		b.Click(`[data-pod="shop/db-0"] .taps a`)
		b.AwaitText("#tap", "GET", "200", "shop/api")
	})

	step("follows the sidecars live, and shows their text as text", func(t *testing.T) {
		b.Open(url)
		b.AwaitText("#facts", "Sidecars")
		client.For(t).Annotate("window", hostile)
		b.AwaitText("#findings", "bad-annotation", "<img src=x onerror=window.hacked=1>")
		b.Await(`[window.hacked, document.querySelectorAll("main img").length].join()`, ",0")
		client.Sidecar.Kill()
		b.AwaitText("#origins", "1 sidecar did not answer", "shop/client")
		if origins := b.Eval(`[...new Set(performance.getEntriesByType("resource").map((r) => new URL(r.name).origin + "/"))]`); origins != url {
			t.Errorf("it loaded from %s", origins)
		}
		stop()
		b.AwaitText("body", "What follows is out of date")
	})

	step("is readable with 50 workloads", func(t *testing.T) {
		standIns := kubetest.New(t)
		standIns.AddShop(t, 2)
		url, _ := harness.StartDashboard(t, program, "-n", "shop", "--kubeconfig", standIns.Kubeconfig)
		b.Resize(1440, 900)
		b.Open(url)
		b.AwaitCount("#graph .node", 50)
		b.AwaitText("#origins", "shop/fraud-1")
		b.Screenshot("dashboard-fifty")
		b.Await(unreadable, "nothing")
		if fits := b.Eval(`[graph.scrollHeight <= innerHeight, graph.scrollWidth <= graph.clientWidth]`); fits != "true,true" {
			t.Errorf("whether the graph fits the window's height and width: %s", fits)
		}
		b.SetDark(true)
		b.Screenshot("dashboard-fifty-dark")
		b.Eval(`Object.assign(document.getElementById("search"), {value: "LEDGER-db"}).dispatchEvent(new Event("input"))`)
		b.AwaitCount("#graph .node:not(.dim)", 2)
		b.SetDark(false)
		b.Resize(420, 900)
		b.Open("about:blank")
		b.Open(url + "#workload=shop%2Ffraud")
		b.AwaitText("#workload", "fraud-1")
		b.Await(unreadable, "nothing")
		b.Await("document.documentElement.scrollWidth <= innerWidth", "true")
		b.Screenshot("dashboard-narrow")
	})

	step("lays out circles, a wide fan and a workload that calls itself", func(t *testing.T) {
		edges := []string{`["a", "b"]`, `["b", "c"]`, `["c", "a"]`, `["b", "a"]`, `["self", "self"]`}
		for n := range 60 {
			edges = append(edges, fmt.Sprintf(`["c", "leaf%d"]`, n))
		}
		b.Await(`import("./graph/layout.js").then(({layout}) => {
			const {nodes, height} = layout([`+strings.Join(edges, ",")+`].map(([from, to]) => ({from, to})));
			const places = new Set([...nodes.values()].map((n) => n.x + " " + Math.floor(n.y / 44)));
			return [places.size, height < 1400].join();
		})`, "64,true")
	})

	if len(b.Complaints) > 0 {
		t.Errorf("the console has %s", b.Complaints)
	}
}

// unreadable names the workloads whose box overlaps another, or whose name is too small or sticks out.
const unreadable = `[...document.querySelectorAll("#graph .node")].filter((node, _, all) => {
	const [box, label] = [".box", ".label"].map((part) => node.querySelector(part).getBoundingClientRect());
	const overlaps = (other) => other.left < box.right && box.left < other.right && other.top < box.bottom && box.top < other.bottom;
	return label.height < 11 || label.right > box.right || all.some((other) => other !== node && overlaps(other.querySelector(".box").getBoundingClientRect()));
}).map((node) => node.dataset.workload).join() || "nothing"`
