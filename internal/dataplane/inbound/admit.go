package inbound

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/access"
)

// grant returns what the policy, as it is now, says of this connection's caller.
func (c *conn) grant() *access.Grant {
	return c.server.pod.Access.Refresh(&c.lastGrant, c.Identity, c.Peer.Addr(), c.Dialed.Port())
}

// AnswersWithoutBackend is false, since requests go to the same application as TCP does.
func (c *conn) AnswersWithoutBackend() bool { return false }

// OnSilent counts a refused caller that was waiting for the application to speak first.
func (c *conn) OnSilent() failure.Failure {
	why := c.grant().Denial()
	if why.Reason != failure.None {
		c.grant().CountRefusal(c.server.loop.Now(), why)
	}
	return why
}

// violation says why the policy does not allow a request, if it does not. If it is a TCP stream whose
// requests are parsed and judged later, it is enough that its caller may send some.
func (c *conn) violation(head *message.Head, judgedLater bool) failure.Failure {
	if judgedLater {
		return c.grant().Denial()
	}
	return c.grant().Check(head)
}

// turnAway decides, before the application has seen a byte of a request, whether it is refused or handed back.
// A caller that meant another pod hears that first, since this pod's policy does not concern it.
func (c *conn) turnAway(head *message.Head) failure.Failure {
	handBack := c.handBackReason(&head.Terms)
	if handBack != failure.WrongPod {
		if why := c.violation(head, c.willParse(head)); why.Reason != failure.None {
			c.grant().CountRefusal(c.server.loop.Now(), why)
			return why
		}
	}
	return failure.Failure{Reason: handBack}
}

// applyLimits applies the rate limits to a request that nothing else turns away, and adds it to the pod's list of callers.
func (c *conn) applyLimits(head *message.Head) failure.Failure {
	if c.willParse(head) {
		return failure.Failure{}
	}
	return c.grant().Admit(c.server.loop.Now(), head)
}

// handBackReason says why a request over a link should go to another backend, if it should.
func (c *conn) handBackReason(terms *message.Terms) failure.Reason {
	switch state := c.server.pod; {
	case !c.Linked():
		return failure.None
	case terms.PodUID != "" && state.Self.UID != "" && terms.PodUID != state.Self.UID:
		return failure.WrongPod
	case terms.Insist:
		return failure.None
	case state.Draining:
		return failure.Draining
	case terms.Refusable && c.Load() > terms.Load:
		return failure.Busy
	default:
		return failure.None
	}
}
