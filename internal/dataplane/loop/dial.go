package loop

import (
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/process/sockopt"
)

// Keepalive finds a dead peer within 25 s. It also keeps conntrack from forgetting a half-closed
// redirected connection, which it does after 60 s of silence.
const (
	keepaliveIdleSeconds     = 10
	keepaliveIntervalSeconds = 5
	keepaliveProbes          = 3
)

func (l *Loop) openTCP(family int) (int, error) {
	if l.stopped {
		return 0, ErrEnded
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	err = errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, keepaliveIdleSeconds),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keepaliveIntervalSeconds),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, keepaliveProbes),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
		limitBuffers(fd),
	)
	if err != nil {
		closeNow(fd)
		return 0, os.NewSyscallError("setsockopt", err)
	}
	if err := (sockopt.Options{Mark: l.options.Mark}).Apply(fd, family); err != nil {
		closeNow(fd)
		return 0, err
	}
	return fd, nil
}

// skipCongestionControl picks the simplest kind for a socket that stays within the host, where nothing
// can be congested. BBR, if it is the default, would model and pace every segment.
func skipCongestionControl(fd int) {
	_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // else the default stays
}

// Dial starts a connection. Unless Dial fails or the socket is closed first, done is called later;
// on success it must set a handler. A zero timeout leaves the kernel's own.
func (l *Loop) Dial(address netip.AddrPort, timeout time.Duration, done func(error)) (*Socket, error) {
	return l.dial(address, timeout, done, nil)
}

// dial calls prepare, unless it is nil, before it connects.
func (l *Loop) dial(address netip.AddrPort, timeout time.Duration, done func(error), prepare func(fd int) error) (*Socket, error) {
	family, peer := socketAddress(address)
	fd, err := l.openTCP(family)
	if err != nil {
		return nil, err
	}
	if prepare != nil {
		err = prepare(fd)
	}
	if err == nil {
		err = unix.Connect(fd, peer)
	}
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		closeNow(fd)
		return nil, err
	}
	s, err := l.adopt(fd, dialed)
	if err != nil {
		return nil, err
	}
	s.onConnect = done
	if timeout > 0 {
		l.After(&s.timer, timeout, func() { s.Fail(unix.ETIMEDOUT) })
	}
	return s, nil
}

func (s *Socket) connected() {
	if s.peer == peerBroken {
		err := s.pendingError()
		if !errors.Is(err, unix.ECONNRESET) && !errors.Is(err, unix.EPIPE) {
			s.Fail(err)
			return
		}
		s.out.err = err // it did connect, and the server may have spoken before it hung up
	}
	done := s.onConnect
	s.onConnect = nil
	s.timer.Stop()
	done(nil)
}

// Pair returns two sockets that are connected to each other, for handing a connection over in process.
// The first acts as if it had dialled, and the second as if it had been accepted.
func (l *Loop) Pair() (client, server *Socket, err error) {
	if l.stopped {
		return nil, nil, ErrEnded
	}
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	client, err = l.adopt(fds[0], dialed)
	if err != nil {
		closeNow(fds[1])
		return nil, nil, err
	}
	server, err = l.adopt(fds[1], accepted)
	if err != nil {
		client.release()
		return nil, nil, err
	}
	client.partner, server.partner = server, client
	return client, server, nil
}
