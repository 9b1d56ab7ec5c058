package loop

import (
	"errors"

	"golang.org/x/sys/unix"
)

// A container's memory limit covers its sockets' buffers too. The kernel would grow each to megabytes,
// most of all on loopback, whose segments are so large.

const (
	// maxUnsent bounds what a send buffer holds beyond the bytes that are on their way.
	maxUnsent = 32 << 10
	// narrowBuffer is what each of a burst of new streams can pile up before its first read.
	narrowBuffer = 32 << 10
	// wideBuffer is enough for a fast stream between two sockets of one host.
	wideBuffer = 256 << 10
	// wideShare is the part of the budget, as a divisor, that wide buffers may come to.
	wideShare = 8
)

// receiveBuffer is the state of a socket's receive buffer.
type receiveBuffer uint8

const (
	// tuned is for sockets with a network to cross, whose round trip only the kernel knows.
	tuned receiveBuffer = iota
	// A socket within the host is narrow until it streams and there is room to make it wide.
	narrow
	wide
)

// limitBuffers prepares a new socket, or a listener for those that it accepts.
func limitBuffers(fd int) error {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent) // else the buffer is measured when stuck
	// Setting a size ends the kernel's tuning, and only Linux 5.15 and later can start that again.
	// The option is read to find out, since gVisor lets one set what it does not know.
	if _, unknown := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK); unknown != nil {
		return nil
	}
	return errors.Join(setReceiveBuffer(fd, narrowBuffer), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0))
}

func setReceiveBuffer(fd, size int) error {
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, size/2) // the kernel doubles it
}

// keepNarrow ends the kernel's tuning. Before the handshake that would also fix a window scale too small to widen later.
func (s *Socket) keepNarrow() {
	if unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, unix.SOCK_RCVBUF_LOCK) == nil {
		s.buffer = narrow
	}
}

// widen sizes the buffer of a socket that is streaming.
func (s *Socket) widen() {
	l := s.loop
	room := int64(l.kernel.wideBuffers+1)*wideBuffer <= l.Buffers.budget/wideShare
	if s.buffer == tuned || s.buffer == wide || s.phase != open || !room {
		return
	}
	s.buffer = wide
	l.kernel.wideBuffers++
	// A socket that refuses these is only slower.
	_ = setReceiveBuffer(s.fd, wideBuffer)
	_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP, wideBuffer)
}
