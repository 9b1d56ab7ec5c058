//go:build compat

package compat

import (
	"bufio"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// A released receiver has no limit on links, so many callers with a link for each stream could exhaust its memory.
func TestStreamsShareOneLinkIfEitherEndIsReleased(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, l *harness.Lab, calling, serving *version) {
		pods := l.PodsOf(calling.pod("caller"), serving.pod("db"))
		caller, db := pods[0], pods[1]
		db.ServeTCP(tcpPort, nil)
		service := inTurn(l, "db", harness.Ports("tcp", tcpPort, tcpPort), db)
		for range 20 {
			_, err := bufio.NewReader(caller.Dial(service.Addr())).ReadString('\n')
			harness.Must(t, err)
		}
		if made := db.Metrics().Sum("outrigger_tls_handshakes_total"); made != 1 {
			t.Errorf("20 streams took %v handshakes", made)
		}
	})
}
