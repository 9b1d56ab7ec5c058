package intercept

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func (s addressSet) add() error {
	options := netlink.IpsetCreateOptions{
		Replace: true, Family: unix.AF_INET, MaxElements: maxSetEntries, Timeout: new(uint32(s.lifetime.Seconds())),
	}
	if s.family == IPv6 {
		options.Family = unix.AF_INET6
	}
	if err := netlink.IpsetCreate(s.name, addressSetType, options); err != nil {
		return fmt.Errorf("create the ipset %s: %w", s.name, err)
	}
	return nil
}

func (s addressSet) remove() error {
	// nftables frees deleted rules in the background, and until then the set counts as in use.
	const tries, pause = 100, 20 * time.Millisecond
	for range tries {
		if !errors.Is(netlink.IpsetDestroy(s.name), nl.IPSetError(nl.IPSET_ERR_BUSY)) {
			return nil // any other error means that the set, or ipset itself, is not there
		}
		time.Sleep(pause)
	}
	return fmt.Errorf("the ipset %s is still in use", s.name)
}

func (r localRoute) route() *netlink.Route {
	return &netlink.Route{
		Dst:  &net.IPNet{IP: r.to.Addr().AsSlice(), Mask: net.CIDRMask(r.to.Bits(), r.to.Addr().BitLen())},
		Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL,
	}
}

func (r localRoute) add() error {
	route := r.route()
	route.LinkIndex = r.device().Index
	if err := netlink.RouteReplace(route); err != nil {
		return fmt.Errorf("add a local route to %s: %w", r.to, err)
	}
	return nil
}

func (r localRoute) remove() error {
	if err := netlink.RouteDel(r.route()); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("remove the local route to %s: %w", r.to, err)
	}
	return nil
}

func (r blackholeRoute) route() *netlink.Route {
	return &netlink.Route{Dst: netlink.NewIPNet(r.to.AsSlice()), Type: unix.RTN_BLACKHOLE}
}

func (r blackholeRoute) add() error {
	if err := netlink.RouteReplace(r.route()); err != nil {
		return fmt.Errorf("add a blackhole route to %s: %w", r.to, err)
	}
	return nil
}

func (r blackholeRoute) remove() error {
	if err := netlink.RouteDel(r.route()); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("remove the blackhole route to %s: %w", r.to, err)
	}
	return nil
}

// hasInboundConnections reports whether the proxy may hold connections that were redirected to it.
func hasInboundConnections(family Family) bool {
	number := uint8(unix.AF_INET)
	if family == IPv6 {
		number = unix.AF_INET6
	}
	sockets, err := netlink.SocketDiagTCP(number)
	return err != nil || slices.ContainsFunc(sockets, func(s *netlink.Socket) bool {
		open := s.State == netlink.TCP_ESTABLISHED || s.State == netlink.TCP_CLOSE_WAIT
		return open && s.ID.SourcePort == InboundPort
	})
}
