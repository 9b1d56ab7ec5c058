// Package routes tests what callers' sidecars do with HTTPRoutes, GRPCRoutes and fallbacks.
package routes

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

func TestMain(m *testing.M) { harness.Main(m) }

const webPort, grpcPort, tcpPort = 8080, 9090, 7000

var ports = []harness.Port{{Name: "http", Port: 80, Target: webPort}, {Name: "grpc", Port: grpcPort}, {Name: "tcp", Port: tcpPort}}

// shop is a lab with a caller, and the Services v1 and v2, each of one meshed pod of that name with an identity of its own.
type shop struct {
	*harness.Lab
	t              *testing.T
	caller, v1, v2 *harness.Pod
	client         *http.Client
	serial         *atomic.Int32
}

func newShop(t *testing.T) shop {
	s := shop{Lab: harness.New(t), t: t, serial: new(atomic.Int32)}
	strict := harness.Annotations{"mtls": "strict"}
	pods := s.PodsOf(harness.PodSpec{Name: "caller"},
		harness.PodSpec{Name: "v1", Account: "v1", Annotations: strict}, harness.PodSpec{Name: "v2", Account: "v2", Annotations: strict})
	s.caller, s.v1, s.v2, s.client = pods[0], pods[1], pods[2], pods[0].HTTP1()
	for _, pod := range pods[1:] {
		pod.ServeWeb(webPort)
		pod.ServeGRPC(grpcPort)
		pod.ServeTCP(tcpPort, nil)
		s.service(pod.Name, nil, pod)
	}
	return s
}

// run runs a case that shares the lab with those before it.
func (s shop) run(name string, run func(t *testing.T, s shop)) {
	s.t.Run(name, func(t *testing.T) {
		s.t = t
		run(t, s)
	})
}

func (s shop) service(name string, annotations harness.Annotations, backends ...*harness.Pod) *harness.Service {
	return s.Service(harness.ServiceSpec{Name: name, Ports: ports, Annotations: annotations}, backends...)
}

// routed makes a Service that selects no pods, with an HTTPRoute that has the given rules.
func (s shop) routed(rules ...string) *harness.Service {
	s.t.Helper()
	parent := s.service(fmt.Sprint("front-", s.serial.Add(1)), nil)
	s.writeRoute("HTTPRoute", parent, 80, rules...)
	s.awaitRules(parent.Addr())
	return parent
}

func (s shop) writeRoute(kind string, parent *harness.Service, port int, rules ...string) {
	s.WriteManifest(kind+parent.Name+".yaml", fmt.Sprintf(`
{apiVersion: gateway.networking.k8s.io/v1, kind: %s, metadata: {name: %s, namespace: default},
 spec: {parentRefs: [{group: "", kind: Service, name: %[2]s, port: %d}], rules: [%s]}}`, kind, parent.Name, port, strings.Join(rules, ",\n ")))
}

// awaitRules waits until the caller has rules for an address, and no longer has connections to it refused.
func (s shop) awaitRules(address string) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		d := s.caller.Explain(address).Destination
		if d.Refusal != "" || !slices.ContainsFunc(d.Routes, func(r api.Route) bool { return r.Rule != "" }) {
			return fmt.Errorf("the caller has %+v", d)
		}
		return nil
	})
}

func addressOf(service *harness.Service, port int) string {
	return fmt.Sprint(service.IPs[0], ":", port)
}

// to returns a rule's backendRefs, for one Service.
func to(service string) string { return "backendRefs: [{name: " + service + ", port: 80}]" }

// request makes one request, and does not follow a redirect.
func (s shop) request(ctx context.Context, method, url, body string, namesAndValues ...string) (harness.Reply, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return harness.Reply{}, err
	}
	for pair := range slices.Chunk(namesAndValues, 2) {
		request.Header.Add(pair[0], pair[1])
	}
	response, err := s.client.Transport.RoundTrip(request)
	if err != nil {
		return harness.Reply{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return harness.Reply{Status: response.StatusCode, Header: response.Header, Body: string(text)}, err
}

func (s shop) do(method, url, body string, namesAndValues ...string) harness.Reply {
	s.t.Helper()
	reply, err := s.request(harness.Context(s.t), method, url, body, namesAndValues...)
	harness.Must(s.t, err)
	return reply
}

// outcome is the name of the pod that answered with 200, or else the status and the sidecar's reason.
func outcome(reply harness.Reply) string {
	if reply.Status == http.StatusOK {
		return reply.Header.Get(testapp.NameHeader)
	}
	return strings.TrimSpace(fmt.Sprint(reply.Status, " ", reply.Header.Get("Outrigger-Error")))
}

func (s shop) want(want, method, url string, namesAndValues ...string) {
	s.t.Helper()
	if got := outcome(s.do(method, url, "", namesAndValues...)); got != want {
		s.t.Errorf("%s %s %q: got %q, want %q", method, url, namesAndValues, got, want)
	}
}

func (s shop) await(want, url string) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		reply, err := s.request(harness.Context(s.t), http.MethodGet, url, "")
		if err == nil && outcome(reply) != want {
			return fmt.Errorf("%s: got %q, want %q", url, outcome(reply), want)
		}
		return err
	})
}

func (s shop) outcomes(n int, url string) map[string]int {
	s.t.Helper()
	return harness.Count(s.t, n, func(ctx context.Context) (string, error) {
		reply, err := s.request(ctx, http.MethodGet, url, "")
		return outcome(reply), err
	})
}

// nearShare allows six standard deviations, so that chance fails it once in 500 million runs.
func nearShare(count, draws int, share float64) bool {
	deviation := float64(count) - float64(draws)*share
	return deviation*deviation <= 36*float64(draws)*share*(1-share)
}

// awaitMetric waits until the caller's series of a Service that have the labels add up to want.
func (s shop) awaitMetric(want int, name string, parent *harness.Service, labels ...string) {
	s.t.Helper()
	labels = append(labels, fmt.Sprintf(`destination="default/%s:80"`, parent.Name))
	harness.Eventually(s.t, func() error {
		if got := s.caller.Metrics().Sum("outrigger_"+name, labels...); got != float64(want) {
			return fmt.Errorf("%s%v is %v, want %d", name, labels, got, want)
		}
		return nil
	})
}
