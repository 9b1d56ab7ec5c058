// Package sockopt sets the socket options by which the pod's iptables rules recognize the sidecar's connections.
package sockopt

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Options is what the rules can see of a socket. The zero value sets nothing.
type Options struct {
	// Mark exempts the connection from the redirects, where the sidecar has no UID of its own.
	Mark int
	// Source, if it is valid, is the address to bind. In IPv6 it need not be one of the pod's.
	// With a port of zero, connect chooses the port.
	Source netip.AddrPort
	// HopLimit, unless it is zero, is the TTL of IPv4 or the hop limit of IPv6.
	HopLimit int
}

// Apply sets the options on a TCP socket that is not yet connected. family is AF_INET or AF_INET6.
func (o Options) Apply(fd, family int) error {
	if o.Mark != 0 {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, o.Mark); err != nil {
			return os.NewSyscallError("setsockopt SO_MARK", err)
		}
	}
	if o.HopLimit != 0 {
		level, name := unix.SOL_IP, unix.IP_TTL
		if family == unix.AF_INET6 {
			level, name = unix.SOL_IPV6, unix.IPV6_UNICAST_HOPS
		}
		if err := unix.SetsockoptInt(fd, level, name, o.HopLimit); err != nil {
			return os.NewSyscallError("setsockopt", err)
		}
	}
	if o.Source.IsValid() {
		return os.NewSyscallError("bind", bind(fd, o.Source))
	}
	return nil
}

func bind(fd int, source netip.AddrPort) error {
	if source.Port() == 0 {
		// Otherwise bind would reserve a port for all destinations, and search far longer for one.
		if err := unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1); err != nil {
			return err
		}
	}
	if source.Addr().Is4() {
		return unix.Bind(fd, &unix.SockaddrInet4{Addr: source.Addr().As4(), Port: int(source.Port())})
	}
	// IP_FREEBIND also applies to IPv6 sockets, and is older than IPV6_FREEBIND.
	if err := unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1); err != nil {
		return err
	}
	return unix.Bind(fd, &unix.SockaddrInet6{Addr: source.Addr().As16(), Port: int(source.Port())})
}

// Dialer returns a dialer that applies the options to its TCP and UDP sockets.
func (o Options) Dialer() *net.Dialer {
	return &net.Dialer{Control: func(network, _ string, raw syscall.RawConn) error {
		var family int
		switch network {
		case "tcp4", "udp4":
			family = unix.AF_INET
		case "tcp6", "udp6":
			family = unix.AF_INET6
		default:
			return nil
		}
		var applyErr error
		err := raw.Control(func(fd uintptr) { applyErr = o.Apply(int(fd), family) })
		return errors.Join(err, applyErr)
	}}
}
