package loop

import (
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// The spare ports lie above the kernel's default range, so that the application keeps all of that.
	firstSparePort = 61000
	sparePortCount = 1<<16 - firstSparePort
	// sparePortTries bounds the ports that one dial finds taken before it gives up.
	sparePortTries = 64
	// timeWait is how long the kernel keeps the port of a connection that we closed first.
	timeWait = time.Minute
)

// sparePorts hands out local ports in turn while the kernel has none.
type sparePorts struct {
	neededUntil time.Time
	turn        int
}

// next never returns the port that is dialled: a socket with that port could connect to itself.
func (p *sparePorts) next(dialled uint16) uint16 {
	for {
		p.turn = (p.turn + 1) % sparePortCount
		if port := uint16(firstSparePort + p.turn); port != dialled {
			return port
		}
	}
}

// DialOwn is Dial for one of this host's own addresses. The connections of all callers then have one
// source address, whose ports are all in TIME_WAIT at some 470 short connections a second. The kernel
// will not choose such a port again, but lets a socket that is bound to it connect.
func (l *Loop) DialOwn(address netip.AddrPort, timeout time.Duration, done func(error)) (s *Socket, err error) {
	defer func() {
		if err == nil {
			s.keepNarrow()
		}
	}()
	if !l.now.Before(l.sparePorts.neededUntil) {
		if s, err = l.dial(address, timeout, done, prepareOwn); !errors.Is(err, unix.EADDRNOTAVAIL) {
			return s, err
		}
		l.sparePorts.neededUntil = l.now.Add(timeWait) // a search of the whole range is too slow to repeat
	}
	for range sparePortTries {
		_, local := socketAddress(netip.AddrPortFrom(address.Addr(), l.sparePorts.next(address.Port())))
		s, err = l.dial(address, timeout, done, func(fd int) error { return errors.Join(prepareOwn(fd), unix.Bind(fd, local)) })
		if !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.EADDRINUSE) {
			return s, err
		}
	}
	return l.dial(address, timeout, done, prepareOwn)
}

func prepareOwn(fd int) error {
	skipCongestionControl(fd)
	// So that a later socket can bind the port that this one leaves in TIME_WAIT.
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
}
