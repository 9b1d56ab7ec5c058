package security

import (
	"crypto/tls"
	"fmt"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

func TestAKnownSidecarsLateHandshakeCostsTheApplicationNoConnection(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(meshed("web"), unmeshed("outsider"))
	web, outsider := pods[0], pods[1]
	web.ServeWeb(httpPort)
	greeter := web.For(t)
	greeter.ServeTCP(tcpPort, nil)
	config := linkClient(pkitest.Load(t, l.CADir).Leaf(identity("caller")).TLS())
	_, err := openLink(outsider, web.Addr(httpPort), config)
	harness.Must(t, err)

	late := outsider.Dial(web.Addr(tcpPort))
	time.Sleep(100 * time.Millisecond)
	if err := tls.Client(late, config).Handshake(); err != nil || greeter.App.Connections() != 0 {
		t.Errorf("the handshake gave %v, and the application had %d connections", err, greeter.App.Connections())
	}
	// A plain client at the same address is still greeted.
	greeted(t, outsider, web, web.Addr(tcpPort))
}

func TestASidecarThatThePodHasCalledMayShakeHandsLateToo(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	// The skipped port lets the test play the peer's sidecar.
	pods := l.PodsOf(meshed("web"), harness.PodSpec{Name: "peer", Annotations: harness.Annotations{"skip-outbound-ports": fmt.Sprint(tcpPort)}})
	web, peer := pods[0], pods[1]
	web.ServeTCP(tcpPort, nil)
	peer.ServeWeb(httpPort)
	harness.Count(t, 1, web.HTTP1Caller(peer.URL(httpPort, "/")))
	config := linkClient(pkitest.Load(t, l.CADir).Leaf(identity("peer")).TLS())

	late := peer.Dial(web.Addr(tcpPort))
	time.Sleep(100 * time.Millisecond)
	if err := tls.Client(late, config).Handshake(); err != nil || web.App.Connections() != 0 {
		t.Errorf("the handshake gave %v, and the application had %d connections", err, web.App.Connections())
	}
}
