package xds

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
)

// loaded is a Service under load. Its backends are strict, so a call that fell back to kube-proxy would fail.
type loaded struct {
	t        *testing.T
	lab      *harness.Lab
	caller   *harness.Pod
	backends []*harness.Pod
	web      *harness.Service
	load     *harness.Load
}

func underLoad(t *testing.T) *loaded {
	t.Helper()
	s := &loaded{t: t, lab: harness.New(t)}
	s.backends = s.lab.Pods(2, harness.PodSpec{Name: "web", Annotations: harness.Annotations{"mtls": "strict"}})
	for _, backend := range s.backends {
		backend.ServeWeb(8080)
	}
	s.web = s.lab.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("http", 80, 8080)}, s.backends...)
	s.caller = s.lab.Pod(harness.PodSpec{Name: "caller"})

	// The delay keeps a long outage from taking a whole core.
	const path = "/?delay=10ms"
	fresh := s.caller.HTTP1()
	fresh.Transport.(*http.Transport).DisableKeepAlives = true
	s.load = harness.StartLoad(t, 1, s.caller.HTTP1Caller(s.web.URL(path)), s.caller.HTTP2Caller(s.web.URL(path)),
		callerOf(fresh, s.web.URL(path)), callerOf(fresh, s.backends[0].URL(8080, path)))
	s.load.Await(100)
	return s
}

// await waits until the caller's view of the controller is as described, and then for more calls.
func (s *loaded) await(description string, holds func(api.ControlPlane) bool) {
	s.t.Helper()
	awaitControlPlane(s.t, s.caller, description, holds)
	s.load.Await(200)
}

// finish shows that changes reach the caller again, and that no call failed.
func (s *loaded) finish() {
	s.t.Helper()
	s.web.SetBackends(s.backends[0])
	s.caller.AwaitBackends(s.web.Addr(), s.backends[0])
	s.await("well again", func(c api.ControlPlane) bool { return c.Connected && c.Held == 0 && len(c.Problems) == 0 })
	s.load.StopClean()
	s.t.Logf("%d calls", s.load.Calls())
}

func TestAStalledControllerIsNoticedAndCostsNoRequest(t *testing.T) {
	t.Parallel()
	s := underLoad(t)
	streams := s.caller.Status().ControlPlane.Streams
	harness.Must(t, s.lab.Controller.Signal(syscall.SIGSTOP))
	s.await("giving up", func(c api.ControlPlane) bool { return c.Stalls != 0 && !c.Connected })
	metrics := s.caller.Metrics()
	if age := metrics.Sum("outrigger_config_age_seconds"); age < 20 || metrics.Sum("outrigger_config_connected") != 0 {
		t.Errorf("the configuration's age is given as %v s", age)
	}
	harness.Must(t, s.caller.Ready(harness.Context(t)))

	harness.Must(t, s.lab.Controller.Signal(syscall.SIGCONT))
	s.await("subscribed again", func(c api.ControlPlane) bool { return c.Streams > streams && c.Connected && c.AgeSeconds < 20 })
	s.finish()
}

func TestAQuietControllerIsNotTakenForAStalledOne(t *testing.T) {
	t.Parallel()
	caller := harness.New(t).Pod(harness.PodSpec{Name: "caller"})
	awaitControlPlane(t, caller, "left alone", func(c api.ControlPlane) bool { return c.AgeSeconds > 5 })
	awaitControlPlane(t, caller, "heard again", func(c api.ControlPlane) bool { return c.AgeSeconds < 5 })
	if state := caller.Status().ControlPlane; state.Stalls != 0 || state.Streams != 1 {
		t.Errorf("the stream did not last: %+v", state)
	}
}

func TestAControllerThatIsKilledAndRestartedEmptyCostsNoRequest(t *testing.T) {
	t.Parallel()
	s := underLoad(t)
	var caller corev1.Pod
	s.caller.Edit(func(pod *corev1.Pod) { caller = *pod.DeepCopy() })
	s.lab.Controller.Kill()
	s.await("disconnected", func(c api.ControlPlane) bool { return !c.Connected })

	folder := t.TempDir()
	s.lab.StartController("--manifests", folder)
	s.await("refused as unknown", func(c api.ControlPlane) bool { return strings.Contains(c.LastError, "default/caller") })

	// Now it lets the caller in, and tells it that the Service and its pods do not exist.
	harness.Must(t, os.WriteFile(filepath.Join(folder, "caller.json"), asJSON(t, caller), 0o600))
	s.await("keeping both destinations and their clusters", func(c api.ControlPlane) bool { return c.Connected && c.Held == 4 })

	s.lab.Controller.Kill()
	s.lab.StartController()
	s.finish()
}

// standIn takes the place of the lab's controller, with its address and identity, to say what that never would.
func (s *loaded) standIn() *xdstest.Server {
	s.t.Helper()
	s.lab.Controller.Kill()
	certificate := pkitest.Load(s.t, s.lab.CADir).Leaf("spiffe://cluster.local" + pki.ControllerPath)
	listener, err := s.lab.Node.Listen(s.caller.XDSAddr())
	harness.Must(s.t, err)
	return xdstest.Serve(s.t, listener, grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{certificate.TLS()}})))
}

