package inbound

import (
	"fmt"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/mtls"
)

// refusal decides, before the application has seen a byte of a request, whether it is turned away.
// A caller that meant another pod hears that first, since this pod's policy does not concern it.
func (c *conn) refusal(head *message.Head) failure.Failure {
	handBack := c.handBackReason(&head.Terms)
	if handBack != failure.WrongPod {
		if denial := c.Denial(); denial.Reason != failure.None {
			return denial
		}
	}
	return failure.Failure{Reason: handBack}
}

// Denial applies the rules on who may call, as they are now. They are about the caller, and hold for all its requests.
func (c *conn) Denial() failure.Failure {
	self, receiving := c.server.pod.Self, &c.server.pod.Receiving
	switch {
	case !receiving.Strict || receiving.PlaintextPorts.Contains(c.Dialed.Port()):
		return failure.Failure{}
	case c.Identity == "":
		return failure.Failure{Reason: failure.MTLSRequired}
	case c.allowedUnder == self:
		return failure.Failure{}
	}
	// An identity of another form has no namespace, and so passes only if there is no allow-from.
	namespace, account, _ := mtls.Account(c.Identity)
	if !receiving.Allows(namespace, account) {
		return failure.Failure{Reason: failure.NotAllowed, Detail: fmt.Sprintf("allow-from of %s does not list %s", self.Pod, c.Identity)}
	}
	c.allowedUnder = self
	return failure.Failure{}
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
