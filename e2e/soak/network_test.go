//go:build soak

package soak

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

// These choose packets to drop, in the language of nftables.
const (
	allPackets = ""
	// betweenPods spares the controller, without which a certificate of 30 s would not last.
	betweenPods = "ip saddr 10.244.0.0/16 ip daddr 10.244.0.0/16"
	oneInTen    = "numgen random mod 10 0"
)

func (b *backend) dropPackets(which string) {
	b.Exec("nft", "add table inet soak; "+
		"add chain inet soak in { type filter hook prerouting priority raw; }; add rule inet soak in iifname eth0 "+which+" drop; "+
		"add chain inet soak out { type filter hook postrouting priority raw; }; add rule inet soak out oifname eth0 "+which+" drop")
}

func (b *backend) passPackets() { b.Exec("nft", "delete table inet soak") }

// rejectPacketsTo makes the node answer for an address with resets.
func (s *site) rejectPacketsTo(ip netip.Addr) {
	rules := "add table ip soak; add chain ip soak forward { type filter hook forward priority filter; }; " +
		fmt.Sprintf("add rule ip soak forward ip daddr %s meta l4proto tcp reject with tcp reset", ip)
	_, err := s.lab.Node.Run(harness.Context(s.t), lab.Command{Args: []string{"nft", rules}})
	harness.Must(s.t, err)
}

// resetAll resets every connection between a backend and a caller.
func resetAll(victim *backend, caller *harness.Pod) {
	victim.Exec("ss", "--kill", "--tcp", "--numeric", "dst", caller.IP().String())
}

// resetOne resets one of the connections that leave a caller's pod for a backend's port.
func (s *site) resetOne(b blow, port uint16) {
	// A sidecar dials the pod. An application dials the Service, which the node translates.
	remote := netip.AddrPortFrom(s.direct[b.backend].IPs[0], port)
	if s.meshed {
		remote = netip.AddrPortFrom(s.backends[b.backend].IP(), port)
	}
	caller := s.callers[b.caller]
	sockets, err := caller.Sockets()
	harness.Must(s.t, err)
	i := slices.IndexFunc(sockets, func(socket lab.Socket) bool { return socket.Remote == remote })
	if i < 0 {
		s.t.Fatalf("%s: %s has no connection to %s", s, caller.Name, remote)
	}
	caller.Exec("ss", "--kill", "--tcp", "--numeric", "src", sockets[i].Local.String(), "dst", remote.String())
}