func TestInvalidEmptyAndHugeUpdatesCostNoRequest(t *testing.T) {
	t.Parallel()
	s := underLoad(t)
	var endpoints []string
	for _, backend := range s.backends {
		backend.Edit(func(pod *corev1.Pod) {
			endpoints = append(endpoints, xdstest.Endpoint(backend.Addr(8080), xdstest.Meshed(string(pod.UID), "spiffe://cluster.local/ns/default/sa/default")))
		})
	}
	name := s.web.Addr()
	good := xdstest.Service(name, name)
	good[3] = xdstest.Localities(name, xdstest.Locality("", "", endpoints...))
	with := func(index int, resource proto.Message) []proto.Message {
		return slices.Replace(slices.Clone(good), index, index+1, resource)
	}
	problem := func(text string) func(api.ControlPlane) bool {
		return func(c api.ControlPlane) bool { return strings.Contains(strings.Join(c.Problems, "\n"), text) }
	}
	server := s.standIn()
	server.Set(good...)
	s.caller.AwaitCluster(name, func(cluster api.Cluster) error {
		if cluster.Name != name {
			return fmt.Errorf("the cluster is %s", cluster.Name)
		}
		return nil
	})

	for index, invalid := range []proto.Message{
		xdstest.Listener(name, name, name, `{"name": "unknown"}`),
		xdstest.Routes(name, xdstest.To("")),
		xdstest.Cluster(name, `"lb_policy": "CLUSTER_PROVIDED"`),
		xdstest.Assignment(name, "0.0.0.0:80"),
	} {
		server.Set(with(index, invalid)...)
		s.await("rejecting", problem(fmt.Sprintf("%s %q was rejected", []string{"listener", "route configuration", "cluster", "assignment"}[index], name)))
	}
	server.Set(with(3, xdstest.Assignment(name))...)
	s.await("keeping the backends", problem(fmt.Sprintf("cluster %q vanished", name)))
	server.Set(good...)
	s.await("back to normal", func(c api.ControlPlane) bool { return !problem(name)(c) })
	server.Set()
	s.await("keeping the destination", problem(fmt.Sprintf("destination %q vanished", name)))

	huge := proto.CloneOf(good[0].(*listenerv3.Listener))
	huge.StatPrefix = strings.Repeat("x", 20<<20)
	server.Set(with(0, huge)...)
	s.await("using the huge listener", func(c api.ControlPlane) bool { return !problem(name)(c) })

	server.Stop()
	s.lab.StartController()
	s.finish()
}

func TestASidecarWithNoStateStartedWhileTheControllerIsDownSaysWhyItIsNotReady(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pod := l.Pod(harness.PodSpec{Name: "caller"})
	l.Controller.Kill()
	pod.Sidecar.Kill()
	harness.Must(t, os.RemoveAll(pod.StateDir()))
	pod.StartSidecar()
	harness.Eventually(t, func() error {
		err := pod.Ready(harness.Context(t))
		if err == nil {
			t.Fatal("it is ready")
		}
		if !strings.Contains(err.Error(), "no configuration from the controller at "+pod.XDSAddr()) || !strings.Contains(err.Error(), "connection refused") {
			return err
		}
		t.Log(err)
		return nil
	})
	l.StartController()
	pod.AwaitReady()
}

func TestAStoppedSidecarDelaysNoOther(t *testing.T) {
	t.Parallel()
	const bulk = "10.96.200.9:80"
	l := harness.New(t)
	pods := l.Pods(2, harness.PodSpec{Name: "caller"})
	stuck, other := pods[0], pods[1]
	publish := func(size int) {
		var endpoints []string
		for i := range size {
			endpoints = append(endpoints, fmt.Sprintf(`{"addresses": ["10.250.%d.%d"]}`, i/250, 1+i%250))
		}
		l.WriteManifest("bulk.json", fmt.Sprintf(`{"apiVersion": "v1", "kind": "List", "items": [
			{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "bulk"}, "spec": {"clusterIP": "10.96.200.9", "ports": [{"port": 80}]}},
			{"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"name": "bulk", "labels": {"kubernetes.io/service-name": "bulk"}},
			 "addressType": "IPv4", "ports": [{"port": 80}], "endpoints": [%s]}]}`, strings.Join(endpoints, ",")))
	}
	awaitSize := func(pod *harness.Pod, size int) {
		pod.AwaitCluster(bulk, func(cluster api.Cluster) error {
			if len(cluster.Backends) != size {
				return fmt.Errorf("%s has %d backends, not %d", pod.Name, len(cluster.Backends), size)
			}
			return nil
		})
	}
	publish(1)
	awaitSize(stuck, 1)
	harness.Must(t, stuck.Sidecar.Signal(syscall.SIGSTOP))
	// Together these are several times the stream's flow-control window and the server's send buffer.
	for size := 3000; size < 3006; size++ {
		publish(size)
		awaitSize(other, size)
	}
	harness.Must(t, stuck.Sidecar.Signal(syscall.SIGCONT))
	awaitSize(stuck, 3005)
}
