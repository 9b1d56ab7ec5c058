package pool_test

import (
	"crypto/tls"
	"io"
	"sync/atomic"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/handshake"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pool"
)

// helloOnly is enough of a sidecar's credentials to send a ClientHello.
type helloOnly struct{ handshake.Credentials }

func (helloOnly) ClientConfig(string) (*tls.Config, error) {
	return &tls.Config{ServerName: "web"}, nil
}

func (helloOnly) Refusal(error) string { return "other" }

type ignoresHandshakes struct{ connectionsOnly }

func (ignoresHandshakes) Handshake(report.Direction, string) {}
func (ignoresHandshakes) Event(report.Event)                 {}

func TestALinkThatTheApplicationGreetsIsDialledEightMoreTimes(t *testing.T) {
	r := newRig(t)
	observer := ignoresHandshakes{}
	r.do(func() {
		r.set = pool.NewSet(&pool.Dialer{Loop: r.loop, Observer: observer, TLS: handshake.TLS{Credentials: helloOnly{}, Observer: observer}})
	})
	listener, address := r.listen()
	var greeted atomic.Int32
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			greeted.Add(1)
			io.WriteString(conn, "220 mail ready\r\n")
			io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	w := r.call(pool.Key{Kind: pool.Meshed, Address: address, Identity: "web"}, http1)
	if got := greeted.Load(); got != 9 {
		t.Errorf("%d dials ended in %+v", got, w.why)
	}
}
