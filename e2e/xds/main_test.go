// Package xds tests the sidecar against other people's xDS servers, and against a controller that fails.
package xds

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// shop is an address that only a sidecar can give meaning to: the lab has no Service there.
const shop = "10.96.200.1:80"

// foreign is a lab with no controller: a caller whose sidecar follows a snapshot server, and plain backends
// named a, b and c.
type foreign struct {
	t       *testing.T
	lab     *harness.Lab
	server  *xdstest.Server
	caller  *harness.Pod
	a, b, c *harness.Pod
	client  *http.Client
}

func newForeign(t *testing.T) *foreign {
	t.Helper()
	f := &foreign{t: t, lab: harness.NewWith(t, harness.Options{NoController: true})}
	pods := f.lab.PodsOf(harness.PodSpec{Name: "caller", Manual: true},
		harness.PodSpec{Name: "a", Outside: true}, harness.PodSpec{Name: "b", Outside: true}, harness.PodSpec{Name: "c", Outside: true})
	f.caller, f.a, f.b, f.c = pods[0], pods[1], pods[2], pods[3]
	for _, backend := range pods[1:] {
		backend.ServeWeb(8080)
	}
	listener, err := f.lab.Node.Listen(netip.AddrPortFrom(lab.NodeIP(f.caller.IP()), 0).String())
	harness.Must(t, err)
	f.server, f.client = xdstest.Serve(t, listener), f.caller.HTTP1()
	return f
}

func (f *foreign) start(bootstrap string, resources ...proto.Message) {
	f.t.Helper()
	f.server.Set(resources...)
	path := filepath.Join(f.lab.Dir, "bootstrap.json")
	harness.Must(f.t, lab.WriteFile(path, []byte(bootstrap)))
	f.caller.RunInit()
	f.caller.StartBareSidecar("--xds-bootstrap", path)
	f.caller.AwaitReady()
}

// request returns the reply to a GET of shop. Its body is closed.
func (f *foreign) request(ctx context.Context, path string, namesAndValues ...string) (harness.Reply, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+shop+path, nil)
	if err != nil {
		return harness.Reply{}, err
	}
	for i := 0; i < len(namesAndValues); i += 2 {
		request.Header.Set(namesAndValues[i], namesAndValues[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := f.client.Do(request)
	if err != nil {
		return harness.Reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return harness.Reply{Status: response.StatusCode, Header: response.Header, Body: string(body)}, err
}

// outcomes makes n requests, and counts them by backend or, if they failed, by status and the sidecar's reason.
func (f *foreign) outcomes(n int, path string, namesAndValues ...string) map[string]int {
	f.t.Helper()
	return harness.Count(f.t, n, func(ctx context.Context) (string, error) {
		reply, err := f.request(ctx, path, namesAndValues...)
		if reply.Status != http.StatusOK {
			return fmt.Sprint(reply.Status, " ", reply.Header.Get("Outrigger-Error")), err
		}
		return reply.Header.Get(testapp.NameHeader), err
	})
}

func (f *foreign) wantOnly(want, path string, namesAndValues ...string) {
	f.t.Helper()
	if got := f.outcomes(20, path, namesAndValues...); got[want] != 20 {
		f.t.Errorf("%s %q: got %v, want only %q", path, namesAndValues, got, want)
	}
}

// wantShare allows six standard deviations of 600 fair draws, so that chance fails it once in 500 million runs.
func (f *foreign) wantShare(of string, share float64, path string) map[string]int {
	f.t.Helper()
	const draws = 600
	got := f.outcomes(draws, path)
	if deviation := float64(got[of]) - draws*share; deviation*deviation > 36*draws*share*(1-share) {
		f.t.Errorf("%s: got %v, want %.0f%% for %q", path, got, 100*share, of)
	}
	return got
}

// awaitControlPlane waits until a sidecar's view of its xDS server is as described.
func awaitControlPlane(t *testing.T, pod *harness.Pod, description string, holds func(api.ControlPlane) bool) {
	t.Helper()
	harness.Eventually(t, func() error {
		if state := pod.Status().ControlPlane; !holds(state) {
			return fmt.Errorf("%s is not %s: %+v", pod.Name, description, state)
		}
		return nil
	})
}

func callerOf(client *http.Client, url string) harness.Caller {
	return func(ctx context.Context) (string, error) { return testapp.Get(ctx, client, url) }
}

func asJSON(t *testing.T, pod corev1.Pod) []byte {
	t.Helper()
	text, err := json.Marshal(pod)
	harness.Must(t, err)
	return text
}
