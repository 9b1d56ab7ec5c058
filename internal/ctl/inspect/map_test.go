package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/ctl/meshmap"
	"github.com/outrigger-mesh/outrigger/internal/testkit/kubetest"
)

func TestMapBeginsWithTheOriginAndNeedsOnlyPodsAndPortForwards(t *testing.T) {
	cluster := kubetest.New(t)
	cluster.AddShop(t, 2)
	cluster.AddPod(kubetest.Pod("other", "web", "web-0", "10.0.0.1"), kubetest.Answering(t, api.Overview{}))
	flags := " --timeout 2m --kubeconfig " + cluster.Kubeconfig

	output, status := outrigger(t, "map -n shop"+flags)
	if !strings.HasPrefix(output, "Likely origin: pod shop/fraud-1 fails") || strings.Contains(output, "Also") || status != 0 {
		t.Errorf("status %d:\n%s", status, output)
	}
	if !regexp.MustCompile(`NOTES\n.+ HTTP 50\d\n`).MatchString(output) || !regexp.MustCompile(`\nreports +warehouse +[\d.]+ +0% +[\d.]+ms +[\d.]+ms +no `).MatchString(output) {
		t.Errorf("the worst edge is not first, or the one in plaintext is wrong:\n%s", output)
	}

	output, _ = outrigger(t, "map -A -o json"+flags)
	var m meshmap.Map
	if err := json.Unmarshal([]byte(output), &m); err != nil || m.Asked != 101 || len(m.Workloads) != 51 || len(m.Origins[0].Path) != 5 {
		t.Errorf("%v: %d sidecars, %d workloads, origins %+v", err, m.Asked, len(m.Workloads), m.Origins)
	}
	for _, request := range cluster.Requests() {
		if !regexp.MustCompile(`^GET /api/v1/(namespaces/\w+/)?pods(/[\w-]+/portforward)?$`).MatchString(request) {
			t.Error("it asked for", request)
		}
	}
}

func TestMapNamesThePodsThatDoNotAnswer(t *testing.T) {
	cluster := kubetest.New(t)
	cluster.AddPod(kubetest.Pod("shop", "web", "sound", "10.0.0.1"), kubetest.Answering(t, api.Overview{
		Findings: []api.Finding{{Severity: api.Warning, Code: api.BadAnnotation, Message: "bad\x1b[2J"}},
	}))
	refusing := func(context.Context) (net.Conn, error) { return nil, errors.New("connection refused") }
	cluster.AddPod(kubetest.Pod("shop", "web", "crashed", "10.0.0.2"), refusing)
	cluster.AddPod(kubetest.Pod("shop", "web", "pending", ""), nil)
	cluster.AddPod(kubetest.Pod("dead", "web", "crashed", "10.0.0.3"), refusing)
	cluster.AddPod(kubetest.Pod("hung", "web", "hung", "10.0.0.4"), kubetest.Serving(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
	})))
	for _, c := range []struct {
		line   string
		status int
		want   string
	}{
		{"map -n shop --timeout 2m", 0, `2 of 3 sidecars did not answer.*\n  shop/(crashed|pending): .*\n  shop/(crashed|pending): `},
		{"map -n shop --timeout 2m", 0, `WARNING \[bad-annotation\] \(in shop/sound\)\n  bad\\x1b`},
		{"map -n dead --timeout 2m", 1, "none of the sidecars answered; dead/crashed: "},
		{"map -n hung --timeout 100ms", 1, "hung/hung: no answer within 100ms"},
		{"map", 1, "no running pod in namespace default has a sidecar"},
		{"dashboard", 1, "no running pod in namespace default has a sidecar"},
		{"map shop", 2, "name a namespace with -n"},
		{"map --timeout 0", 2, "--timeout must be more than zero"},
	} {
		if output, status := outrigger(t, c.line+" --kubeconfig "+cluster.Kubeconfig); status != c.status || !regexp.MustCompile(c.want).MatchString(output) {
			t.Errorf("%s: status %d, want %d and %s:\n%s", c.line, status, c.status, c.want, output)
		}
	}
}

// BenchmarkMapOf500Sidecars includes the stand-in API server's work, such as a TLS handshake for each port-forward.
// Each port-forward takes 300 ms more to open, as it might in a distant cluster.
func BenchmarkMapOf500Sidecars(b *testing.B) {
	cluster := kubetest.New(b)
	cluster.ForwardDelay = 300 * time.Millisecond
	cluster.AddShop(b, 10)
	for b.Loop() {
		if output, _ := outrigger(b, "map -n shop --kubeconfig "+cluster.Kubeconfig); !strings.Contains(output, "shop/fraud-1") || strings.Contains(output, "did not answer") {
			b.Fatal(output)
		}
	}
}
