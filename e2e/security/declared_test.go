package security

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

// namedHTTP starts a pod whose container calls its port "http", behind a Service that has the given port.
func namedHTTP(t *testing.T, l *harness.Lab, name string, port harness.Port, readiness *corev1.Probe) (*harness.Pod, *harness.Service) {
	pod := l.Pod(harness.PodSpec{Name: name, Account: name, Manual: true})
	pod.Edit(func(object *corev1.Pod) {
		object.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: httpPort}}
		object.Spec.Containers[0].ReadinessProbe = readiness
	})
	port.Port, port.Target = 443, httpPort
	service := l.Service(harness.ServiceSpec{Name: name, Ports: []harness.Port{port}}, pod)
	harness.Must(t, pod.Mesh(harness.Context(t)))
	return pod, service
}

func serveOwnTLS(t *testing.T, pod *harness.Pod) {
	config := &tls.Config{Certificates: []tls.Certificate{pkitest.NewRoot(t).Leaf("https://web.example").TLS()}}
	pod.ServeTCP(httpPort, func(conn *net.TCPConn) {
		secured := tls.Server(conn, config)
		io.Copy(secured, secured)
	})
}

func echoOverTLS(from *harness.Pod, address string) error {
	return echo(tls.Client(from.Dial(address), &tls.Config{InsecureSkipVerify: true}), "hello")
}

func TestAnAppProtocolOrAnHTTPSProbeBeatsThePortsName(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	callers := l.PodsOf(meshed("caller"), unmeshed("outsider"))
	probe := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromString("http"), Scheme: corev1.URISchemeHTTPS}}}
	declared, toDeclared := namedHTTP(t, l, "declared", harness.Port{AppProtocol: "https"}, nil)
	probed, toProbed := namedHTTP(t, l, "probed", harness.Port{Name: "http"}, probe)
	greeter, toGreeter := namedHTTP(t, l, "greeter", harness.Port{AppProtocol: "tcp"}, nil)
	serveOwnTLS(t, declared)
	serveOwnTLS(t, probed)
	greeter.ServeTCP(httpPort, nil)

	for _, caller := range callers {
		for _, address := range []string{toDeclared.Addr(), declared.Addr(httpPort), toProbed.Addr(), probed.Addr(httpPort)} {
			if err := echoOverTLS(caller, address); err != nil {
				t.Errorf("TLS from %s to %s: %v", caller.Name, address, err)
			}
		}
		for _, address := range []string{toGreeter.Addr(), greeter.Addr(httpPort)} {
			harness.Must(t, echo(greeted(t, caller, greeter, address), "after the server's greeting"))
		}
	}
}

func TestAPortThatRefusesTLSSaysSoAndTheCureWorks(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	caller := l.Pod(meshed("caller"))
	web, service := namedHTTP(t, l, "web", harness.Port{Name: "https"}, nil)
	serveOwnTLS(t, web)
	if echoOverTLS(caller, service.Addr()) == nil {
		t.Fatal("a name was enough to get TLS into a port that is declared as HTTP")
	}
	harness.Eventually(t, func() error {
		findings := web.Status().Findings
		if !slices.ContainsFunc(findings, func(f api.Finding) bool {
			return strings.Contains(f.Message, fmt.Sprint("port ", httpPort)) && strings.Contains(f.Message, `"appProtocol: https"`)
		}) {
			return fmt.Errorf("no finding names the port and the cure: %+v", findings)
		}
		return nil
	})
	service.Edit(func(object *corev1.Service) { object.Spec.Ports[0].AppProtocol = new("https") })
	harness.Eventually(t, func() error { return echoOverTLS(caller, service.Addr()) })
}

// skipsProxyHeader is a listener for an application that expects the given header on each connection.
type skipsProxyHeader struct {
	net.Listener
	header string
}

func (l skipsProxyHeader) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		io.CopyN(io.Discard, conn, int64(len(l.header)))
	}
	return conn, err
}

func TestTheClientIDStaysTrueAfterAPROXYHeaderAndOnAPortThatAlsoTakesOtherProtocols(t *testing.T) {
	t.Parallel()
	const header = "PROXY TCP4 192.0.2.1 192.0.2.2 40000 80\r\n"
	l := harness.New(t)
	pods := l.PodsOf(meshed("caller"), unmeshed("outsider"))
	for _, port := range []struct{ name, appProtocol, header string }{
		{"proxied", "http", header}, {"mixed", "tcp", ""}, {"proxied-mixed", "tcp", header},
	} {
		web, service := namedHTTP(t, l, port.name, harness.Port{AppProtocol: port.appProtocol}, nil)
		app := &witness{Listener: skipsProxyHeader{web.Listen(fmt.Sprint(":", httpPort)), port.header}}
		web.App.StartHTTP(app, app)
		fields := clientIDField + ": " + forged + "\r\nHost: web\r\nConnection: close\r\n\r\n"
		attempts := append(forgeries(),
			forgery{"an unknown version", "GET / HTTP/1.2\r\n" + fields, 0},
			forgery{"tabs", "GET\t/\tHTTP/1.1\r\n" + fields, 0},
			forgery{"many blank lines", strings.Repeat("\r\n", 8) + "GET / HTTP/1.1\r\n" + fields, 0},
			forgery{"another PROXY header", "PROXY TCP4 a b c d\r\nGET / HTTP/1.1\r\n" + fields, 0})
		for caller, clientID := range map[*harness.Pod][]string{pods[0]: {identity("caller")}, pods[1]: nil} {
			for _, attempt := range attempts {
				conn := caller.Dial(service.Addr())
				io.WriteString(conn, port.header+attempt.text)
				what := port.name + ", from " + caller.Name + ", " + attempt.name
				expectEnd(t, what, conn)
				if port.appProtocol == "tcp" && attempt.name == "after bytes that are not HTTP" {
					// These pass as another protocol, and it is the application that refuses them.
					app.mu.Lock()
					app.received.Reset()
					app.mu.Unlock()
				}
				app.expect(t, what, attempt.served, clientID)
			}
		}
	}
}
