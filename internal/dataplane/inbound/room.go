package inbound

import "github.com/outrigger-mesh/outrigger/internal/dataplane/codec/h2"

// busyHandshakes is how many may be under way before callers are asked to hold back those that they can do without.
const busyHandshakes = 64

// offer is what a new link's caller is told. No link is refused for want of room, since every caller needs one.
func (s *Server) offer() h2.Offer {
	if s.links > s.pod.Memory.MaxLinks() || s.handshakes > busyHandshakes {
		return h2.Offer{Instance: s.instance, Room: h2.NoRoom}
	}
	return h2.Offer{Instance: s.instance, Room: h2.HasRoom}
}

func (c *conn) serveLink(identity string) {
	c.server.links++
	c.ServeLink(identity, c.server.offer())
}
