package protocols

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// proxyHeaders has one of each version of the PROXY protocol. The two are of the same length.
var proxyHeaders = []string{
	"PROXY TCP4 192.0.2.1 192.0.2.2 40000 80\r\n",
	"\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x19\xc0\x00\x02\x03\xc0\x00\x02\x02\x9c\x40\x00\x50\x02\x00\x0ashop.local",
}

// proxiedConn is a connection whose PROXY header has been read. Its remote address is that header.
type proxiedConn struct {
	net.Conn
	header string
}

func (c proxiedConn) RemoteAddr() net.Addr { return &net.UnixAddr{Name: c.header} }

type proxiedListener struct{ net.Listener }

func (l proxiedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	header := make([]byte, len(proxyHeaders[0]))
	io.ReadFull(conn, header)
	return proxiedConn{conn, string(header)}, nil
}

func TestEachRequestFollowsThePROXYHeaderOfItsOwnClient(t *testing.T) {
	onEveryPath(t, "http", func(t *testing.T, p path) {
		p.backend.App.StartHTTP(proxiedListener{p.backend.Listen(fmt.Sprint(":", p.port))}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			io.WriteString(w, r.RemoteAddr)
		}))
		for _, enable := range []func(*http.Protocols, bool){(*http.Protocols).SetHTTP1, (*http.Protocols).SetUnencryptedHTTP2} {
			var clients []*http.Client
			for _, header := range proxyHeaders {
				transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
					conn, err := p.caller.DialContext(ctx, network, address)
					// A byte at a time, so that the header arrives in pieces.
					for i := 0; i < len(header) && err == nil; i++ {
						_, err = io.WriteString(conn, header[i:i+1])
					}
					return conn, err
				}}
				enable(transport.Protocols, true)
				clients = append(clients, &http.Client{Transport: transport, Timeout: harness.Patience})
			}
			for turn := range 6 {
				reply, err := clients[turn%2].Get(p.service.URL("/"))
				harness.Must(t, err)
				body, _ := io.ReadAll(reply.Body)
				reply.Body.Close()
				equal(t, "the header that the backend read", string(body), proxyHeaders[turn%2])
			}
			for _, client := range clients {
				client.CloseIdleConnections()
			}
		}
		harness.Eventually(t, func() error {
			sockets, err := p.backend.Sockets()
			for _, socket := range sockets {
				// A link to this port ends at the sidecar's own.
				if socket.Local.Port() == p.port {
					return fmt.Errorf("the backend's connection from %s has outlived its client", socket.Remote)
				}
			}
			return err
		})
	})
}
