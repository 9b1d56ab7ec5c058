package xds

import (
	"bufio"
	"net/http"
	"net/netip"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// rollout is a Service whose caller knows only the old pods when the controller goes down. The new pods are
// already running, since a meshed pod cannot start without the controller.
type rollout struct {
	lab      *harness.Lab
	caller   *harness.Pod
	old, new []*harness.Pod
	web      *harness.Service
	stream   string
}

func newRollout(t *testing.T, old, new harness.PodSpec) *rollout {
	t.Helper()
	old.Name, new.Name = "old", "new"
	r := &rollout{lab: withRanges(t)}
	r.caller = r.lab.Pod(harness.PodSpec{Name: "caller", Annotations: strict})
	r.old, r.new = r.lab.Pods(2, old), r.lab.Pods(2, new)
	for _, pod := range append(r.old[:2:2], r.new...) {
		pod.ServeWeb(8080)
		pod.ServeTCP(9000, nil)
	}
	r.web = r.lab.Service(harness.ServiceSpec{Name: "web", Ports: []harness.Port{{Name: "http", Port: 80, Target: 8080}, {Name: "tcp", Port: 9000}}}, r.old...)
	r.stream = netip.AddrPortFrom(r.web.IPs[0], 9000).String()
	r.caller.AwaitBackends(r.stream, r.old...)
	r.caller.AwaitBackends(r.web.Addr(), r.old...)
	harness.Count(t, 10, r.caller.HTTP1Caller(r.web.URL("/")))

	killController(t, r.lab, r.caller)
	r.web.SetBackends(r.new...)
	for _, pod := range r.old {
		pod.App.Close()
		if pod.Sidecar != nil {
			pod.Sidecar.Kill()
		}
	}
	// One old address refuses connections, and the other no longer answers.
	harness.Must(t, r.old[0].Unplug())
	return r
}

func TestCallsFollowARolloutWhileTheControllerIsDown(t *testing.T) {
	t.Parallel()
	for name, backend := range map[string]harness.PodSpec{"unmeshed": {Unmeshed: true}, "meshed": {Account: "web", Annotations: strict}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRollout(t, backend, backend)
			for _, call := range []harness.Caller{r.caller.HTTP1Caller(r.web.URL("/")), r.caller.HTTP2Caller(r.web.URL("/"))} {
				if got := harness.Count(t, 20, call); got["new-0"]+got["new-1"] != 20 {
					t.Errorf("the calls went to %v", got)
				}
			}
			if greeting, err := bufio.NewReader(r.caller.Dial(r.stream)).ReadString('\n'); greeting != "new-0\n" && greeting != "new-1\n" {
				t.Errorf("TCP gave %q, %v", greeting, err)
			}

			load := harness.StartLoad(t, 1, r.caller.HTTP1Caller(r.web.URL("/?delay=5ms")))
			r.lab.StartController()
			r.caller.AwaitBackends(r.web.Addr(), r.new...)
			load.Await(20)
			load.StopClean()
		})
	}
}

func TestAServicesAddressMustLeadToTheIdentityThatItsBackendsHad(t *testing.T) {
	t.Parallel()
	for name, replacement := range map[string]harness.PodSpec{"unmeshed": {Unmeshed: true}, "another account": {Account: "other"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRollout(t, harness.PodSpec{Account: "web"}, replacement)
			reply := r.caller.Get(r.web.URL("/"))
			if reply.Status != http.StatusBadGateway || reply.Header.Get("Outrigger-Error") != "handshake-failed" {
				t.Errorf("got %+v", reply)
			}
			if served := r.new[0].App.Requests() + r.new[1].App.Requests(); served != 0 {
				t.Errorf("pods without the identity served %d requests", served)
			}
		})
	}
}
