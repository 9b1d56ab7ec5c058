package harness

import (
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

// Pod is a pod that belongs to one test.
type Pod struct {
	*lab.Pod
	// App is what the Serve methods run. It has the pod's name.
	App *testapp.App
	t   testing.TB
}

// Pod creates a pod. Unless spec says otherwise it is meshed, and ready when this returns.
func (l *Lab) Pod(spec PodSpec) *Pod {
	l.t.Helper()
	return l.PodsOf(spec)[0]
}

// Pods creates a workload of n pods, named NAME-0, NAME-1 and so on.
func (l *Lab) Pods(n int, spec PodSpec) []*Pod {
	l.t.Helper()
	return l.PodsOf(lab.Replicas(n, spec)...)
}

// PodsOf creates several pods at once.
func (l *Lab) PodsOf(specs ...PodSpec) []*Pod {
	l.t.Helper()
	added, err := l.AddPods(Context(l.t), specs...)
	Must(l.t, err)
	var pods []*Pod
	for _, p := range added {
		pods = append(pods, wrap(l.t, p))
	}
	return pods
}

func wrap(t testing.TB, p *lab.Pod) *Pod {
	pod := &Pod{p, testapp.New(p.Name), t}
	t.Cleanup(pod.App.Close)
	return pod
}

func unwrap(pods []*Pod) []*lab.Pod {
	var inner []*lab.Pod
	for _, p := range pods {
		inner = append(inner, p.Pod)
	}
	return inner
}

// For returns the same pod for a subtest, with an App that lasts as long as that does.
func (p *Pod) For(t testing.TB) *Pod { return wrap(t, p.Pod) }

// URL is that of a path on one of the pod's ports.
func (p *Pod) URL(port uint16, path string) string { return "http://" + p.Addr(port) + path }

// Listen opens a listener in the pod, such as ":8080", until the test ends.
func (p *Pod) Listen(address string) net.Listener {
	p.t.Helper()
	listener, err := p.Netns.Listen(address)
	Must(p.t, err)
	p.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (p *Pod) listenOn(port uint16) net.Listener {
	p.t.Helper()
	return p.Listen(fmt.Sprintf(":%d", port))
}

// ServeWeb serves testapp's HTTP/1 and HTTP/2.
func (p *Pod) ServeWeb(port uint16) { p.ServeHandler(port, p.App.ServeHTTP) }

// ServeHandler serves HTTP/1 and HTTP/2 with the test's own handler.
func (p *Pod) ServeHandler(port uint16, handler http.HandlerFunc) {
	p.t.Helper()
	p.App.StartHTTP(p.listenOn(port), handler)
}

// ServeGRPC serves testapp's gRPC.
func (p *Pod) ServeGRPC(port uint16, options ...grpc.ServerOption) {
	p.t.Helper()
	p.App.StartGRPC(p.listenOn(port), options...)
}

// ServeTCP serves each connection with handle. If that is nil, it sends the
// pod's name and a newline, then echoes.
func (p *Pod) ServeTCP(port uint16, handle func(*net.TCPConn)) {
	p.t.Helper()
	p.App.StartTCP(p.listenOn(port), handle)
}

// Dial connects from inside the pod. The connection's deadline is Patience away.
func (p *Pod) Dial(address string) *net.TCPConn {
	p.t.Helper()
	conn, err := p.DialContext(Context(p.t), "tcp", address)
	Must(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close() })
	Must(p.t, conn.SetDeadline(time.Now().Add(Patience)))
	return conn.(*net.TCPConn)
}

// Exec runs a program in the pod, which must succeed, and returns its output.
func (p *Pod) Exec(args ...string) string {
	p.t.Helper()
	output, err := p.Run(Context(p.t), lab.Command{Args: args})
	Must(p.t, err)
	return output
}

// Spawn starts a program in the pod, in the background.
func (p *Pod) Spawn(args ...string) *lab.Process {
	p.t.Helper()
	process, err := p.Start(lab.Command{Args: args})
	Must(p.t, err)
	return process
}

// RunInit runs init in the pod, with more arguments than its annotations give.
func (p *Pod) RunInit(args ...string) string {
	p.t.Helper()
	return p.Exec(p.InitCommand(args...).Args...)
}

// StartSidecar starts a sidecar and does not wait for it. Stop one with
// p.Sidecar.Kill or p.Sidecar.Signal.
func (p *Pod) StartSidecar(args ...string) {
	p.t.Helper()
	Must(p.t, p.Pod.StartSidecar(Context(p.t), args...))
}

// StartBareSidecar starts a sidecar with only these arguments, for another control plane.
func (p *Pod) StartBareSidecar(args ...string) {
	p.t.Helper()
	var err error
	p.Sidecar, err = p.Start(p.SidecarCommand(args...))
	Must(p.t, err)
}

// AwaitReady waits until the sidecar is ready.
func (p *Pod) AwaitReady() {
	p.t.Helper()
	Must(p.t, p.Pod.AwaitReady(Context(p.t)))
}

// Edit changes the pod's object.
func (p *Pod) Edit(edit func(*corev1.Pod)) {
	p.t.Helper()
	Must(p.t, p.Pod.Edit(Context(p.t), edit))
}

// Annotate sets an annotation, or removes it if value is empty. See AwaitSetting and AwaitReceiving.
func (p *Pod) Annotate(key, value string) {
	p.t.Helper()
	p.Edit(func(pod *corev1.Pod) { lab.Annotate(&pod.ObjectMeta, key, value) })
}

// SetReady sets the pod's Ready condition, and so its endpoints'.
func (p *Pod) SetReady(ready bool) {
	p.t.Helper()
	status := corev1.ConditionFalse
	if ready {
		status = corev1.ConditionTrue
	}
	p.Edit(func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: status}}
	})
}

// MarkTerminating gives the pod a deletion time, as `kubectl delete` does. It signals nothing.
func (p *Pod) MarkTerminating() {
	p.t.Helper()
	p.Edit(func(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: time.Now().Add(30 * time.Second)} })
}

// Publish adds the pod and its endpoints to the manifests, or takes them out. It runs on either way.
func (p *Pod) Publish(listed bool) {
	p.t.Helper()
	Must(p.t, p.Pod.Publish(Context(p.t), listed))
}

// Destroy unplugs the pod and kills its programs, and leaves the manifests as
// they are. Another pod may then be given its IPs.
func (p *Pod) Destroy() {
	p.t.Helper()
	Must(p.t, p.Unplug())
	p.App.Close()
	if p.Sidecar != nil {
		p.Sidecar.Kill()
	}
}
