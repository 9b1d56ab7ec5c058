package admin_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
)

func awaitBlockers(t *testing.T, pod *harness.Pod, names ...string) {
	t.Helper()
	harness.Eventually(t, func() error {
		err := pod.Ready(harness.Context(t))
		for _, name := range []string{"redirects", "configuration", "certificate"} {
			if named := err != nil && strings.Contains(err.Error(), name+": "); named != slices.Contains(names, name) {
				return fmt.Errorf("want the blockers %s, and /ready says: %w", names, err)
			}
		}
		return nil
	})
}

func TestReadinessNamesWhatItWaitsFor(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pod := l.Pod(harness.PodSpec{Name: "web", Manual: true})
	l.Controller.Kill()
	pod.StartSidecar()
	awaitBlockers(t, pod, "redirects", "configuration", "certificate")
	pod.RunInit()
	awaitBlockers(t, pod, "configuration", "certificate")
	l.StartController()
	pod.AwaitReady()
}

func TestSIGTERMLetsOpenRequestsFinish(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "backend"})
	arrived, release := make(chan struct{}), make(chan struct{})
	pods[1].ServeHandler(8080, func(w http.ResponseWriter, _ *http.Request) {
		close(arrived)
		<-release
		w.Write(make([]byte, 8<<20))
	})
	conn := pods[0].Dial(pods[1].Addr(8080))
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	<-arrived
	for _, pod := range pods {
		harness.Must(t, pod.Sidecar.Signal(syscall.SIGTERM))
		harness.Eventually(t, func() error { return containsAll(fmt.Sprint(pod.Ready(t.Context())), "shutdown: ") })
	}
	close(release)
	if n, err := io.Copy(io.Discard, conn); n < 8<<20 || err != nil {
		t.Errorf("%d bytes arrived: %v", n, err)
	}
	for _, pod := range pods {
		harness.Must(t, pod.Sidecar.Wait(harness.Context(t)))
	}
}

func TestAfterTheDrainHookSIGTERMWaitsForNothingThatIsStuck(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "job", SidecarArgs: []string{"--shutdown-timeout=1h"}}, harness.PodSpec{Name: "server", Outside: true})
	job, server := pods[0], pods[1]
	arrived := make(chan struct{}, 2)
	server.ServeTCP(9000, func(*net.TCPConn) { arrived <- struct{}{}; <-t.Context().Done() })
	job.ServeHandler(8080, func(http.ResponseWriter, *http.Request) { arrived <- struct{}{}; <-t.Context().Done() })

	if !lab.Rootless() {
		asApplication := job.SidecarCommand("drain")
		asApplication.UID = 1000
		if said, err := job.Run(harness.Context(t), asApplication); err == nil || !strings.Contains(said, "may not start a drain") || job.Status().Draining {
			t.Errorf("another user's drain: %v: %s", err, said)
		}
	}
	fmt.Fprint(server.Dial(job.Addr(8080)), "GET / HTTP/1.0\r\n\r\n")
	<-arrived
	_, err := job.Run(harness.Context(t), job.SidecarCommand("drain"))
	harness.Must(t, err)
	if status := job.Status(); !status.Draining || !status.Ready {
		t.Errorf("after the hook: %+v", status)
	}
	harness.Must(t, job.Dial(server.Addr(9000)).CloseWrite())
	<-arrived

	signalled := time.Now()
	harness.Must(t, job.Sidecar.Signal(syscall.SIGTERM))
	harness.Must(t, job.Sidecar.Wait(harness.Context(t)))
	t.Logf("it exited %v after SIGTERM", time.Since(signalled).Round(time.Millisecond))
	harness.Must(t, containsAll(job.Sidecar.Log(), `"closing what is still open","requests":1,"connections":1`))
}

// restartInShell starts the pod's sidecar again, by a script that ends in exec "$@".
func restartInShell(t *testing.T, l *harness.Lab, pod *harness.Pod, script string) {
	pod.Sidecar.Kill()
	command := pod.SidecarCommand("--xds", pod.XDSAddr(), "--ca-file", l.RootsFile(), "--token-file", pod.TokenFile(), "--pod", pod.Namespace+"/"+pod.Name)
	command.Args = append([]string{"sh", "-c", script, "sh"}, command.Args...)
	var err error
	pod.Sidecar, err = pod.Start(command)
	harness.Must(t, err)
	pod.AwaitReady()
}

