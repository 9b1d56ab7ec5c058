package exchange

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const (
	// maxAttempts bounds all attempts together. It is high because in a rollout a stale list can hold
	// many backends that hand everything back.
	maxAttempts = 32
	// maxRefusals bounds the resends after a backend turned the request away unprocessed.
	maxRefusals = 8
	// maxStaleResends bounds the resends after a reused connection died with the request on it. It is
	// low because the request itself may be what kills the backend.
	maxStaleResends = 2
	// A retry waits a random time of up to retryPause, doubled for each earlier one, up to maxRetryPause.
	retryPause    = 25 * time.Millisecond
	maxRetryPause = 250 * time.Millisecond
)

// history is what became of an exchange's earlier attempts.
type history struct {
	attempts []report.Attempt
	// furthest is the furthest that any of them got.
	furthest                         failure.Progress
	refusals, staleFailures, retries uint8
}

func (h *history) count(why failure.Failure) {
	h.furthest = max(h.furthest, why.Progress)
	switch {
	case why.Progress == failure.SentOnReused:
		h.staleFailures++
	case why.Progress.Unprocessed() && (why.Reason == failure.Refused || why.Reason == failure.Overloaded):
		h.refusals++
	}
}

// metClosingConnection reports whether an attempt met a connection that was closing, as other idle ones may be.
func (h *history) metClosingConnection() bool { return h.refusals > 0 || h.staleFailures > 0 }

// EarlierAttempts returns the attempts that have ended, the oldest first.
func (x *Exchange) EarlierAttempts() []report.Attempt { return x.history.attempts }

// recordAttempt ends an attempt that another is to follow.
func (x *Exchange) recordAttempt(why failure.Failure) {
	x.history.attempts = append(x.history.attempts, x.endAttempt(why))
	x.status, x.grpcStatus = 0, NoGRPCStatus
}

func (x *Exchange) attemptFailed(why failure.Failure) {
	x.countOversize(why)
	if x.halfClosed && why.Reason == failure.BackendReset && !why.Progress.Unprocessed() {
		// Most servers take a client's FIN to mean that it has given up, and hang up in turn.
		why = failure.Failure{Reason: failure.ClientGone, Progress: failure.Sent, Detail: "the client closed its side, and the backend then hung up"}
	}
	x.attempt.failed = true
	x.history.count(why)
	switch {
	case x.racing():
		x.yieldToHedge(why)
	case x.mayResend(why):
		x.recordAttempt(why)
		x.startAttempt()
	case x.policyRetriesFailure(why) && x.takeRetry():
		x.retryAfterPause(why)
	default:
		x.giveUp(why)
	}
}

func (x *Exchange) canAttemptAgain() bool {
	return !x.replay.dropped && len(x.history.attempts)+1 < maxAttempts
}

// mayResend decides on what needs no retry policy: a request goes again if it provably was not
// processed, or if it is idempotent and met a connection that was already dying.
func (x *Exchange) mayResend(why failure.Failure) bool {
	anyBackend := x.plan.Resend == ResendToAnyBackend
	switch {
	case x.plan.Resend == NeverResend || !x.canAttemptAgain():
		return false
	case why.Progress == failure.SentOnReused:
		return x.head.Idempotent() && x.history.staleFailures <= maxStaleResends
	case !why.Progress.Unprocessed() || why.Reason == failure.NotAllowed || why.Reason == failure.NoCertificate:
		return false
	case why.Reason == failure.Refused:
		return x.history.refusals <= maxRefusals
	case why.Reason == failure.Overloaded:
		return anyBackend && x.history.refusals <= maxRefusals
	default:
		return anyBackend
	}
}

// policyAllowsRetry reports whether the request is of a kind that may be retried, and has retries left.
// A client that has closed its side has most likely given up, which may be just why the attempt failed.
func (x *Exchange) policyAllowsRetry() bool {
	retry := &x.plan.Retry
	return int(x.history.retries) < retry.Most && x.canAttemptAgain() && !x.halfClosed &&
		x.head.Version != message.Opaque && (x.head.Idempotent() || retry.On.NonIdempotent)
}

func (x *Exchange) policyRetriesFailure(why failure.Failure) bool {
	if !x.policyAllowsRetry() || why.Reason.Side() != failure.Backend {
		return false
	}
	on := x.plan.Retry.On
	return on.Reset || on.ListsStatus(why.Reason.HTTPStatus()) || x.head.IsGRPC() && on.ListsGRPCStatus(why.Reason.GRPCStatus())
}

// policyRetriesReply is asked when the head of a reply has just come.
func (x *Exchange) policyRetriesReply() bool {
	return x.policyAllowsRetry() && x.policyListsReply()
}

func (x *Exchange) policyListsReply() bool {
	on := x.plan.Retry.On
	return on.ListsStatus(x.status) || on.ListsGRPCStatus(x.grpcStatus)
}

// takeRetry takes one from the budget, and reports whether there was one.
func (x *Exchange) takeRetry() bool {
	allowed := x.plan.Retry.Budget.AllowRetry(x.factory.Loop.Now())
	if !allowed {
		x.factory.Observer.Limit(report.LimitRetryBudget)
	}
	return allowed
}

func (x *Exchange) retryAfterPause(why failure.Failure) {
	x.recordAttempt(why)
	x.pauseRequest()
	pause := x.drawPause()
	x.history.retries++
	x.factory.Loop.After(&x.ownTimers().wait, pause, x.startAttempt)
}

// drawPause returns the time to wait before the next retry. It is random, so that callers that failed together
// do not try again together.
func (x *Exchange) drawPause() time.Duration {
	doublings := min(x.history.retries, 4)
	var shortest, longest time.Duration
	if backoff := x.plan.Retry.Backoff; backoff != nil {
		shortest = min(backoff.Base<<doublings, backoff.Max)
		longest = shortest + shortest/4
	} else {
		longest = min(retryPause<<doublings, maxRetryPause)
	}
	return shortest + time.Duration(x.factory.Random.Int64N(int64(longest-shortest)+1))
}
