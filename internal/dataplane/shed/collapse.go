package shed

import "time"

const (
	// A collapse is at least collapseRequests abandoned requests, spread over collapseSpan with no gap that
	// long. Clients that all hang up at one moment have been restarted, and have not timed out.
	collapseRequests = 12
	collapseSpan     = time.Second
	// A request that is abandoned after longer than this is taken for a long poll or a stream.
	longestPatience = 6 * time.Second
)

// collapse finds the overload that the curve cannot show, because clients give up before their replies
// come: most requests are abandoned, and none is answered quickly.
type collapse struct {
	first, last       time.Duration
	requests, answers int
	// waited is the sum of the abandoned requests' ages.
	waited time.Duration
}

func (c *collapse) abandoned(now, age time.Duration) {
	if age > longestPatience {
		return
	}
	if c.requests == 0 || now-c.last >= collapseSpan {
		*c = collapse{first: now}
	}
	c.requests++
	c.waited += age
	c.last = now
}

func (c *collapse) answered(latency time.Duration) {
	if c.requests == 0 {
		return
	}
	c.answers++
	quick := latency < c.patience()/2
	// In a queue that is about as long as the clients' patience, answers and timeouts are mixed.
	if quick || c.answers > collapseRequests+4*c.requests {
		*c = collapse{}
	}
}

func (c *collapse) certain() bool {
	return c.requests >= collapseRequests && c.last-c.first >= collapseSpan && 4*c.requests >= c.answers
}

// patience is how long the clients waited.
func (c *collapse) patience() time.Duration { return c.waited / time.Duration(c.requests) }
