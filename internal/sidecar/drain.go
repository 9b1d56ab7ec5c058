package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

const (
	// drainSocket is abstract: it belongs to the pod's network namespace and needs no writable folder.
	// It is not an HTTP route, because an application that can be tricked into fetching a URL must not be able
	// to take its pod out of service. On a Unix socket the kernel says which user is calling.
	drainSocket = "@outrigger-drain"
	drainReply  = "draining\n"

	drainTimeout = 5 * time.Second
	// acceptRetry is the pause after a failed accept, as when descriptors have run out.
	acceptRetry = 100 * time.Millisecond
)

func listenForDrain(name string) (*net.UnixListener, error) {
	return net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: name})
}

// serveDrain calls drain for each connection made by the sidecar's own user, until ctx ends.
func serveDrain(ctx context.Context, listener *net.UnixListener, drain func(), log *zap.Logger) {
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptRetry)
			continue
		}
		answer := drainReply
		if err := checkPeer(conn); err != nil {
			log.Warn("refused a request to drain", zap.Error(err))
			answer = err.Error()
		} else {
			drain()
		}
		_, _ = io.WriteString(conn, answer) // It fits in the socket's buffer.
		conn.Close()
	}
}

func checkPeer(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	if controlErr := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); controlErr != nil {
		return controlErr
	}
	if err == nil && int(peer.Uid) != os.Geteuid() {
		return fmt.Errorf("user %d may not start a drain; only the sidecar's user, %d, may", peer.Uid, os.Geteuid())
	}
	return err
}

func requestDrain(ctx context.Context, name string) error {
	dialer := net.Dialer{Timeout: drainTimeout}
	conn, err := dialer.DialContext(ctx, "unix", name)
	if err != nil {
		return fmt.Errorf("no sidecar is running in this pod: %w", err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(drainTimeout))
	answer, err := io.ReadAll(io.LimitReader(conn, 1<<10))
	if err == nil && string(answer) != drainReply {
		return fmt.Errorf("the sidecar refused: %s", strings.TrimSpace(string(answer)))
	}
	return err
}