func TestALogPipeThatIsFullOrClosedStopsNoTraffic(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 1)
	path := filepath.Join(s.lab.Dir, "log.pipe")
	harness.Must(t, syscall.Mkfifo(path, 0))
	harness.Must(t, os.Chmod(path, 0o666))
	unread, err := os.OpenFile(path, os.O_RDWR, 0)
	harness.Must(t, err)
	restartInShell(t, s.lab, s.web, `exec "$@" >log.pipe 2>&1`)
	enableAccessLog(s.web)

	call := s.web.HTTP1Caller(s.cart.URL("/" + strings.Repeat("<", 1000)))
	// The bound is on calls and not on time, since a busy machine takes long to fill the queue.
	for calls := 0; s.web.Metrics().Sum("outrigger_log_lines_dropped_total", `log="access"`) == 0; calls += 100 {
		if calls >= 10_000 {
			t.Fatalf("no line was dropped after %d calls", calls)
		}
		harness.Count(t, 100, call)
	}
	unread.Close()
	harness.Count(t, 20, call)
	harness.Must(t, s.web.Sidecar.Signal(syscall.SIGTERM))
	harness.Must(t, s.web.Sidecar.Wait(harness.Context(t)))
}

func TestLimitsComeFromTheEnvironment(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pod := l.Pod(harness.PodSpec{Name: "web"})
	restartInShell(t, l, pod, `ulimit -Sn 256 && ulimit -Hn 4000 && GOMEMLIMIT=100000000 exec "$@"`)
	metrics := pod.Metrics()
	if descriptors, budget := metrics.Sum("process_max_fds"), metrics.Sum("outrigger_buffer_budget_bytes"); descriptors < 3999 || budget != 70e6 {
		t.Errorf("%v descriptors, and a budget of %v bytes", descriptors, budget)
	}
}

func TestTheLogLevelFollowsItsAnnotationAndTheAdminPort(t *testing.T) {
	t.Parallel()
	pod := harness.New(t).Pod(harness.PodSpec{Name: "web", SidecarArgs: []string{"--log-level=warn"}})
	awaitLevel := func(want string) {
		t.Helper()
		harness.Eventually(t, func() error { return containsAll(harness.AdminJSON[api.Logging](pod, "/logging").Level, want) })
	}
	awaitLevel("warn")
	pod.Annotate("log-level", "debug")
	awaitLevel("debug")
	reply, err := pod.HTTP1().Post("http://127.0.0.1:15000/logging?level=error", "", nil)
	harness.Must(t, err)
	reply.Body.Close()
	enableAccessLog(pod)
	awaitLevel("error")
	pod.Annotate("log-level", "")
	awaitLevel("warn")
}

func TestWithAnotherControlPlaneAnnotationsFollowAFile(t *testing.T) {
	t.Parallel()
	l := harness.NewWith(t, harness.Options{NoController: true})
	pods := l.PodsOf(harness.PodSpec{Name: "web", Manual: true}, harness.PodSpec{Name: "cart", Outside: true})
	web, cart := pods[0], pods[1]
	listener, err := l.Node.Listen(net.JoinHostPort(lab.NodeIP(web.IP()).String(), "0"))
	harness.Must(t, err)
	server := xdstest.Serve(t, listener)
	const address = "10.96.0.80:80"
	server.Set(xdstest.Service("cart", address, cart.Addr(8080))...)
	bootstrap, annotations := filepath.Join(l.Dir, "bootstrap.json"), filepath.Join(l.Dir, "annotations")
	harness.Must(t, lab.WriteFile(bootstrap, []byte(xdstest.Bootstrap(server.Address, ""))))
	harness.Must(t, lab.WriteFile(annotations, []byte(`outrigger.dev/timeout="3s"`)))
	web.RunInit()
	web.StartBareSidecar("--xds-bootstrap", bootstrap, "--annotations-file", annotations)
	web.AwaitReady()
	web.AwaitSetting(address, "timeout", "3s")
	harness.Must(t, lab.WriteFile(annotations, []byte(`outrigger.dev/timeout="7s"`)))
	web.AwaitSetting(address, "timeout", "7s")
	operate(t, web).awaitOutput("status", "runs without mutual TLS", "No problems found.", "timeout changed from 3s to 7s (pod)")
}

func TestAnIdleSidecarIsSmall(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{NoRace: true}, 1)
	harness.Count(t, 200, s.web.HTTP1Caller(s.cart.URL("/")))
	s.web.Metrics()
	usage, err := s.web.Sidecar.Usage()
	harness.Must(t, err)
	t.Logf("resident: %.1f MB, of which private: %.1f MB", float64(usage.Resident)/1e6, float64(usage.Private)/1e6)
	// The rest is the program's own pages, which all of a node's sidecars share.
	if usage.Private > 20e6 {
		t.Error("that is too much")
	}
}
