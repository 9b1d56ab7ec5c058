package pool

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/h2"
)

// Each lane may always have one link that works. Any more cost both ends memory and a handshake,
// and are dialled only within these limits.
const (
	// maxStreamLinks is the number of links in one pool's stream lane.
	maxStreamLinks = 32
	// A sidecar dials at most dialBurst links at once, and then one in each dialInterval. That leaves
	// the loop over nine tenths of its time.
	dialBurst    = 64
	dialInterval = time.Second / 64
	// crowdedFor is how long a peer that had no room for another link is taken at its word.
	crowdedFor = 30 * time.Second
)

// mayAddLink reports whether both ends have room for a link that is wanted only to keep streams apart.
func (p *Pool) mayAddLink() bool {
	s, now := p.set, p.set.loop.Now()
	switch {
	case p.peerRoom == h2.RoomUnknown || !p.hasUsable():
		return false // a sidecar that says nothing of its room expects one link from each caller
	case p.peerRoom == h2.NoRoom && (now.Before(p.crowdedUntil) || len(p.dials) > 0):
		return false
	case s.links >= s.dialer.MaxLinks || s.dialsPaidOff.Sub(now) >= dialBurst*dialInterval:
		return false
	}
	links := len(p.dials)
	for _, c := range p.shared {
		if c.lane == streamLane {
			links++
		}
	}
	return links < maxStreamLinks
}

// noteRoom keeps what the latest dial has shown.
func (p *Pool) noteRoom(room h2.Room) {
	p.peerRoom, p.crowdedUntil = room, p.set.loop.Now().Add(crowdedFor)
}

// chargeDial counts a link's dial against the sidecar's rate.
func (s *Set) chargeDial() {
	if now := s.loop.Now(); s.dialsPaidOff.Before(now) {
		s.dialsPaidOff = now
	}
	s.dialsPaidOff = s.dialsPaidOff.Add(dialInterval)
}

func (p *Pool) countLinks(change int) {
	if p.key.Kind == Meshed {
		p.set.links += change
	}
}

// retireSpareLinks gives back the room of the links that have had no new stream since the given time. Each lane keeps one.
func (p *Pool) retireSpareLinks(limit time.Time) {
	if p.key.Kind != Meshed {
		return
	}
	var kept [lanes]bool
	p.retireShared(func(c *sharedConn) bool {
		spare := kept[c.lane]
		kept[c.lane] = spare || c.usable()
		return spare && c.Streams() == 0 && c.lastUsed.Before(limit)
	})
}
