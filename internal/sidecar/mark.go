package sidecar

import (
	"fmt"
	"net"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/process/sockopt"
)

// markedDialer returns a dialer whose connections the redirects leave alone. Without a mark, the user's ID does that.
func markedDialer(mark int) *net.Dialer {
	return sockopt.Options{Mark: mark}.Dialer()
}

// checkMark finds out at the start what would otherwise fail every connection.
func checkMark(mark int) error {
	if mark == 0 {
		return nil
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := (sockopt.Options{Mark: mark}).Apply(fd, unix.AF_INET); err != nil {
		return fmt.Errorf("--socket-mark needs the capability NET_ADMIN or NET_RAW: %w", err)
	}
	return nil
}
