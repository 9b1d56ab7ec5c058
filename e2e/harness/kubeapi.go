package harness

import (
	"bufio"
	"cmp"
	"context"
	"net"
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/testkit/kubetest"
)

// KubeAPI returns a stand-in for the Kubernetes API, which lists these pods and forwards to their admin ports.
func KubeAPI(t testing.TB, pods ...*Pod) *kubetest.Server {
	server := kubetest.New(t)
	for _, pod := range pods {
		object := kubetest.Pod(pod.Namespace, cmp.Or(pod.Workload, pod.Name), pod.Name, pod.IP().String())
		if pod.Unmeshed {
			object.Annotations = nil
		}
		server.AddPod(object, func(ctx context.Context) (net.Conn, error) { return pod.DialContext(ctx, "tcp", "127.0.0.1:15000") })
	}
	return server
}

// StartDashboard runs the program's dashboard command until the test ends or stop is called, and returns its URL.
func StartDashboard(t testing.TB, program string, args ...string) (url string, stop func()) {
	t.Helper()
	cmd := exec.Command(program, append([]string{"dashboard", "--port=0", "--open=false", "--timeout=30s"}, args...)...)
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	Must(t, err)
	Must(t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(stop)
	line, err := bufio.NewReader(out).ReadString('\n')
	Must(t, err)
	return regexp.MustCompile(`http://\S+/`).FindString(line), stop
}

// KeepCalling has the pod request url now and then until the test ends, whatever the answers.
func (p *Pod) KeepCalling(url string) {
	const pause = 50 * time.Millisecond
	call, ctx, done := p.HTTP1Caller(url), p.t.Context(), make(chan struct{})
	p.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for ; ctx.Err() == nil; time.Sleep(pause) {
			_, _ = call(ctx)
		}
	}()
}
