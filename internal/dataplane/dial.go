package dataplane

import (
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

// Dial gives the sidecar itself a connection that is served as if the application had made it, and so is balanced
// and has mutual TLS. The sidecar's own sockets are exempt from the redirects. It does not block.
func (p *Proxy) Dial(address netip.AddrPort) (net.Conn, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	near := os.NewFile(uintptr(fds[0]), "data path")
	defer near.Close() // FileConn makes a copy.
	conn := &ownConn{loop: p.loop}
	posted := p.loop.Post(func() {
		// If this fails, the near end finds its connection closed.
		if socket, err := p.loop.Adopt(fds[1]); err == nil {
			conn.far = socket
			p.outbound.Accept(socket, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0), address)
		}
	})
	if !posted {
		_ = unix.Close(fds[1])
		return nil, loop.ErrEnded
	}
	conn.Conn, err = net.FileConn(near)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// ownConn is the sidecar's end of a connection from Dial.
type ownConn struct {
	net.Conn
	loop *loop.Loop
	// far is the other end. Only the loop touches it.
	far *loop.Socket
}

// Close resets the far end. The data path would take a plain close for a half-close, and keep the request open for as long as its backend does.
func (c *ownConn) Close() error {
	c.loop.Post(func() {
		if c.far != nil {
			c.far.Fail(unix.ECONNRESET)
		}
	})
	return c.Conn.Close()
}
