package outbound

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/orca"
	"github.com/outrigger-mesh/outrigger/lb"
)

// attempt is one try of a balanced request at one endpoint. It implements exchange.Feedback, to tell
// the balancer how the endpoint did.
type attempt struct {
	request  *balanced
	endpoint *mesh.Endpoint
	pick     lb.Pick
	// picked is false for the request's last resort, which the balancer did not choose.
	picked bool
	// insist is set if there is no better place to go.
	insist bool
}

func (a *attempt) OnHead(head *message.Head) {
	a.reportReply(lb.Reply{Load: int(head.Terms.Load), Streams: int(head.Terms.Streams), Combined: !head.Terms.StreamsApart})
	a.reportUtilization(head.Fields)
	if b := a.request; b.exchange.Head().Version != message.Opaque {
		b.target.FilterReply(head)
		// A server's Connection: close is not passed on for a Service. It would only make the client reconnect
		// to be balanced again, which each of its requests is anyway.
		head.Last = head.Last && b.conn.ToOnePod()
	}
}

func (a *attempt) OnTrailers(fields []message.Field) { a.reportUtilization(fields) }

// reportReply tells the balancer of a reply or a hand-back, and of the load that came with it over a link.
func (a *attempt) reportReply(reply lb.Reply) {
	if !a.picked {
		return
	}
	if a.endpoint.Identity == "" {
		reply.Load = -1
	}
	c := a.request.cluster
	c.Balancer.Replied(c.server.loop.Now(), a.pick, reply)
}

// reportUtilization passes on the application's own ORCA report, which only the weighted balancer uses.
func (a *attempt) reportUtilization(fields []message.Field) {
	if c := a.request.cluster; a.picked && c.Call.Balancing.Algorithm == lb.Weighted {
		if load, ok := orca.Parse(fields); ok {
			c.Balancer.Report(c.server.loop.Now(), a.pick, load)
		}
	}
}

func (a *attempt) OnEnd(result exchange.Result) {
	b, why := a.request, result.Failure
	handedBack := why.Reason == failure.Busy || why.Reason == failure.Draining
	if handedBack || why.Reason == failure.Shed {
		a.reportReply(lb.Reply{Load: int(why.Load), Streams: -1})
	}
	if (handedBack || why.Stalled) && !a.insist {
		b.lastResort = a.endpoint
	}
	if !a.picked {
		return
	}
	outcome := a.outcome(&result)
	switch {
	case outcome == lb.Failure || outcome == lb.TimedOut:
		b.cluster.NoteFault(a.endpoint, why, result.Status, result.GRPCStatus)
	case outcome == lb.Unreachable || outcome == lb.Overloaded || why.Reason == failure.NotAllowed:
		b.cluster.NoteFailure(a.endpoint, why)
	}
	b.cluster.Balancer.Done(b.conn.server.loop.Now(), a.pick, outcome)
}

// outcome is the balancer's view of a result: what, if anything, it says about the backend.
func (a *attempt) outcome(result *exchange.Result) lb.Outcome {
	switch why := &result.Failure; {
	case why.Reason == failure.Busy:
		return lb.HandedBackBusy
	case why.Reason == failure.Draining:
		return lb.HandedBackDraining
	case why.Reason == failure.Shed:
		return lb.Overloaded
	case why.Reason.Unreachable():
		return lb.Unreachable
	case result.Status >= 500 && result.ClientClosed:
		return lb.Cancelled
	case result.GRPCStatus == failure.Timeout.GRPCStatus():
		return lb.TimedOut
	case result.Status >= 500 || failure.IsGRPCServerFault(result.GRPCStatus):
		return lb.Failure
	case a.request.unconfirmed:
		return lb.Cancelled
	case why.Reason == failure.None || result.Tunnel:
		return lb.Success // a reset is an ordinary end for a byte stream
	case why.Reason.Side() != failure.Backend || why.Reason == failure.Refused || why.Progress == failure.SentOnReused:
		return lb.Cancelled
	case why.Reason == failure.Timeout:
		return lb.TimedOut
	default:
		return lb.Failure
	}
}
