package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/outrigger-mesh/outrigger/internal/lab"
)

// callerAddresses is routed to the client pod in each server pod, so every rig can use the same.
var callerAddresses = netip.MustParsePrefix("10.245.0.0/16")

// spreadSources makes the client pod pass for count callers. Its connections take their source addresses in turn.
func (r *rig) spreadSources(ctx context.Context, count int) error {
	sources := make([]string, count)
	address := callerAddresses.Addr()
	for i := range sources {
		address = address.Next()
		sources[i] = fmt.Sprintf("%d : %s", i, address)
	}
	rules := fmt.Sprintf("add table ip callers; add chain ip callers out { type nat hook postrouting priority srcnat; }; "+
		"add rule ip callers out ip daddr %s snat to numgen inc mod %d map { %s }", r.server.IP(), count, strings.Join(sources, ", "))
	if _, err := r.client.Run(ctx, lab.Command{Args: []string{"nft", rules}}); err != nil {
		return err
	}
	block, err := netlink.ParseIPNet(callerAddresses.String())
	if err != nil {
		return err
	}
	if err := r.server.Do(func() error { return netlink.RouteAdd(&netlink.Route{Dst: block, Gw: r.client.IP().AsSlice()}) }); err != nil {
		return err
	}
	// With so many addresses no closed connection's entry is reused, and they would fill the kernel's table.
	if err := r.server.Sysctl("netfilter/nf_conntrack_tcp_timeout_time_wait", "2"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return r.expectSources(ctx, count)
}

// expectSources opens count connections, which the server pod must see come from as many addresses.
func (r *rig) expectSources(ctx context.Context, count int) error {
	for range count {
		conn, err := dialHTTP(ctx, r.client, r.address)
		if err != nil {
			return err
		}
		defer conn.Close()
	}
	sockets, err := r.server.Sockets()
	if err != nil {
		return err
	}
	seen := map[netip.Addr]bool{}
	for _, socket := range sockets {
		if callerAddresses.Contains(socket.Remote.Addr()) {
			seen[socket.Remote.Addr()] = true
		}
	}
	if len(seen) != count {
		return fmt.Errorf("the server sees %d callers, not %d", len(seen), count)
	}
	return nil
}
