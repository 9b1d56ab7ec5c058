package exchange

import "github.com/outrigger-mesh/outrigger/internal/contract/failure"

// Reachability hears that a request found no backend to connect to.
type Reachability interface {
	// OnUnreachable must call tellClient soon, before it returns or later. Until then the request waits.
	OnUnreachable(tellClient func())
}

// giveUp finishes an exchange that will have no further attempt.
func (x *Exchange) giveUp(why failure.Failure) {
	noBackend := why.Reason == failure.NoEndpoints || why.Reason == failure.ConnectFailed || why.Reason == failure.NotListening
	if !noBackend || x.plan.Reachability == nil {
		x.Finish(why)
		return
	}
	if x.attempt.open {
		x.recordAttempt(why)
	}
	x.pauseRequest()
	// The exchange may finish for another reason meanwhile, and be recycled. It then has other timers.
	timers := x.ownTimers()
	x.plan.Reachability.OnUnreachable(func() {
		if x.timers == timers {
			x.Finish(why)
		}
	})
}
