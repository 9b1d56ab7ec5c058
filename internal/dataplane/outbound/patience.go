package outbound

import "time"

// connectPatience is about how long Linux lets connect() go unanswered.
const connectPatience = 2 * time.Minute

// keepsWaiting reports whether a request whose backends are all cut off should try them again. Without
// the sidecar its client would still be connecting, unless it had given up.
func (b *balanced) keepsWaiting() bool {
	attempts := b.exchange.EarlierAttempts()
	var waited time.Duration
	for _, a := range attempts {
		waited += a.Duration
	}
	return !b.mirrored && lastFailure(attempts).Stalled && waited < connectPatience && !b.conn.Socket.HungUp() && b.conn.destination.Owned()
}

// pickAgain forgets which backends have been tried.
func (b *balanced) pickAgain(a *attempt) {
	a.pick, a.picked = b.target.Pick(b.conn.server.loop.Now(), &b.conn.picking, b.exchange.Head(), nil)
	if a.picked {
		a.endpoint, a.insist = b.cluster.Endpoints[a.pick.Index], true
	}
}
