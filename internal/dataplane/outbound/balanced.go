package outbound

import (
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/route"
	"github.com/outrigger-mesh/outrigger/lb"
)

// balanced is the upstream of one request to a Service or pod: a route chooses a cluster, and the
// cluster's balancer chooses the endpoint for each attempt.
type balanced struct {
	conn     *conn
	exchange *exchange.Exchange
	// target and cluster are nil until a route has matched.
	target  *route.Target
	cluster *cluster
	timeout time.Duration
	// refusedLogin is set for a request that OnBoundLogin has routed already, and that goes to no backend.
	refusedLogin *route.Target

	attempt attempt
	tried   []lb.Pick
	// lastResort is a backend that was passed over but is alive, for when all others have failed.
	lastResort *mesh.Endpoint

	// copies holds the request's mirrors.
	copies copies

	// mirrored is set if the request is itself a copy.
	mirrored bool
	// counted is set while the request holds a place under max-in-flight.
	counted bool
	// unconfirmed is set while the connection is only a guess that the backend speaks first.
	unconfirmed bool
}

// Begin implements exchange.Upstream.
func (b *balanced) Begin(x *exchange.Exchange) {
	if b.refusedLogin != nil {
		b.refuseLogin(x)
		return
	}
	s, head := b.conn.server, x.Head()
	target := b.conn.route(head)
	if target == nil || target.Cluster == nil {
		b.answer(x, target)
		return
	}
	b.exchange = x
	b.aim(target)
	if b.prefersFallback() {
		b.aim(target.Fallback)
	}
	for _, drop := range b.cluster.Config.Drops {
		if s.table.Random.Float64() < drop.Share {
			x.Finish(failure.Failure{Reason: failure.Dropped, Detail: drop.Category})
			return
		}
	}
	if head.Version != message.Opaque {
		if target.Mirrors != nil {
			b.startMirrors(target.Mirrors)
		}
		target.FilterRequest(head)
		b.timeout = b.target.Call.Timeout
		if b.timeout > 0 {
			x.SetDeadline(b.timeout, b.timeOut)
		}
	}
	if b.unconfirmed {
		b.forward() // it takes no place under max-in-flight yet, since it may well be dropped again
		return
	}
	b.cluster.admit(b)
}

// aim settles the target of the request's next attempts.
func (b *balanced) aim(target *route.Target) {
	b.target, b.cluster = target, b.conn.server.clusters[target.Cluster]
	b.exchange.SetCluster(b.cluster.Config.Name, target.Routing)
}

// answer ends a request that goes to no cluster. target is nil if no route takes it.
func (b *balanced) answer(x *exchange.Exchange, target *route.Target) {
	if target == nil {
		x.Finish(failure.Failure{Reason: failure.NoRoute, Unimplemented: b.conn.destination.HasRules})
		return
	}
	x.SetCluster("", target.Routing)
	if target.Route.Action == mesh.Respond {
		x.Answer(target.Answer(x.Head(), b.conn.Dialed))
		return
	}
	x.Finish(failure.Failure{Reason: failure.InvalidBackend, Detail: target.Invalid()})
}

func (b *balanced) refuseLogin(x *exchange.Exchange) {
	target := b.refusedLogin
	if target.Cluster == nil {
		b.answer(x, target)
		return
	}
	x.SetCluster("", target.Routing)
	x.Finish(failure.Failure{
		Reason: failure.InvalidBackend,
		Detail: "the rule changes headers or the URL, which cannot be done on a connection with an NTLM or Negotiate login",
	})
}

// Confirm implements downstream.Speculative. The backend is connected already, so it is too late to queue.
func (b *balanced) Confirm(*exchange.Exchange) {
	if b.cluster.Full() {
		b.overflow()
		return
	}
	b.unconfirmed, b.counted = false, true
	b.cluster.InFlight++
}

func (b *balanced) forward() {
	call := &b.target.Call
	plan := exchange.Plan{
		Resend: exchange.ResendToAnyBackend,
		Retry:  exchange.Retry{On: &call.RetryOn, Most: call.Retries, Budget: b.cluster.Balancer, Backoff: b.target.Route.Backoff},

		Hedging:      b.hedging(),
		Reachability: b.conn.destination,
	}
	if b.exchange.Head().Version != message.Opaque {
		plan.AttemptTimeout, plan.TimesWholeReply = b.target.Route.AttemptTimeout, b.target.Route.Rule != nil
	}
	b.exchange.Forward(plan)
}

