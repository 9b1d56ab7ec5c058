package xds

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

func killController(t *testing.T, l *harness.Lab, watchers ...*harness.Pod) {
	t.Helper()
	l.Controller.Kill()
	for _, pod := range watchers {
		awaitControlPlane(t, pod, "disconnected", func(c api.ControlPlane) bool { return !c.Connected })
	}
}

func restartSidecar(pod *harness.Pod) {
	pod.Sidecar.Kill()
	pod.StartSidecar()
}

func wantServedBy(t *testing.T, reply harness.Reply, pod *harness.Pod) {
	t.Helper()
	if reply.Status != http.StatusOK || reply.Header.Get(testapp.NameHeader) != pod.Name {
		t.Errorf("want a reply from %s, got %+v", pod.Name, reply)
	}
}

func TestSidecarsThatRestartWithoutTheControllerGoOnWithWhatTheyHad(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "paused": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := harness.New(t)
			pods := l.PodsOf(harness.PodSpec{Name: "caller", Account: "caller"}, harness.PodSpec{Name: "stranger"},
				harness.PodSpec{Name: "web"}, harness.PodSpec{Name: "outside", Outside: true})
			caller, stranger, web, outside := pods[0], pods[1], pods[2], pods[3]
			web.ServeWeb(8080)
			outside.ServeWeb(8080)
			service := l.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("http", 80, 8080)}, web)
			stranger.AwaitBackends(service.Addr(), web)
			wantServedBy(t, caller.Get(service.URL("/")), web)

			// A change to a pod's own policy is stored, with all else, before it takes effect. So the restarts can follow at once.
			caller.Annotate("mtls", "strict")
			caller.AwaitReceiving("mtls", "strict")
			web.Annotate("allow-from", "default/caller")
			web.AwaitReceiving("allow-from", "default/caller")
			harness.Must(t, l.Controller.Signal(signal))
			restartSidecar(web)
			restartSidecar(caller)
			web.AwaitReady()
			caller.AwaitReady()

			// The backend admits only this caller's identity, so these calls use both stored certificates.
			wantServedBy(t, caller.Get(service.URL("/")), web)
			wantServedBy(t, caller.Get(outside.URL(8080, "/")), outside)
			harness.Eventually(t, func() error {
				reply := stranger.Get(service.URL("/"))
				if reply.Status == http.StatusOK {
					t.Fatal("a caller outside allow-from was let in")
				}
				if reply.Header.Get("Outrigger-Error") != "not-allowed" {
					return fmt.Errorf("a caller outside allow-from got %+v", reply)
				}
				return nil
			})
			if !strings.Contains(fmt.Sprint(caller.Status().Findings), "stored before the sidecar restarted") {
				t.Error("the status does not say that the configuration is the stored one")
			}

			l.Controller.Kill()
			l.StartController()
			service.SetBackends()
			caller.AwaitBackends(service.Addr())
		})
	}
}

func TestADamagedStateIsIgnoredAndLetsNobodyIn(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "web"}, harness.PodSpec{Name: "visitor", Unmeshed: true})
	web, visitor := pods[0], pods[1]
	web.ServeWeb(8080)
	l.Controller.Kill()
	web.Sidecar.Kill()
	for _, name := range []string{"configuration", "certificate"} {
		harness.Must(t, os.Truncate(filepath.Join(web.StateDir(), name), 200))
	}
	web.StartSidecar()
	harness.Eventually(t, func() error {
		log := web.Sidecar.Log()
		if !strings.Contains(log, "ignoring the stored configuration") || !strings.Contains(log, "ignoring the stored certificate") {
			return fmt.Errorf("the log is:\n%s", log)
		}
		return nil
	})
	if answer, _ := visitor.Exchange(web.Addr(8080), "GET / HTTP/1.0\r\n\r\n"); web.App.Requests() != 0 || web.Ready(harness.Context(t)) == nil {
		t.Errorf("a sidecar with no policy is ready, or let a caller in: %q", answer)
	}
	l.StartController()
	web.AwaitReady()
}
