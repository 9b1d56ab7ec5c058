package pool

import "time"

// rememberIdleTimeout is how long a pool goes by its server's closing an idle connection.
const rememberIdleTimeout = time.Minute

// idleTimeout is what a pool has seen of its server's closing idle HTTP/1 connections before we do.
type idleTimeout struct {
	// after is how long the last such connection had been idle, and seen is when it was closed.
	after time.Duration
	seen  time.Time
}

func (t idleTimeout) known(now time.Time) bool { return now.Sub(t.seen) < rememberIdleTimeout }

// nearIdleTimeout reports whether the server may be about to close even the newest idle connection. A client that
// keeps its own connection busy never meets that moment, but its requests are spread over several of ours.
func (p *Pool) nearIdleTimeout() bool {
	now := p.set.loop.Now()
	if p.private || !p.idleTimeout.known(now) {
		return false
	}
	newest, oldest := now.Sub(p.idle[len(p.idle)-1].IdleSince()), now.Sub(p.idle[0].IdleSince())
	// A connection that has lasted much longer shows that the close was no timeout, but perhaps a reload.
	return newest >= p.idleTimeout.after/2 && oldest <= 2*p.idleTimeout.after
}
