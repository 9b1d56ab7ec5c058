//go:build cluster

package cluster

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

// serving starts a strict pod behind the Service "web".
func serving(t *testing.T) *namespace {
	t.Helper()
	ns := meshedNamespace(t)
	ns.create(service("web"), strict(ns.server("web")))
	ns.ready("web")
	return ns
}

func status(t *testing.T, pod *corev1.Pod, container string) corev1.ContainerStatus {
	t.Helper()
	all := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	i := slices.IndexFunc(all, func(s corev1.ContainerStatus) bool { return s.Name == container })
	if i < 0 {
		t.Fatalf("%s has no status for %s", pod.Name, container)
	}
	return all[i]
}

// lastMark numbers the pods that keepFromController has marked.
var lastMark atomic.Int32

// keepFromController has the node drop what a pod, yet to be created, sends to the controller, until open is called.
// The node knows the packets by a TTL of their own, since the pod's address is known too late.
func keepFromController(t *testing.T, pod *corev1.Pod) (open func()) {
	t.Helper()
	ttl := fmt.Sprint(100 + lastMark.Add(1))
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: "net.ipv4.ip_default_ttl", Value: ttl}}}
	rule := strings.Fields("PREROUTING --table raw --wait --protocol tcp --dport 15012 --match ttl --ttl-eq " + ttl + " --jump DROP")
	run(t, "iptables", append([]string{"--insert"}, rule...)...)
	open = sync.OnceFunc(func() { run(t, "iptables", append([]string{"--delete"}, rule...)...) })
	t.Cleanup(open)
	return open
}

func TestFirstCallSucceedsAtOnce(t *testing.T) {
	t.Parallel()
	ns := serving(t)
	once := func(name string) *corev1.Pod {
		pod := ns.pod(name, "call", "web:80")
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		return pod
	}
	ns.create(once("prompt"))

	const lateness = 5 * time.Second
	late := once("late")
	open := keepFromController(t, late)
	ns.create(late)
	ns.awaitPod("late", "to start its sidecar", func(pod *corev1.Pod) bool {
		return len(pod.Status.InitContainerStatuses) > 0 && status(t, pod, proxyContainer).State.Running != nil
	})
	time.Sleep(lateness)
	if app := status(t, get[corev1.Pod](t, ns.path("pods/late")), "app"); app.State.Waiting == nil {
		t.Errorf("the application started while its sidecar had no configuration: %+v", app.State)
	}
	open()

	for _, name := range []string{"prompt", "late"} {
		if pod := ns.finished(name); pod.Status.Phase != corev1.PodSucceeded {
			t.Errorf("%s: %s", name, ns.kubectl("logs", name))
		}
	}
}

func TestApplicationCallsOutThroughoutItsShutdown(t *testing.T) {
	t.Parallel()
	const linger, grace = 20 * time.Second, 90 * time.Second
	ns := meshedNamespace(t)
	slow := ns.server("slow", "-linger="+linger.String(), "-linger-address=web:80")
	slow.Spec.TerminationGracePeriodSeconds = new(int64(grace.Seconds()))
	// It keeps the pod's last status readable.
	slow.Finalizers = []string{"example.com/test"}
	ns.create(service("web"), strict(ns.server("web")), slow)
	defer ns.kubectl("patch", "pod/slow", "--type=merge", `--patch={"metadata":{"finalizers":null}}`)
	ns.ready("web")
	ns.ready("slow")

	// The log is removed with the pod's containers, but a file that is open can still be read.
	logFiles, _ := filepath.Glob("/var/log/pods/" + ns.name + "_slow_*/" + proxyContainer + "/0.log")
	if len(logFiles) != 1 {
		t.Fatalf("the sidecar's log: %v", logFiles)
	}
	logFile, err := os.Open(logFiles[0])
	must(t, err)
	defer logFile.Close()

	deleted := time.Now().Truncate(time.Second)
	ns.kubectl("delete", "pod/slow", "--wait=false")
	slow = ns.awaitPod("slow", "to end", func(pod *corev1.Pod) bool {
		return status(t, pod, "app").State.Terminated != nil && status(t, pod, proxyContainer).State.Terminated != nil
	})
	app, proxy := status(t, slow, "app").State.Terminated, status(t, slow, proxyContainer).State.Terminated
	if lasted := app.FinishedAt.Sub(deleted); app.ExitCode != 0 || lasted < linger {
		t.Errorf("the application, which exits 1 when a call fails, exited %d after %v", app.ExitCode, lasted)
	}
	after := proxy.FinishedAt.Sub(app.FinishedAt.Time)
	t.Logf("the sidecar exited %v after the application, by clocks of whole seconds", after)
	// A sidecar, or a hook of its, that held the pod up would be killed when the grace period ran out.
	if proxy.ExitCode != 0 || after < 0 || proxy.FinishedAt.Sub(deleted) >= grace {
		t.Errorf("the sidecar exited %d, %v after the application", proxy.ExitCode, after)
	}
	// The rest of that time is the kubelet's, and follows the machine's load.
	logs, err := io.ReadAll(logFile)
	must(t, err)
	if took := loggedAt(t, string(logs), "stopped").Sub(loggedAt(t, string(logs), "shutting down")); took > 2*time.Second {
		t.Errorf("the sidecar took %v to obey SIGTERM", took)
	}
}

