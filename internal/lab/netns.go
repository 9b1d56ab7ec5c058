package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Netns is a network namespace with no name: it lasts while a descriptor, a
// socket or a process refers to it.
type Netns struct {
	lab  *Lab
	name string

	mu     sync.RWMutex // keeps handle from being closed, and its number reused, under Do
	handle netns.NsHandle
}

func (l *Lab) newNetns(name string) (*Netns, error) {
	n := &Netns{lab: l, name: name, handle: netns.None()}
	err := onOwnThread(func() (err error) {
		if n.handle, err = netns.New(); err != nil {
			return fmt.Errorf("create a network namespace: %w", err)
		}
		return setUp("lo")
	})
	l.mu.Lock()
	l.namespaces = append(l.namespaces, n)
	l.mu.Unlock()
	return n, err
}

// onOwnThread runs f, which may change namespace, and then changes back.
func onOwnThread(f func() error) error {
	runtime.LockOSThread()
	home, err := netns.GetFromPath("/proc/thread-self/ns/net")
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() {
		// A thread that can't return to its namespace stays locked, and ends with its goroutine.
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
		_ = home.Close()
	}()
	return f()
}

// Do runs f inside the namespace. Sockets and processes that f creates stay
// there; goroutines that it starts are not there.
func (n *Netns) Do(f func() error) error {
	return onOwnThread(func() error {
		n.mu.RLock()
		err := netns.Set(n.handle)
		n.mu.RUnlock()
		if err != nil {
			return fmt.Errorf("enter %s: %w", n.name, err)
		}
		return f()
	})
}

func (n *Netns) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.handle.IsOpen() {
		_ = n.handle.Close()
	}
}

// DialContext connects from inside the namespace to an IP address and port.
func (n *Netns) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	// A name would be resolved, and perhaps dialled, on other goroutines.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("a lab has no names, so dial an IP address and port: %w", err)
	}
	err = n.Do(func() error {
		// No keep-alives: they would hide what happens to an application that sends none.
		conn, err = (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a TCP listener inside the namespace.
func (n *Netns) Listen(address string) (listener net.Listener, err error) {
	err = n.Do(func() error {
		config := net.ListenConfig{KeepAlive: -1}
		config.SetMultipathTCP(false)
		listener, err = config.Listen(context.Background(), "tcp", address)
		return err
	})
	return listener, err
}

// Fetch makes one GET request from inside the namespace. A status other than 200 is an error.
func (n *Netns) Fetch(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Transport{DialContext: n.DialContext, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", url, response.Status, body)
	}
	return body, err
}

// Sysctl sets one of the namespace's own settings, such as "ipv4/ip_forward".
func (n *Netns) Sysctl(name, value string) error {
	return n.Do(func() error { return sysctl(name, value) })
}

func sysctl(name, value string) error {
	return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
}

// Socket is one end of an established TCP connection.
type Socket struct{ Local, Remote netip.AddrPort }

// Sockets lists the namespace's established TCP connections.
func (n *Netns) Sockets() (sockets []Socket, err error) {
	err = n.Do(func() error {
		for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
			found, err := netlink.SocketDiagTCP(family)
			if err != nil && !errors.Is(err, unix.ENOENT) { // a kernel without IPv6
				return err
			}
			for _, s := range found {
				if s.State == netlink.TCP_ESTABLISHED {
					sockets = append(sockets, Socket{addrPort(s.ID.Source, s.ID.SourcePort), addrPort(s.ID.Destination, s.ID.DestinationPort)})
				}
			}
		}
		return nil
	})
	return sockets, err
}

func addrPort(ip net.IP, port uint16) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(addr.Unmap(), port)
}

func setUp(link string) error {
	return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: link}})
}
