package dataplane

import (
	"slices"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/lb"
)

const (
	// maxAttempts bounds all attempts together. It is high because in a rollout a stale list can hold
	// many backends that hand everything back.
	maxAttempts = 32
	// maxRefusals bounds the resends after a connection turned out to be closing.
	maxRefusals = 8
	// maxStaleResends is low because the request itself may be what kills the backend.
	maxStaleResends = 2
	// A retry waits a random time of up to retryPause, doubled for each earlier one, up to maxRetryPause.
	retryPause    = 25 * time.Millisecond
	maxRetryPause = 250 * time.Millisecond
)

// history is what became of an exchange's earlier attempts.
type history struct {
	attempts []report.Attempt
	tried    []lb.Pick
	// furthest is the furthest that any of them got.
	furthest                        failure.Progress
	refusals, staleResends, retries uint8
}

func (h *history) earlierFailure(e *mesh.Endpoint) failure.Reason {
	for _, a := range slices.Backward(h.attempts) {
		if a.Endpoint.ID == e.ID {
			return a.Failure.Reason
		}
	}
	return failure.None
}

func (h *history) lastFailure() failure.Failure {
	for _, a := range slices.Backward(h.attempts) {
		if a.Failure.Reason != failure.None {
			return a.Failure
		}
	}
	return failure.Failure{Reason: failure.NoEndpoints}
}

// remember ends an attempt that another is to follow.
func (x *exchange) remember(why failure.Failure) {
	if x.attempt.picked {
		x.tried = append(x.tried, x.attempt.pick)
	}
	x.attempts = append(x.attempts, x.endAttempt(why))
	x.status, x.grpcStatus = 0, noGRPCStatus
}

func (x *exchange) attemptFailed(why failure.Failure) {
	x.client.proxy.countOversize(why)
	x.attempt.failed, x.furthest = true, max(x.furthest, why.Progress)
	if why.Progress == failure.HandedBack && (why.Reason == failure.Busy || why.Reason == failure.Draining) {
		x.noteReply(int(why.Load))
		if !x.attempt.insist {
			x.fallback = x.attempt.endpoint
		}
	}
	switch {
	case x.replayLost || x.probe || len(x.attempts)+1 >= maxAttempts:
		x.finish(why)
	case x.mayResend(why):
		x.remember(why)
		x.try()
	case x.target != nil && x.retriesOn(why) && x.mayRetry():
		x.retry(why)
	default:
		x.finish(why)
	}
}

// mayResend decides on what is done with no retry policy: a request goes again if it provably was
// not processed, or if it is idempotent and met a connection that was already dying.
func (x *exchange) mayResend(why failure.Failure) bool {
	switch {
	case why.Progress == failure.SentOnReused:
		x.staleResends++
		return x.head.Idempotent() && x.staleResends <= maxStaleResends
	case !why.Progress.Unprocessed() || why.Reason == failure.NotAllowed || why.Reason == failure.NoCertificate:
		return false
	case why.Reason == failure.Refused || why.Reason == failure.Overloaded:
		x.refusals++
		return x.refusals <= maxRefusals && (x.target != nil || why.Reason == failure.Refused)
	default:
		return x.target != nil
	}
}

// wantsNewConnection reports whether the last attempt met a pooled connection that was closing, as the others may be.
func (h *history) wantsNewConnection() bool { return h.refusals > 0 || h.staleResends > 0 }

func (x *exchange) retriesOn(why failure.Failure) bool {
	on := &x.target.call.RetryOn
	if why.Reason.Side() != failure.Backend {
		return false
	}
	return on.Reset || x.retriesStatus(why.Reason.HTTPStatus()) || x.head.IsGRPC() && hasCode(on.GRPCCodes, why.Reason.GRPCStatus())
}

func (x *exchange) retriesStatus(status int) bool {
	on := &x.target.call.RetryOn
	return on.ServerError && status/100 == 5 || slices.Contains(on.Statuses, status)
}

func (x *exchange) mayRetry() bool {
	call, p := &x.target.call, x.client.proxy
	if x.head.Version == message.Opaque || int(x.retries) >= call.Retries || !x.head.Idempotent() && !call.RetryOn.NonIdempotent {
		return false
	}
	if !x.target.cluster.balancer.AllowRetry(p.loop.Now()) {
		p.Observer.Limit(report.LimitRetryBudget)
		return false
	}
	return true
}

// retryAfterReply reports whether the reply whose head has just come is dropped for a retry.
func (x *exchange) retryAfterReply() bool {
	if x.target == nil || x.replayLost || len(x.attempts)+1 >= maxAttempts ||
		!x.retriesStatus(x.status) && !hasCode(x.target.call.RetryOn.GRPCCodes, x.grpcStatus) || !x.mayRetry() {
		return false
	}
	x.furthest = failure.Sent
	x.retry(failure.Failure{})
	return true
}

func (x *exchange) retry(why failure.Failure) {
	p := x.client.proxy
	x.remember(why)
	x.holdRequest()
	longest := min(retryPause<<min(x.retries, 4), maxRetryPause)
	x.retries++
	p.loop.After(&x.timers().wait, time.Duration(p.random.Int64N(int64(longest))), x.try)
}
