//go:build compat

package compat

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/browser"
	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestReleasedSidecarsGiveTheMapAndTheDashboardWhatTheyHave(t *testing.T) {
	t.Parallel()
	l := newLab(t, today)
	backends := l.Pods(2, released.pod("db"))
	for _, backend := range backends {
		backend.ServeWeb(8080)
	}
	backends[1].App.SetFailing(true)
	db := l.Service(harness.ServiceSpec{Name: "db", Annotations: harness.Annotations{"balancer": "round-robin"}, Ports: harness.Ports("http", 80, 8080)}, backends...)
	middle, front := l.Pod(released.pod("api")), l.Pod(today.pod("web"))
	middle.ServeHandler(8080, middle.App.AfterCalling(middle.HTTP1(), db.URL("/")))
	front.KeepCalling(middle.URL(8080, "/"))
	cluster := harness.KubeAPI(t, append(backends, middle, front)...)

	harness.Eventually(t, func() error {
		output, err := exec.Command(today.binaries.Outrigger, "map", "--kubeconfig", cluster.Kubeconfig).CombinedOutput()
		for _, want := range []string{
			`^Likely origin: pod default/db-1 `, `\napi +db +[\d.]+ +[\d.]+% +~\S+s +~\S+s +yes`, `\nweb +api +[\d.]+ +[\d.]+% +\d\S+s +\d\S+s +yes`,
			`older sidecar gives \(3 pods\)`, `\[backend-ejected\]`,
		} {
			if err != nil || !regexp.MustCompile(want).Match(output) {
				return errors.Join(err, fmt.Errorf("want %s in:\n%s", want, output))
			}
		}
		t.Logf("%s", output)
		return nil
	})

	// The dashboard shows every pod with today's page.
	url, _ := harness.StartDashboard(t, today.binaries.Outrigger, "--kubeconfig", cluster.Kubeconfig)
	b := browser.New(t)
	b.Open(url + "pods/default/api/#tap=")
	b.AwaitText("#traffic", "default/db:80")
	b.AwaitText("#clusters", "default/db-1")
	b.AwaitText("#tap", "GET", "200")
	b.Await(`document.getElementById("offline").hidden`, "true")
	if len(b.Complaints) > 0 {
		t.Errorf("the console has %s", b.Complaints)
	}
}
