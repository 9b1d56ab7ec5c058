package security

import (
	"crypto/tls"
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
