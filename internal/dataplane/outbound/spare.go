package outbound

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
	"github.com/outrigger-mesh/outrigger/lb"
)

// maxSheds is how many backends may shed one request. It is low because a caller that seldom calls does not
// know which of them have room, and would otherwise try them all when none has.
const maxSheds = 3

// pickSpare picks another backend only if it has room, as far as this pod knows.
func (b *balanced) pickSpare(a *attempt, tried []lb.Pick) {
	a.pick, a.picked = b.target.PickSpare(b.conn.server.loop.Now(), &b.conn.picking, b.exchange.Head(), tried)
	if a.picked {
		a.endpoint = b.cluster.Endpoints[a.pick.Index]
	}
}

func countSheds(attempts []report.Attempt) (sheds int) {
	for i := range attempts {
		if attempts[i].Failure.Reason == failure.Shed && !attempts[i].Lost {
			sheds++
		}
	}
	return sheds
}

// nextAfterShed is Next for a request that has been shed. With no room anywhere it fails at once, whatever
// retry-on says: more attempts would add to the overload.
func (b *balanced) nextAfterShed(a *attempt, sheds int) (exchange.Hop, failure.Failure) {
	if sheds < maxSheds {
		b.pickSpare(a, b.tried)
	}
	if !a.picked && b.hasLiveLastResort() {
		b.useLastResort(a)
	}
	if a.endpoint == nil {
		return exchange.Hop{}, lastFailure(b.exchange.EarlierAttempts())
	}
	return a.hop(a), failure.Failure{}
}

// hop is for an attempt that may not be handed back as busy.
func (a *attempt) hop(feedback exchange.Feedback) exchange.Hop {
	terms := message.Terms{PodUID: a.endpoint.UID, Insist: a.insist}
	return exchange.Hop{Pool: a.request.cluster.pool(a.endpoint), Endpoint: a.endpoint, Terms: terms, CanFailOver: !a.insist, Feedback: feedback}
}