func (b *balanced) timeOut() {
	b.exchange.Finish(failure.Failure{Reason: failure.Timeout, Detail: "the request took longer than " + b.timeout.String()})
}

func (b *balanced) overflow() { b.exchange.Finish(b.noteOverflow()) }

func (b *balanced) noteOverflow() failure.Failure {
	b.conn.server.observer.Limit(report.LimitInFlight)
	return failure.Failure{Reason: failure.Overloaded, Detail: "max-in-flight is reached and its queue did not clear"}
}

// Next implements exchange.Upstream.
func (b *balanced) Next(x *exchange.Exchange) (exchange.Hop, failure.Failure) {
	a := &b.attempt
	if a.picked {
		b.tried = append(b.tried, a.pick)
	}
	*a = attempt{request: b}
	if sheds := countSheds(x.EarlierAttempts()); sheds > 0 {
		return b.nextAfterShed(a, sheds)
	}
	if b.prefersFallback() {
		return b.nextAtFallback(x)
	}
	mayDetour := b.mayDetour()
	if mayDetour && b.skipsEndpoints() {
		return b.takeDetour(), failure.Failure{}
	}
	b.pickEndpoint(a)
	if !a.picked {
		if mayDetour && !b.hasLiveLastResort() {
			return b.takeDetour(), failure.Failure{}
		}
		b.useLastResort(a)
	}
	if a.endpoint == nil && b.fallbackHasEndpoints() {
		return b.nextAtFallback(x)
	}
	if a.endpoint == nil && b.keepsWaiting() {
		b.pickAgain(a)
	}
	if a.endpoint == nil {
		return exchange.Hop{}, lastFailure(x.EarlierAttempts())
	}
	terms := message.Terms{PodUID: a.endpoint.UID, Insist: a.insist}
	terms.LongLived = a.picked && a.pick.LongLived
	if a.picked && a.pick.BusyAbove >= 0 {
		terms.Refusable, terms.Load = true, int32(a.pick.BusyAbove)
	}
	canFailOver := !a.insist || mayDetour || b.fallbackHasEndpoints()
	return exchange.Hop{Pool: b.cluster.pool(a.endpoint), Endpoint: a.endpoint, Terms: terms, CanFailOver: canFailOver, Feedback: a}, failure.Failure{}
}

// useLastResort gives an attempt the backend that was passed over, if there is one, and asks it to serve.
func (b *balanced) useLastResort(a *attempt) {
	a.endpoint, a.insist = b.lastResort, true
	b.lastResort = nil
}

// pickEndpoint asks the balancer, which offers a backend again once all have been tried. One that
// could not be reached is not worth that, and one that was draining is then asked to serve anyway.
func (b *balanced) pickEndpoint(a *attempt) {
	now := b.conn.server.loop.Now()
	a.pick, a.picked = b.target.Pick(now, &b.conn.picking, b.exchange.Head(), b.tried)
	if !a.picked {
		return
	}
	a.endpoint, a.insist = b.cluster.Endpoints[a.pick.Index], a.pick.LastResort
	switch earlier := earlierFailure(b.exchange.EarlierAttempts(), a.endpoint); {
	case earlier.Unreachable():
		b.cluster.Balancer.Done(now, a.pick, lb.Cancelled)
		a.picked = false
	case earlier == failure.Draining:
		a.insist = true
	}
}

func earlierFailure(attempts []report.Attempt, e *mesh.Endpoint) failure.Reason {
	for _, a := range slices.Backward(attempts) {
		if a.Endpoint.ID == e.ID {
			return a.Failure.Reason
		}
	}
	return failure.None
}

func lastFailure(attempts []report.Attempt) failure.Failure {
	for _, a := range slices.Backward(attempts) {
		if a.Failure.Reason != failure.None {
			return a.Failure
		}
	}
	return failure.Failure{Reason: failure.NoEndpoints}
}

// Done implements exchange.Upstream.
func (b *balanced) Done(*exchange.Exchange) {
	if b.cluster != nil {
		b.cluster.release(b)
	}
	b.copies.originalEnded()
	b.conn.server.loop.Recycle(b)
}

// Recycle implements loop.Recyclable.
func (b *balanced) Recycle() {
	s := b.conn.server
	*b = balanced{}
	s.free.Put(b)
}
