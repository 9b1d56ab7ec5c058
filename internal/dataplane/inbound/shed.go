package inbound

import (
	"fmt"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/shed"
)

// shedding is the upstream of a request under shed: auto. It asks the port's limiter before the first
// attempt, and tells the limiter what became of the request.
type shedding struct {
	exchange.Upstream
	conn     *conn
	exchange *exchange.Exchange
	// limiter is nil unless it has admitted the request and has not yet heard of an answer.
	limiter *shed.Limiter
	ticket  shed.Ticket
	// feedback is the wrapped upstream's, and may be nil.
	feedback exchange.Feedback
}

// guard wraps an upstream if the receiving policy sheds.
func (c *conn) guard(upstream exchange.Upstream) exchange.Upstream {
	if !c.server.pod.Receiving.Shed {
		return upstream
	}
	return &shedding{Upstream: upstream, conn: c}
}

// Next implements exchange.Upstream. The limiter is asked here and not in Begin, so that it hears only of the
// requests that the rest of the receiving policy has let through.
func (g *shedding) Next(x *exchange.Exchange) (exchange.Hop, failure.Failure) {
	if len(x.EarlierAttempts()) == 0 && mayShed(x.Head()) {
		if why := g.admit(x); why.Reason != failure.None {
			return exchange.Hop{}, why
		}
	}
	hop, why := g.Upstream.Next(x)
	g.feedback, hop.Feedback = hop.Feedback, g
	return hop, why
}

func (g *shedding) admit(x *exchange.Exchange) failure.Failure {
	s := g.conn.server
	limiter, now := g.conn.port.Limiter(), s.loop.Now()
	ticket, admitted := limiter.Admit(now)
	if !admitted {
		s.observer.Limit(report.LimitShed)
		detail := fmt.Sprintf("the application already has the %d requests that it can answer in good time", limiter.Limit(now))
		return failure.Failure{Reason: failure.Shed, Refusable: x.Head().Terms.Refusable, Detail: detail}
	}
	g.exchange, g.limiter, g.ticket = x, limiter, ticket
	return failure.Failure{}
}

// mayShed leaves out byte streams, whose work cannot be seen, and health checks: a backend that failed
// those would be taken out of use, and leave its load to the others.
func mayShed(head *message.Head) bool {
	agent, _ := head.Get("user-agent")
	healthCheck := agent == "outrigger-health-check" || strings.HasPrefix(agent, "kube-probe/")
	return head.Version != message.Opaque && !head.Tunnel && !healthCheck
}

func (g *shedding) OnHead(head *message.Head) {
	g.answered()
	if g.feedback != nil {
		g.feedback.OnHead(head)
	}
}

func (g *shedding) OnTrailers(fields []message.Field) {
	if g.feedback != nil {
		g.feedback.OnTrailers(fields)
	}
}

func (g *shedding) OnEnd(result exchange.Result) {
	if result.Failure.Reason == failure.ClientGone {
		g.abandoned()
		g.limiter = nil
	}
	if g.feedback != nil {
		g.feedback.OnEnd(result)
	}
}

// OnHalfClose implements exchange.HalfCloseObserver. A FIN is all that is seen of an HTTP/1 client's timeout.
func (g *shedding) OnHalfClose() { g.abandoned() }

// Done implements exchange.Upstream. A request that the application failed has left its queue too.
func (g *shedding) Done(x *exchange.Exchange) {
	g.answered()
	g.Upstream.Done(x)
}

func (g *shedding) answered() {
	if g.limiter != nil {
		g.limiter.Answered(g.conn.server.loop.Now(), &g.ticket)
		g.limiter = nil
	}
}

// abandoned leaves out a client that was still sending, since it was not waiting for the application.
func (g *shedding) abandoned() {
	if g.limiter != nil && g.exchange.RequestEnded() {
		g.limiter.Abandoned(g.conn.server.loop.Now(), &g.ticket)
	}
}
