package inbound

import (
	"net/netip"
	"testing"
	"time"
)

func TestOnlyAnAddressThatSendsNothingButLinksIsWaitedFor(t *testing.T) {
	peers, from := linkedPeers{}, netip.MustParseAddr("10.0.0.1")
	expect := func(when string, want time.Duration) {
		t.Helper()
		if got := peers.silence(from); got != want {
			t.Errorf("%s: waits %v, want %v", when, got, want)
		}
	}
	peers.notePlain(from)
	expect("with no link", clientSilence)
	peers.countLinks(from, +1)
	peers.countLinks(from, +1)
	peers.countLinks(from, -1)
	expect("with one link left", sidecarSilence)
	peers.notePlain(from)
	expect("after a plain client", clientSilence)
	peers.countLinks(from, -1)
	if len(peers) != 0 {
		t.Errorf("after the last link, it keeps %v", peers)
	}
}
