package security

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

// capture holds every frame that crosses the lab's bridge.
type capture struct {
	t      *testing.T
	socket int

	mu     sync.Mutex
	frames []byte
}

func startCapture(t *testing.T, l *harness.Lab) *capture {
	c := &capture{t: t}
	harness.Must(t, l.Node.Do(func() error {
		bridge, err := net.InterfaceByName("bridge0")
		if err != nil {
			return err
		}
		if c.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		// Only real root may force the size. stop finds out if the buffer was too small.
		if unix.SetsockoptInt(c.socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 8<<20) != nil {
			unix.SetsockoptInt(c.socket, unix.SOL_SOCKET, unix.SO_RCVBUF, 8<<20)
		}
		everyProtocol := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
		return unix.Bind(c.socket, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: bridge.Index})
	}))
	file := os.NewFile(uintptr(c.socket), "capture")
	var reading sync.WaitGroup
	reading.Go(func() {
		frame := make([]byte, 1<<17)
		for n, err := file.Read(frame); err == nil; n, err = file.Read(frame) {
			c.mu.Lock()
			c.frames = append(c.frames, frame[:n]...)
			c.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		file.Close()
		reading.Wait()
	})
	return c
}

func (c *capture) holds(text string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return bytes.Contains(c.frames, []byte(text))
}

// expectHidden sends plaintext from an unmeshed pod. Seeing that shows that the capture works, and has
// everything sent before.
func (c *capture) expectHidden(secret string, outsider *harness.Pod, url string) {
	c.t.Helper()
	visible := rand.Text()
	outsider.Get(url + visible)
	harness.Eventually(c.t, func() error {
		if !c.holds(visible) {
			return errors.New("the capture missed an unmeshed call")
		}
		return nil
	})
	if stats, err := unix.GetsockoptTpacketStats(c.socket, unix.SOL_PACKET, unix.PACKET_STATISTICS); err != nil || stats.Drops > 0 {
		c.t.Errorf("the capture is incomplete: %+v, %v", stats, err)
	}
	if c.holds(secret) {
		c.t.Error("the payload crossed the bridge in plaintext")
	}
}

func TestTheBridgeSeesNoPayloadBetweenMeshedPods(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(meshed("caller"), meshed("web"), unmeshed("outsider"))
	caller, web, outsider := pods[0], pods[1], pods[2]
	to := serve(l, web)
	const unlistedPort = 7000
	web.ServeTCP(unlistedPort, nil)

	secret := rand.Text()
	payload := strings.Repeat(secret, 100)
	bridge := startCapture(t, l)
	for _, client := range []*http.Client{caller.HTTP1(), caller.HTTP2()} {
		for _, address := range []string{to.http, web.Addr(httpPort)} {
			response, err := client.Post("http://"+address+"/echo?"+secret, secret, strings.NewReader(payload))
			harness.Must(t, err)
			harness.Must(t, expectText(response.Body, payload))
			response.Body.Close()
		}
	}
	for _, address := range []string{to.tcp, web.Addr(tcpPort), web.Addr(unlistedPort)} {
		harness.Must(t, echo(greeted(t, caller, web, address), payload))
	}
	bridge.expectHidden(secret, outsider, to.url("/"))
	if !bridge.holds(link.ALPN) {
		t.Error("the capture holds no ClientHello from a sidecar")
	}
}

func TestOpenSSLVerifiesASidecarsCertificateAndIdentity(t *testing.T) {
	t.Parallel()
	harness.Need(t, "openssl")
	l := harness.New(t)
	pods := l.PodsOf(strict("web"), unmeshed("outsider"))
	web, outsider := pods[0], pods[1]
	serve(l, web)
	dir := t.TempDir()
	pkitest.Load(t, l.CADir).Leaf(identity("auditor")).WriteFolder(dir)

	session := outsider.Exec("openssl", "s_client", "-connect", web.Addr(httpPort), "-alpn", link.ALPN,
		"-CAfile", l.RootsFile(), "-no-CApath", "-verify_return_error", "-x509_strict",
		"-cert", filepath.Join(dir, "tls.crt"), "-key", filepath.Join(dir, "tls.key"))
	shown := filepath.Join(dir, "shown.pem")
	pkitest.WriteFile(t, shown, []byte(session))
	report := session + outsider.Exec("openssl", "x509", "-in", shown, "-noout", "-ext", "subjectAltName")
	for _, want := range []string{"Verification: OK", "TLSv1.3", "ALPN protocol: " + link.ALPN, "URI:" + identity("web") + "\n"} {
		if !strings.Contains(report, want) {
			t.Errorf("openssl did not say %q:\n%s", want, report)
		}
	}
}

func TestAnApplicationsOwnTLSPassesThrough(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(meshed("caller"), meshed("web"), unmeshed("outsider"))
	web, own := pods[1], pkitest.NewRoot(t).Leaf("https://web.example")
	web.ServeTCP(8443, func(conn *net.TCPConn) {
		secured := tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{own.TLS()}, NextProtos: []string{"h2"}})
		io.Copy(secured, secured)
	})
	service := l.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("", 443, 8443)}, web)
	for _, caller := range []*harness.Pod{pods[0], pods[2]} {
		conn := tls.Client(caller.Dial(service.Addr()), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}})
		harness.Must(t, echo(conn, "hello"))
		if state := conn.ConnectionState(); !state.PeerCertificates[0].Equal(own.Chain[0]) || state.NegotiatedProtocol != "h2" {
			t.Errorf("%s did not meet the application's own TLS", caller.Name)
		}
	}
}
