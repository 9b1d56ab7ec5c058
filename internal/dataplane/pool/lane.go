package pool

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// Whatever befalls a TCP connection, such as a reset or a lost packet, befalls every stream of the link
// that it carries. So a pool sorts its links into two lanes. An idle link can move from one to the other.
type lane uint8

const (
	// requestLane is for short requests, which share one link. Connections that are no links are all in it.
	requestLane lane = iota
	// streamLane is for TCP, upgrades and large bodies, which have a link each while there is room.
	streamLane
	lanes
)

const (
	// largeBody is the size beyond which a body would noticeably delay the requests that share its link.
	largeBody = 256 << 10

	// A link that has been quiet may have been cut. It must answer a ping before it gets a stream, since what
	// is sent into a cut cannot be sent again. A client's new connection would have cost that round trip, and found
	// a new path, without the sidecar too. So for it the link must have been heard from more recently.
	quietForNewConnection = 100 * time.Millisecond
	quietForRequest       = 5 * time.Second
)

func (p *Pool) laneFor(need Need) lane {
	if p.key.Kind == Meshed && need.Heavy {
		return streamLane
	}
	return requestLane
}

// IsHeavy reports whether a request is better kept apart from others: it is or may become a byte stream, or declares a large body.
func IsHeavy(head *message.Head) bool {
	return head.Version == message.Opaque && !head.Terms.Probe || head.Tunnel || head.Length > largeBody
}

// NoteBody says how long one of the stream's bodies is declared to be, or has become so far.
func (l *Lease) NoteBody(length int64) {
	if length > largeBody && l.lane == requestLane {
		l.takeOverLink()
	}
}

// takeOverLink is for a body that turns out to be large. A stream cannot move, so later requests do.
func (l *Lease) takeOverLink() {
	p, c := l.pool, l.conn
	if c == nil || p.key.Kind != Meshed {
		return
	}
	l.lane = streamLane
	p.streams++
	if p.idleLink() != nil || !p.hasUsableIn(streamLane) || p.mayAddLink() {
		c.lane = streamLane
	}
}

// choose returns the connection for a lease, which has the given number of others waiting ahead of it in its lane.
// If it returns nil, it has seen to it that a dial or a ping is under way.
func (p *Pool) choose(l *Lease, ahead int) *sharedConn {
	var c *sharedConn
	switch {
	case l.mustShare:
		return p.chooseLeastBusy(l, inAnyLane)
	case l.lane == streamLane:
		c = p.chooseForStream(l, ahead)
	default:
		c = p.chooseForRequest(l)
	}
	if c == nil && p.dialsStuck {
		// The dial goes on without the lease, and shows when links can be made again.
		return p.chooseLeastBusy(l, inAnyLane)
	}
	return c
}

func (p *Pool) chooseForRequest(l *Lease) *sharedConn {
	for _, c := range p.shared {
		if c.lane == requestLane && c.usable() {
			return p.ifRecentlyHeard(c, l)
		}
	}
	if c := p.idleLink(); c != nil {
		c.lane = requestLane
		return p.ifRecentlyHeard(c, l)
	}
	p.ensureDial()
	return nil
}

// chooseForStream prefers the oldest idle link, so that those which a burst has left behind expire.
func (p *Pool) chooseForStream(l *Lease, ahead int) *sharedConn {
	coming := len(p.dials)
	var quiet *sharedConn
	for _, c := range p.shared {
		switch {
		case !c.idleInStreamLane():
		case p.recentlyHeard(c, l):
			return c
		case c.awaitsPong():
			coming++
		case quiet == nil:
			quiet = c
		}
	}
	switch {
	case p.streams > maxStreamLinks:
		p.spreadLater()
		return p.chooseLeastBusy(l, inStreamLane)
	case ahead < coming:
	case quiet != nil:
		quiet.ping(p.set.loop.Now())
	case !p.mayAddLink():
		return p.chooseLeastBusy(l, inStreamLane)
	case len(p.dials) < p.dialsAtOnce():
		p.startDial()
	}
	return nil
}

func inAnyLane(*sharedConn) bool { return true }

func inStreamLane(c *sharedConn) bool { return c.lane == streamLane }

// chooseLeastBusy does not wait for the least busy link to answer its ping, if another needs none.
func (p *Pool) chooseLeastBusy(l *Lease, eligible func(*sharedConn) bool) *sharedConn {
	var best, bestHeard *sharedConn
	for _, c := range p.shared {
		if !eligible(c) || !c.usable() {
			continue
		}
		if best == nil || c.Streams() < best.Streams() {
			best = c
		}
		if p.recentlyHeard(c, l) && (bestHeard == nil || c.Streams() < bestHeard.Streams()) {
			bestHeard = c
		}
	}
	if best == nil {
		p.ensureDial()
	} else if best != bestHeard {
		best.ping(p.set.loop.Now())
	}
	return bestHeard
}

func (c *sharedConn) idleInStreamLane() bool {
	return c.lane == streamLane && c.Streams() == 0 && c.usable()
}

func (p *Pool) idleLink() *sharedConn {
	for _, c := range p.shared {
		if c.idleInStreamLane() {
			return c
		}
	}
	return nil
}

func (p *Pool) hasUsableIn(lane lane) bool {
	for _, c := range p.shared {
		if c.lane == lane && c.usable() {
			return true
		}
	}
	return false
}

// recentlyHeard reports whether a connection can take a lease's stream without first answering a ping.
func (p *Pool) recentlyHeard(c *sharedConn, l *Lease) bool {
	if p.key.Kind != Meshed {
		return true
	}
	quiet := l.acquired.Sub(c.LastHeard())
	return quiet < quietForNewConnection || quiet < quietForRequest && !l.need.NewConnection
}

// ifRecentlyHeard returns c, or else pings it and returns nil.
func (p *Pool) ifRecentlyHeard(c *sharedConn, l *Lease) *sharedConn {
	if p.recentlyHeard(c, l) {
		return c
	}
	c.ping(p.set.loop.Now())
	return nil
}
