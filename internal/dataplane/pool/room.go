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
	// A dial takes three round trips, and about handshakeWork of processing.
	handshakeWork = 1500 * time.Microsecond
	// spreadInterval is how often a link is added while there are more streams than could have one each.
	spreadInterval = 250 * time.Millisecond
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

// dialsAtOnce is just enough to fill the time that dials spend on the network. More would not end sooner,
// and a burst of short connections is often over, on links that have come free, before most are needed.
func (p *Pool) dialsAtOnce() int { return 1 + int(3*p.roundTrip/handshakeWork) }

// spreadLater is for streams that must share in any case, and so wait for no handshake. It adds a link for later ones.
func (p *Pool) spreadLater() {
	if p.set.loop.Now().Sub(p.lastDial) > spreadInterval && p.idleLink() == nil && p.mayAddLink() {
		p.ensureDial()
	}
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
