package h2

import "time"

const (
	// maxUnreadReplies bounds the answers that we queue for a peer that is not reading.
	maxUnreadReplies = 10_000
	// A stream is wasted if it is malformed, or is reset in the same read that opened it: it costs us work and
	// can be of no use to the client. Ordinary cancellation comes later and is not counted.
	wastedBurst     = 1000
	wastedPerSecond = 100
)

// floodGuard bounds the work that a peer can cause without sending real requests.
type floodGuard struct {
	unread  int
	wasted  float64
	updated time.Time
}

// countControlFrame counts a frame that the peer obliges us to answer.
func (c *Conn) countControlFrame() *connError {
	if c.socket.Blocked() {
		c.flood.unread++
		if c.flood.unread > maxUnreadReplies+2*len(c.streams) {
			return &connError{codeEnhanceYourCalm, "too many frames from a peer that does not read"}
		}
	}
	return nil
}

// countWastedStream counts a stream that was useless. A link is exempt: it carries the streams of many
// clients, each of which has been held to this limit by its own sidecar.
func (c *Conn) countWastedStream() *connError {
	if c.link != nil || c.server == nil {
		return nil
	}
	now, g := c.loop.Now(), &c.flood
	g.wasted = max(0, g.wasted-now.Sub(g.updated).Seconds()*wastedPerSecond) + 1
	g.updated = now
	if g.wasted > wastedBurst {
		return &connError{codeEnhanceYourCalm, "too many streams that were reset at once or malformed"}
	}
	return nil
}

// countServedStream allows one more wasted stream for each one that completes.
func (c *Conn) countServedStream() { c.flood.wasted = max(0, c.flood.wasted-1) }
