package h2

import "time"

const (
	// maxUnreadReplies bounds the frames that a peer can provoke while it is not reading.
	maxUnreadReplies = 10_000
	// A stream that is cancelled in the same read as it was opened, or is refused as malformed, was
	// only ever work for us. Honest cancellation comes later and is not counted.
	wastedBurst     = 1000
	wastedPerSecond = 100
)

// floodGuard bounds the work that a peer can cause without sending real requests.
type floodGuard struct {
	unread  int
	wasted  float64
	updated time.Time
}

// provoked counts a frame that the peer obliges us to answer.
func (c *Conn) provoked() *connError {
	if c.socket.Blocked() {
		if c.flood.unread++; c.flood.unread > maxUnreadReplies+2*len(c.streams) {
			return &connError{codeEnhanceYourCalm, "too many frames from a peer that does not read"}
		}
	}
	return nil
}

// wastedStream counts a stream that was useless. A link is exempt: it carries the streams of many
// clients, each of which has been held to this limit by its own sidecar.
func (c *Conn) wastedStream() *connError {
	if c.link != nil || c.server == nil {
		return nil
	}
	now, g := c.loop.Now(), &c.flood
	g.wasted = max(0, g.wasted-now.Sub(g.updated).Seconds()*wastedPerSecond) + 1
	if g.updated = now; g.wasted > wastedBurst {
		return &connError{codeEnhanceYourCalm, "too many streams that were reset at once or malformed"}
	}
	return nil
}

// servedStream lets a client that does real work cancel in proportion.
func (c *Conn) servedStream() { c.flood.wasted = max(0, c.flood.wasted-1) }
