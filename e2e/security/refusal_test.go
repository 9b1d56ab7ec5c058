package security

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

func TestEachBadCallerIsRefusedAndCountedByReason(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(strict("web"), unmeshed("outsider"))
	web, outsider := pods[0], pods[1]
	serve(l, web)
	root := pkitest.Load(t, l.CADir)
	for reason, config := range map[string]*tls.Config{
		"no-certificate": linkClient(),
		"expired":        linkClient(root.Leaf(identity("caller"), pkitest.Expired).TLS()),
		"unknown-root":   linkClient(pkitest.NewRoot(t).Leaf(identity("caller")).TLS()),
		"wrong-identity": linkClient(root.Leaf("spiffe://other.example/ns/default/sa/caller").TLS()),
	} {
		for _, port := range []uint16{httpPort, tcpPort} {
			if _, err := openLink(outsider, web.Addr(port), config); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s on port %d: got %v", reason, port, err)
			}
		}
		awaitHandshakes(t, web, "inbound", reason, 2)
	}
	if total := web.Metrics().Sum("outrigger_tls_handshakes_total"); total != 8 || web.App.Connections() > 0 {
		t.Errorf("%v handshakes were counted, and the application saw %d connections", total, web.App.Connections())
	}
	_, err := openLink(outsider, web.Addr(httpPort), linkClient(root.Leaf(identity("caller")).TLS()))
	harness.Must(t, err)
	awaitHandshakes(t, web, "inbound", "ok", 1)
}

func TestEachBadBackendIsRefusedCountedAndNeverSentPlaintext(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	caller := l.Pod(meshed("caller"))
	root := pkitest.Load(t, l.CADir)
	for reason, shown := range map[string]*pkitest.Certificate{
		"expired":        root.Leaf(identity("web"), pkitest.Expired),
		"unknown-root":   pkitest.NewRoot(t).Leaf(identity("web")),
		"wrong-identity": root.Leaf(identity("other")),
		"protocol":       nil,
	} {
		// The controller lists it as meshed, and the test plays its sidecar.
		backend := l.Pod(harness.PodSpec{Name: reason, Account: "web", Manual: true})
		var accepted, plaintext atomic.Int32
		impersonate := func(conn *net.TCPConn) {
			if shown == nil {
				first := make([]byte, 1)
				if _, err := conn.Read(first); err == nil && first[0] != 0x16 { // A TLS handshake record.
					plaintext.Add(1)
				}
				io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
				io.Copy(io.Discard, conn)
				return
			}
			err := tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{shown.TLS()}, NextProtos: []string{link.ALPN}}).Handshake()
			if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
				plaintext.Add(1)
			} else if err == nil {
				accepted.Add(1)
			}
		}
		backend.ServeTCP(httpPort, impersonate)
		backend.ServeTCP(tcpPort, impersonate)
		to := declare(l, backend)
		for _, address := range []string{to.http, backend.Addr(httpPort)} {
			if reply := caller.Get("http://" + address); reply.Status != http.StatusBadGateway || reply.Header.Get(errorField) != "handshake-failed" {
				t.Errorf("%s at %s: got %+v", reason, address, reply)
			}
		}
		expectNoGreeting(t, caller, to.tcp, "")
		awaitHandshakes(t, caller, "outbound", reason, 1)
		if accepted.Load() > 0 || plaintext.Load() > 0 {
			t.Errorf("%s: %d handshakes succeeded and %d connections were plaintext", reason, accepted.Load(), plaintext.Load())
		}
	}
}

func TestAPodsTokenGetsNothingOfAnotherPods(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(
		harness.PodSpec{Name: "intruder", Account: "intruder", Manual: true},
		harness.PodSpec{Name: "vault", Account: "vault", Manual: true, Annotations: harness.Annotations{"allow-from": "default/keyholder"}})
	intruder := pods[0]
	intruder.RunInit()
	intruder.StartSidecar("--pod", "default/vault")
	harness.Eventually(t, func() error {
		_, err := intruder.Fetch(harness.Context(t), "http://127.0.0.1:15000/certs")
		return err
	})
	awaitCerts(t, "the token's identity", func(c api.Certs) bool { return c.Identity == identity("intruder") }, intruder)
	harness.Eventually(t, func() error {
		if state := intruder.Status().ControlPlane; !strings.Contains(state.LastError, "default/vault") {
			return fmt.Errorf("the controller has not refused: %+v", state)
		}
		return nil
	})
	if config := intruder.Admin("/config"); strings.Contains(config, "keyholder") || intruder.Ready(harness.Context(t)) == nil {
		t.Errorf("the sidecar is ready, or has the other pod's policy: %s", config)
	}
}
