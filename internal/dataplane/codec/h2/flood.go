package h2

import "time"

const (
	// maxUnreadReplies bounds the answers that we queue for a peer that is not reading.
	maxUnreadReplies = 10_000
	// A stream is wasted if it is malformed, or is reset in the same read that opened it: it costs us work and
	// can be of no use to the client. Ordinary cancellation comes later and is not counted.
	wastedBurst     = 1000
	wastedPerSecond = 100
	// A change of the initial window visits every open stream. gRPC makes a few dozen changes as it
	// measures a connection, and these allow a hundred even with the most streams.
	visitsBurst     = 100 * MaxStreams
	visitsPerSecond = 10 * MaxStreams
)

// floodGuard bounds the work that a peer can cause without sending real requests.
type floodGuard struct {
	unread         int
	wasted, visits leakyBucket
}

// leakyBucket is a count that drains at a steady rate.
type leakyBucket struct {
	level   float64
	updated time.Time
}

func (b *leakyBucket) add(now time.Time, amount, drainPerSecond float64) {
	b.level = max(0, b.level-now.Sub(b.updated).Seconds()*drainPerSecond) + amount
	b.updated = now
}

// countWindowChange counts the work of a SETTINGS frame that changes the initial window.
func (c *Conn) countWindowChange() *connError {
	c.flood.visits.add(c.loop.Now(), float64(c.streams.count), visitsPerSecond)
	if c.flood.visits.level > visitsBurst {
		return &connError{codeEnhanceYourCalm, "too many changes of the initial window"}
	}
	return nil
}

// countControlFrame counts a frame that the peer obliges us to answer.
func (c *Conn) countControlFrame() *connError {
	if c.socket.Blocked() {
		c.flood.unread++
		if c.flood.unread > maxUnreadReplies+2*c.streams.count {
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
	c.flood.wasted.add(c.loop.Now(), 1, wastedPerSecond)
	if c.flood.wasted.level > wastedBurst {
		return &connError{codeEnhanceYourCalm, "too many streams that were reset at once or malformed"}
	}
	return nil
}

// countServedStream allows one more wasted stream for each one that completes.
func (c *Conn) countServedStream() { c.flood.wasted.level = max(0, c.flood.wasted.level-1) }
