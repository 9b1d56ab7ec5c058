// Package transparency is the sidecar's half of the rules that hide it from the application; package intercept
// installs the other half. It dials the application from its callers' addresses, and has the application's
// connections refused while their destination is down.
package transparency

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/outrigger-mesh/outrigger/intercept"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/process/sockopt"
)

// testTimeout bounds one test connection. None leaves the pod, so the kernel answers at once.
const testTimeout = 5 * time.Second

// DetectCallerAddress tests only the rules for callers' addresses, which needs no running data path.
// mark is the one on the sidecar's own connections.
func DetectCallerAddress(ctx context.Context, mark int) report.Transparency {
	found, _ := testCallerAddress(ctx, mark)
	return found
}

// testCallerAddress is not conclusive if a test failed for a cause that says nothing about the rules.
func testCallerAddress(ctx context.Context, mark int) (found report.Transparency, conclusive bool) {
	routable, linkLocal, err := ownAddresses()
	conclusive = err == nil
	works := func(own netip.Addr) bool {
		seen, err := seesCaller(ctx, mark, own)
		conclusive = conclusive && !isShortage(err)
		return seen
	}
	for _, own := range routable {
		found.Present |= report.FamilyOf(own)
		if !found.CallerAddress.Has(own) && works(own) {
			found.CallerAddress |= report.FamilyOf(own)
		}
	}
	// The rules can serve the link-local addresses of only one interface.
	if len(linkLocal) > 0 && linkLocal[0].Zone() == linkLocal[len(linkLocal)-1].Zone() {
		found.LinkLocalCallers = slices.ContainsFunc(linkLocal, works)
	}
	return found, conclusive && ctx.Err() == nil
}

// isShortage reports whether the sidecar has run out of descriptors, memory or ports.
func isShortage(err error) bool {
	shortages := []error{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS, syscall.EADDRINUSE}
	return slices.ContainsFunc(shortages, func(shortage error) bool { return errors.Is(err, shortage) })
}

// Detect tests all the rules. Call it once intercept.CheckRedirects has passed: the tests tell a refusal by the
// rules from a connection to the data path.
func Detect(ctx context.Context, mark int) report.Transparency {
	found := DetectCallerAddress(ctx, mark)
	found.Tested = true
	for _, loopback := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		if !found.Present.Has(loopback) {
			continue
		}
		if isRefused(ctx, sockopt.Options{Mark: mark}, netip.AddrPortFrom(loopback, intercept.OutboundPort)) {
			found.ClosedPorts |= report.FamilyOf(loopback)
		}
		signal := sockopt.Options{Mark: mark, HopLimit: int(intercept.SignalAdmit)}
		if isRefused(ctx, signal, netip.AddrPortFrom(loopback, intercept.CanaryPort)) {
			found.DownDestinations |= report.FamilyOf(loopback)
		}
	}
	return found
}

// ownAddresses lists those at which others can call the pod, interface by interface.
func ownAddresses() (routable, linkLocal []netip.Addr, err error) {
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		addresses, listErr := i.Addrs()
		err = errors.Join(err, listErr)
		for _, address := range addresses {
			prefix, _ := netip.ParsePrefix(address.String())
			switch ip := prefix.Addr(); {
			case ip.IsGlobalUnicast():
				routable = append(routable, ip)
			case ip.Is6() && ip.IsLinkLocalUnicast():
				linkLocal = append(linkLocal, ip.WithZone(strconv.Itoa(i.Index)))
			}
		}
	}
	return routable, linkLocal, err
}

// seesCaller dials a listener of its own as it would dial the application. The caller that it stands in
// for is the pod itself, since that address is sure to have a route.
func seesCaller(ctx context.Context, mark int, own netip.Addr) (bool, error) {
	source, hopLimit, ok := intercept.CallerSource(own)
	if !ok {
		return false, nil
	}
	if stays, err := staysInPod(source); !stays {
		return false, err
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(own, 0)))
	if err != nil {
		return false, err
	}
	defer listener.Close()
	options := sockopt.Options{Mark: mark, Source: netip.AddrPortFrom(source, 0), HopLimit: hopLimit}
	conn, err := dial(ctx, options, netip.AddrPortFrom(own, addressOf(listener.Addr()).Port()))
	if err != nil {
		return false, err
	}
	defer conn.Close()
	_ = listener.SetDeadline(time.Now().Add(testTimeout)) // it fails only for a closed listener
	accepted, err := listener.AcceptTCP()
	if err != nil {
		return false, err
	}
	defer accepted.Close()
	_ = accepted.SetLinger(0) // at worst it stays in TIME_WAIT
	seen := addressOf(accepted.RemoteAddr())
	return seen.Addr().Unmap().WithZone("") == own.WithZone("") && seen.Port() == addressOf(conn.LocalAddr()).Port(), nil
}

// staysInPod reports whether replies to an address are delivered here. Otherwise a test from it would send one away, and time out.
func staysInPod(address netip.Addr) (bool, error) {
	routes, err := netlink.RouteGet(address.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Type == syscall.RTN_LOCAL, err
}

func addressOf(address net.Addr) netip.AddrPort { return address.(*net.TCPAddr).AddrPort() }

func isRefused(ctx context.Context, options sockopt.Options, address netip.AddrPort) bool {
	conn, err := dial(ctx, options, address)
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

func dial(ctx context.Context, options sockopt.Options, address netip.AddrPort) (net.Conn, error) {
	dialer := options.Dialer()
	dialer.Timeout = testTimeout
	return dialer.DialContext(ctx, "tcp", address.String())
}
