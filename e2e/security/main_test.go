// Package security tests identities, mutual TLS and receiving policy, through real sidecars.
package security

import (
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

const (
	clientIDField = "Outrigger-Client-Id"
	errorField    = "Outrigger-Error"

	httpPort, grpcPort, tcpPort = 8080, 9090, 2525
)

func TestMain(m *testing.M) { harness.Main(m) }

func identity(account string) string { return "spiffe://cluster.local/ns/default/sa/" + account }

func meshed(name string) harness.PodSpec { return harness.PodSpec{Name: name, Account: name} }

func unmeshed(name string) harness.PodSpec { return harness.PodSpec{Name: name, Unmeshed: true} }

func strict(name string) harness.PodSpec {
	return harness.PodSpec{Name: name, Account: name, Annotations: harness.Annotations{"mtls": "strict"}}
}

// services holds the address of a Service for each protocol.
type services struct{ http, grpc, tcp string }

func (s services) url(path string) string { return "http://" + s.http + path }

// declare lists a pod's three ports in a Service.
func declare(l *harness.Lab, pod *harness.Pod) services {
	service := l.Service(harness.ServiceSpec{Name: pod.Name, Ports: []harness.Port{
		{Name: "http", Port: httpPort}, {Name: "grpc", Port: grpcPort}, {Name: "tcp", Port: tcpPort},
	}}, pod)
	at := func(port int) string { return fmt.Sprintf("%s:%d", service.IPs[0], port) }
	return services{at(httpPort), at(grpcPort), at(tcpPort)}
}

// serve runs the test application on a pod's three ports, behind a Service.
func serve(l *harness.Lab, pod *harness.Pod) services {
	pod.ServeWeb(httpPort)
	pod.ServeGRPC(grpcPort)
	pod.ServeTCP(tcpPort, nil)
	return declare(l, pod)
}

func expectSeenAs(t *testing.T, caller *harness.Pod, to services, want string) {
	t.Helper()
	reply := caller.Get(to.url("/seen"))
	var seen testapp.Seen
	if err := json.Unmarshal([]byte(reply.Body), &seen); err != nil || seen.Header.Get(clientIDField) != want {
		t.Fatalf("%s should be seen as %q: %+v", caller.Name, want, reply)
	}
}

func expectRefusal(t *testing.T, reply harness.Reply, reason string) {
	t.Helper()
	if reply.Status != http.StatusForbidden || reply.Header.Get(errorField) != reason {
		t.Errorf("want 403 %s, got %+v", reason, reply)
	}
}

// echo checks that an open connection to the TCP application still carries bytes.
func echo(conn net.Conn, text string) error {
	if _, err := io.WriteString(conn, text); err != nil {
		return err
	}
	return expectText(conn, text)
}

func expectText(conn io.Reader, want string) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		return errors.Join(fmt.Errorf("read %q, want %q", got, want), err)
	}
	return nil
}

// greeted opens a connection to the TCP application.
func greeted(t *testing.T, caller, backend *harness.Pod, address string) net.Conn {
	t.Helper()
	conn := caller.Dial(address)
	harness.Must(t, expectText(conn, backend.Name+"\n"))
	return conn
}

// expectEnd reads until the connection is closed or reset, and returns what came before.
func expectEnd(t *testing.T, what string, conn io.Reader) string {
	t.Helper()
	rest, err := io.ReadAll(conn)
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		t.Errorf("%s stayed open", what)
	}
	return string(rest)
}

// expectNoGreeting checks that a new connection ends, however early, with nothing said.
func expectNoGreeting(t *testing.T, caller *harness.Pod, address, opening string) {
	t.Helper()
	if said, err := caller.Exchange(address, opening); said != "" || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("%s connected to %s and got %q, %v", caller.Name, address, said, err)
	}
}

// linkClient is the TLS configuration of something that claims to be a sidecar.
func linkClient(certificates ...tls.Certificate) *tls.Config {
	return &tls.Config{NextProtos: []string{link.ALPN}, Certificates: certificates, InsecureSkipVerify: true}
}

// openLink returns once the sidecar has spoken or refused: in TLS 1.3 a client's handshake ends before it is judged.
func openLink(from *harness.Pod, address string, config *tls.Config) (*tls.Conn, error) {
	conn := tls.Client(from.Dial(address), config)
	// The HTTP/2 preface and an empty SETTINGS frame.
	if _, err := io.WriteString(conn, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"); err != nil {
		return nil, err
	}
	head := make([]byte, frameHeadSize)
	if _, err := io.ReadFull(conn, head); err != nil {
		return nil, err
	}
	_, err := io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(head)>>8))
	return conn, err
}

func handshakes(pod *harness.Pod, direction, result string) int {
	return int(pod.Metrics().Sum("outrigger_tls_handshakes_total", `direction="`+direction+`"`, `result="`+result+`"`))
}

func awaitHandshakes(t *testing.T, pod *harness.Pod, direction, result string, least int) {
	t.Helper()
	harness.Eventually(t, func() error {
		if got := handshakes(pod, direction, result); got < least {
			return fmt.Errorf("%s counted %d %s handshakes as %s, want %d", pod.Name, got, direction, result, least)
		}
		return nil
	})
}

func certs(pod *harness.Pod) api.Certs { return harness.AdminJSON[api.Certs](pod, "/certs") }

func awaitCerts(t *testing.T, what string, holds func(api.Certs) bool, pods ...*harness.Pod) {
	t.Helper()
	for _, pod := range pods {
		harness.Eventually(t, func() error {
			if got := certs(pod); len(got.Chain) == 0 || !holds(got) {
				return fmt.Errorf("%s never had %s: %+v", pod.Name, what, got)
			}
			return nil
		})
	}
}

// sharedFolder makes a folder that the sidecars' user may read.
func sharedFolder(t *testing.T, l *harness.Lab, name string) string {
	dir := filepath.Join(l.Dir, name)
	harness.Must(t, errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)))
	return dir
}
