package loop

import "golang.org/x/sys/unix"

// Position is a place in a socket's output.
type Position uint64

// Position returns the place of the next byte, if nothing is queued.
func (s *Socket) Position() Position { return Position(s.out.sent) }

// MissedFrom reports whether the peer of a dialled socket provably got nothing from p on: either none
// of it left, or the peer's FIN, which acknowledges all that it has, acknowledged none of it.
// A reset proves nothing, since it acknowledges nothing.
func (s *Socket) MissedFrom(p Position) bool {
	if Position(s.out.sent) == p {
		return true
	}
	if s.phase == closed || s.in.state == inputOpen {
		return false
	}
	info, err := unix.GetsockoptTCPInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	// The kernel counts our SYN as one byte; zero means a kernel that does not count.
	return err == nil && info.Bytes_acked != 0 && info.Bytes_acked <= uint64(p)+1
}
