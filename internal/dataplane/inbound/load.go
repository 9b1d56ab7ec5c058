package inbound

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
	"github.com/outrigger-mesh/outrigger/lb"
)

// loadCounter counts one attempt in its port's load, and tells a caller's sidecar of that load with
// the reply. It implements exchange.Feedback, and is recycled when the attempt ends.
type loadCounter struct {
	conn *conn
	job  lb.Job
}

func (c *conn) countLoad(head *message.Head) *loadCounter {
	counter := c.server.loadCounters.Get()
	counter.conn = c
	c.port.Load.Begin(c.server.loop.Now(), &counter.job, head.Terms.LongLived || head.OpensStream())
	return counter
}

// Load returns the port's requests in flight that are work, and not long-lived streams.
func (c *conn) Load() int32 {
	work, _ := c.port.Load.Count(c.server.loop.Now())
	return int32(work)
}

func (l *loadCounter) OnHead(head *message.Head) {
	c := l.conn
	work, streams := c.port.Load.Replied(c.server.loop.Now(), &l.job)
	if c.Linked() {
		head.Terms = message.Terms{Load: int32(work), Streams: int32(streams), StreamsApart: true}
	}
}

func (l *loadCounter) OnTrailers([]message.Field) {}

func (l *loadCounter) OnEnd(result exchange.Result) {
	c := l.conn
	if result.Status != 0 && !result.Tunnel {
		c.port.NoteLatency(min(result.Duration, longestRefusalDelay))
	}
	c.port.Load.End(c.server.loop.Now(), &l.job)
	l.conn = nil
	c.server.loadCounters.Put(l)
}
