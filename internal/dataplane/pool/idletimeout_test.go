package pool_test

import (
	"bufio"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pool"
)

func TestAnUnrepeatableRequestKeepsClearOfAnIdleTimeoutThatWasSeen(t *testing.T) {
	const timeout = 1500 * time.Millisecond
	r := newRig(t)
	listener, address := r.listen()
	conns := make(chan net.Conn, 10)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conns <- conn
			go func() {
				defer conn.Close()
				for in := bufio.NewReader(conn); ; {
					if _, err := http.ReadRequest(in); err != nil {
						return
					}
					conn.Write([]byte("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"))
				}
			}()
		}
	}()
	key, post := pool.Key{Kind: pool.Unmeshed, Address: address}, pool.Need{Version: message.HTTP11, Unrepeatable: true}
	r.call(key, post)
	time.Sleep(timeout)
	(<-conns).Close()
	r.eventually("the pool has seen the close", func() bool { return r.set.Connections(key) == 0 })

	r.call(key, post)
	time.Sleep(timeout)
	if w := r.call(key, post); w.status != http.StatusOK || len(conns) != 2 {
		t.Errorf("got %d (%v) after %d connections; a connection as old as the one that was closed should be replaced", w.status, w.why, len(conns))
	}
}
