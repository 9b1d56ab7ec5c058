package inbound

import (
	"net/netip"
	"time"
)

// A caller that says nothing may be waiting for the application to speak first, so after some silence the application
// is dialled. If the caller then turns out to be a sidecar whose ClientHello was late, the application has had a
// connection that no client made. That counts against the caller in MariaDB, and ends an FTP server's passive
// transfer, whose port accepts just once. So an address that is known to be a sidecar's gets much longer.
const (
	// clientSilence is longer than its outbound counterpart, since a ClientHello has a network to cross.
	clientSilence = 20 * time.Millisecond
	// sidecarSilence outlasts a throttled CPU or one lost packet.
	sidecarSilence = time.Second
)

// linkedPeer is an address to or from which links are open.
type linkedPeer struct {
	links int
	// alsoPlain is set once a client at this address has waited to be greeted. Its pod skips the port, or it
	// shares the address through NAT.
	alsoPlain bool
}

type linkedPeers map[netip.Addr]linkedPeer

// silence returns how long a caller may say nothing before the application is dialled.
func (peers linkedPeers) silence(from netip.Addr) time.Duration {
	if peer, linked := peers[from]; linked && !peer.alsoPlain {
		return sidecarSilence
	}
	return clientSilence
}

func (peers linkedPeers) countLinks(from netip.Addr, change int) {
	peer := peers[from]
	peer.links += change
	peers[from] = peer
	if peer.links == 0 {
		delete(peers, from)
	}
}

func (peers linkedPeers) notePlain(from netip.Addr) {
	if peer, linked := peers[from]; linked {
		peer.alsoPlain = true
		peers[from] = peer
	}
}

func (c *conn) silence() time.Duration {
	if c.Identity != "" {
		return clientSilence // It came over a link, so it is no link itself.
	}
	return c.server.peers.silence(c.Peer.Addr())
}
