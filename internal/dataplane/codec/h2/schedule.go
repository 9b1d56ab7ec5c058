package h2

import (
	"slices"
	"time"
)

// Streams share a connection's output and its flow-control window. A stream with little to send goes
// before those with much, which take turns, so that a large body does not hold small requests up.

const (
	// A stream is light if its whole body so far fits lightBody, or if it has only lightMessage to send.
	lightBody    = 32 << 10
	lightMessage = 1 << 10
	// turnBytes is what a stream may write before the next one that waits.
	turnBytes = 2 * maxFrameSize
	// One turn in heavyEvery is for a heavy stream, so that light ones cannot starve it.
	heavyEvery = 8

	// Some servers, such as Go's, give the connection credit only as their handlers read. One body that is
	// read late would then use up the window for all. So heavy streams leave the last 1/16 of it to light ones,
	// up to maxLightReserve. Windows below minSharedWindow are not divided: their servers may give
	// no credit until all is used.
	maxLightReserve = 64 << 10
	minSharedWindow = 256 << 10
	// starvedAfter is how long the connection's window may stay nearly used up before new streams go elsewhere.
	starvedAfter = 25 * time.Millisecond
)

// isLight reports whether the stream counts as light, with that many bytes to send.
func (s *Stream) isLight(unsent int) bool {
	return unsent <= lightMessage || s.sentBytes+int64(unsent) <= lightBody
}

// sharesBackend reports whether this is a connection to an application, which carries the requests of many clients.
func (c *Conn) sharesBackend() bool { return c.server == nil && c.link == nil }

// usableWindow is how much of the connection's window a stream may use.
func (c *Conn) usableWindow(light bool) int64 {
	if light || !c.sharesBackend() || c.widestSendWindow < minSharedWindow {
		return c.sendWindow
	}
	return c.sendWindow - min(c.widestSendWindow/16, maxLightReserve)
}

// changeSendWindow applies credit, or the negative size of what was sent.
func (c *Conn) changeSendWindow(change int64) {
	c.sendWindow += change
	c.widestSendWindow = max(c.widestSendWindow, c.sendWindow)
	if c.sendWindow > min(c.widestSendWindow/8, 2*maxLightReserve) {
		c.windowLowSince = time.Time{}
	} else if c.windowLowSince.IsZero() {
		c.windowLowSince = c.loop.Now()
	}
}

// starved reports whether the bodies of open streams are keeping the connection's window from new ones.
func (c *Conn) starved() bool {
	return !c.windowLowSince.IsZero() && c.sharesBackend() && c.ready && c.streams.count > 0 &&
		c.loop.Now().Sub(c.windowLowSince) > starvedAfter
}

// waitForConnection queues a stream that has data and credit of its own.
func (s *Stream) waitForConnection() {
	if s.pending.Len() == 0 || s.sendWindow <= 0 || s.waiting {
		return
	}
	c := s.conn
	queue := &c.waitingHeavy
	if s.isLight(s.pending.Len()) {
		queue = &c.waitingLight
	}
	if len(*queue) > 2*c.streams.count {
		// A stream that ends while it waits stays in the queue, and if the peer gives no credit nothing else removes it.
		*queue = slices.DeleteFunc(*queue, (*Stream).removed)
	}
	s.waiting, *queue = true, append(*queue, s)
}

// resumeWaiting gives the waiting streams their turns, for as long as the connection takes more.
func (c *Conn) resumeWaiting() {
	for {
		light := len(c.waitingLight) > 0 && c.usableWindow(true) > 0
		heavy := len(c.waitingHeavy) > 0 && c.usableWindow(false) > 0
		if !light && !heavy || c.socket.Congested() {
			return
		}
		c.turns++
		queue := &c.waitingLight
		if heavy && (!light || c.turns%heavyEvery == 0) {
			queue = &c.waitingHeavy
		}
		s := (*queue)[0]
		(*queue)[0], *queue = nil, (*queue)[1:]
		s.waiting = false
		s.sendPending(turnBytes)
	}
}
