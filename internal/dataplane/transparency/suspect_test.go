package transparency

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

// sameBackends has every address lead to the same backends.
type sameBackends []netip.AddrPort

func (b sameBackends) Target(netip.AddrPort) (Target, bool) { return Target{Backends: b}, true }
func (sameBackends) Keep(netip.AddrPort)                    {}

func TestARoundSendsFewProbesHoweverManyEndpointsAreDown(t *testing.T) {
	l := looptest.Start(t)
	backends := slices.Repeat(sameBackends{addressOf(listen(t).Addr())}, maxProbed)
	looptest.Do(t, l, func() {
		g := NewGate(l, nil, backends)
		for port := range uint16(maxSuspects) {
			address := netip.AddrPortFrom(netip.IPv6Loopback(), port)
			g.suspects[address] = &suspect{address: address, state: down}
		}
		for _, s := range g.suspects {
			g.revisit(s)
		}
		if g.openProbes != probesPerRound {
			t.Errorf("a round opened %d probes", g.openProbes)
		}
		clear(g.suspects)
	})
}

func TestBackendsAreProbedInTurn(t *testing.T) {
	var backends, probed []netip.AddrPort
	for port := range uint16(5) {
		backends = append(backends, netip.AddrPortFrom(netip.IPv6Loopback(), port))
	}
	var s suspect
	for range 5 {
		probed = append(probed, s.takeTurn(backends, 2)...)
	}
	if !slices.Equal(probed, slices.Repeat(backends, 2)) {
		t.Errorf("probed %v", probed)
	}
}
