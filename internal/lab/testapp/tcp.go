package testapp

import (
	"context"
	"io"
	"net"
	"sync"
)

// StartTCP serves each connection with handle, and closes it afterwards. If
// handle is nil the application speaks first, as a mail server does: it sends
// its name and a newline, then echoes.
func (a *App) StartTCP(listener net.Listener, handle func(*net.TCPConn)) {
	if handle == nil {
		handle = a.greetAndEcho
	}
	ctx, cancel := context.WithCancel(context.Background())
	serve := func() {
		var handlers sync.WaitGroup
		defer handlers.Wait()
		for {
			conn, err := countingListener{listener, a}.Accept()
			if err != nil {
				return
			}
			handlers.Go(func() {
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				handle(conn.(*net.TCPConn))
			})
		}
	}
	a.start(serve, func() {
		_ = listener.Close()
		cancel()
	})
}

func (a *App) greetAndEcho(conn *net.TCPConn) {
	if _, err := io.WriteString(conn, a.name+"\n"); err == nil {
		_, _ = io.Copy(conn, conn)
	}
}