func loggedAt(t *testing.T, logs, message string) time.Time {
	t.Helper()
	for line := range strings.Lines(logs) {
		if stamp, entry, _ := strings.Cut(line, " "); strings.Contains(entry, `"`+message+`"`) {
			at, err := time.Parse(time.RFC3339Nano, stamp)
			must(t, err)
			return at
		}
	}
	t.Fatalf("no %q in:\n%s", message, logs)
	return time.Time{}
}

func TestJobsEndAsTheirProgramsDo(t *testing.T) {
	t.Parallel()
	ns := serving(t)
	peer := neverCloses(t)
	jobs := []struct {
		name  string
		flags []string
		want  batchv1.JobConditionType
	}{
		{"succeeds", nil, batchv1.JobComplete},
		{"fails", []string{"-fail"}, batchv1.JobFailed},
		{"succeeds-half-closed", []string{"-half-close=" + peer}, batchv1.JobComplete},
		{"fails-half-closed", []string{"-fail", "-half-close=" + peer}, batchv1.JobFailed},
	}
	for _, j := range jobs {
		ns.create(job(ns.pod(j.name, slices.Concat([]string{"call"}, j.flags, []string{"web:80"})...)))
	}
	for _, j := range jobs {
		var got batchv1.JobConditionType
		eventually(t, j.name+" to end", func() error {
			state := get[batchv1.Job](t, "/apis/batch/v1/namespaces/"+ns.name+"/jobs/"+j.name).Status
			for _, condition := range state.Conditions {
				got = condition.Type
				if got == batchv1.JobComplete || got == batchv1.JobFailed {
					return nil
				}
			}
			return fmt.Errorf("%+v", state)
		})
		pod := &ns.pods("app=" + j.name)[0]
		if logs := ns.kubectl("logs", pod.Name); got != j.want || !strings.Contains(logs, ns.identity()) {
			t.Errorf("%s: %s, want %s after a successful call: %s", j.name, got, j.want, logs)
		}
		// A sidecar that waited for the connection would be killed when the grace period ran out.
		if proxy := status(t, pod, proxyContainer).State; proxy.Terminated == nil || proxy.Terminated.ExitCode != 0 {
			t.Errorf("%s: the sidecar did not end by itself: %+v", j.name, proxy)
		}
	}
}

// neverCloses listens on the node. It answers a client's FIN with one byte, and keeps its own side open until the test ends.
func neverCloses(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", nodeIP+":0")
	must(t, err)
	var handlers sync.WaitGroup
	handlers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			defer conn.Close()
			handlers.Go(func() {
				io.Copy(io.Discard, conn)
				conn.Write([]byte{0})
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		handlers.Wait()
	})
	return listener.Addr().String()
}
