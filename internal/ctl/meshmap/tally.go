package meshmap

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/latency"
)

// amount is a number of calls. Sidecars count over different times, so shares are worked out from rates.
// The count says how much evidence there is.
type amount struct{ count, perSecond float64 }

func over(count uint64, seconds float64) amount {
	return amount{float64(count), float64(count) / max(seconds, 1)}
}

func (a amount) plus(b amount) amount { return amount{a.count + b.count, a.perSecond + b.perSecond} }

func (a amount) times(factor float64) amount { return amount{a.count * factor, a.perSecond * factor} }

func (a amount) shareOf(whole amount) float64 {
	if whole.perSecond == 0 {
		return 0
	}
	return a.perSecond / whole.perSecond
}

// byCause holds failures.
type byCause map[api.Cause]amount

func (c *byCause) add(cause api.Cause, a amount) {
	if a.count <= 0 {
		return
	}
	if *c == nil {
		*c = byCause{}
	}
	(*c)[cause] = (*c)[cause].plus(a)
}

func (c *byCause) merge(other byCause) {
	for cause, a := range other {
		c.add(cause, a)
	}
}

func (c byCause) sum() (total amount) {
	for _, a := range c {
		total = total.plus(a)
	}
	return total
}

func (c byCause) where(keep func(api.Cause) bool) byCause {
	kept := maps.Clone(c)
	maps.DeleteFunc(kept, func(cause api.Cause, _ amount) bool { return !keep(cause) })
	return kept
}

// ranked returns the causes, the most frequent first.
func (c byCause) ranked() []api.Cause {
	return slices.SortedFunc(maps.Keys(c), func(a, b api.Cause) int {
		return cmp.Or(cmp.Compare(c[b].perSecond, c[a].perSecond), cmp.Compare(a, b))
	})
}

const (
	// serverError is an application's failure whose status the sidecar did not report.
	serverError api.Cause = api.ServerError
	// abandoned is kept among the failures, though only the search for origins takes it for one.
	abandoned api.Cause = "abandoned"
	// unknownCause is a sidecar's failure whose reason it did not report.
	unknownCause api.Cause = "a sidecar's error"
)

func is(cause api.Cause, reasons ...failure.Reason) bool {
	return slices.ContainsFunc(reasons, func(r failure.Reason) bool { return string(cause) == r.String() })
}

func isApplications(cause api.Cause) bool {
	return cause == serverError || strings.HasPrefix(string(cause), "HTTP ") || strings.HasPrefix(string(cause), "gRPC ")
}

// mayBePassedOn reports whether a failure may be the echo of one in a call that the backend made in turn.
func mayBePassedOn(cause api.Cause) bool {
	return isApplications(cause) || cause == abandoned || is(cause, failure.Timeout, failure.BackendReset)
}

func problemOf(cause api.Cause) Problem {
	switch {
	case is(cause, failure.NotAllowed, failure.MTLSRequired, failure.RateLimited):
		return Refusing
	case is(cause, failure.NoEndpoints):
		return NoEndpoints
	case cause == abandoned:
		return Hanging
	}
	return Failing
}

func (p Problem) covers(cause api.Cause) bool { return problemOf(cause) == p }

// tally is calls in a form that can be added up.
type tally struct {
	calls           amount
	failed, retried byCause
	open            int
	latency         latency.Histogram
	// roughP50 and roughP99 are the highest of the percentiles that came without a histogram.
	roughP50, roughP99 float64
}

func (t *tally) merge(other *tally) {
	t.calls = t.calls.plus(other.calls)
	t.failed.merge(other.failed)
	t.retried.merge(other.retried)
	t.open += other.open
	t.latency.Merge(&other.latency)
	t.roughP50, t.roughP99 = max(t.roughP50, other.roughP50), max(t.roughP99, other.roughP99)
}

func (t *tally) attempts() amount { return t.calls.plus(t.retried.sum()) }

// faults returns the failed attempts that belong to a problem, whether or not a retry hid them.
func (t *tally) faults(p Problem) byCause {
	all := t.failed.where(p.covers)
	all.merge(t.retried.where(p.covers))
	return all
}

func (t *tally) faultShare(p Problem) float64 { return t.faults(p).sum().shareOf(t.attempts()) }

func (t *tally) figures() Figures {
	failed := t.failed.where(func(cause api.Cause) bool { return cause != abandoned })
	f := Figures{
		PerSecond: t.calls.perSecond, FailedShare: failed.sum().shareOf(t.calls), RetriedShare: t.retried.sum().shareOf(t.attempts()),
		P50Seconds: max(t.latency.Quantile(0.5).Seconds(), t.roughP50), P99Seconds: max(t.latency.Quantile(0.99).Seconds(), t.roughP99),
		Rough: t.roughP99 > 0, Open: t.open, AbandonedShare: t.failed[abandoned].shareOf(t.calls),
	}
	for _, cause := range failed.ranked() {
		f.Failures = append(f.Failures, CauseShare{cause, t.failed[cause].shareOf(t.calls)})
	}
	return f
}

func tallyOfEdge(e api.Edge) tally {
	t := tally{calls: over(e.Calls, e.Seconds), open: e.Open}
	for cause, count := range e.Failed {
		t.failed.add(cause, over(count, e.Seconds))
	}
	for cause, count := range e.Retried {
		t.retried.add(cause, over(count, e.Seconds))
	}
	t.failed.add(abandoned, over(e.Abandoned, e.Seconds))
	t.latency.Merge(e.Latency)
	return t
}

// olderSeconds is the time that an older sidecar's recent figures cover.
const olderSeconds = 10

// tallyOfRecent takes figures that do not say why the sidecar failed calls. own is the likely cause.
func tallyOfRecent(r api.Recent, own api.Cause) tally {
	t := tally{calls: amount{r.PerSecond * cmp.Or(r.Seconds, olderSeconds), r.PerSecond}}
	t.failed.add(serverError, t.calls.times(r.ApplicationShare))
	t.failed.add(own, t.calls.times(r.FailedShare-r.ApplicationShare))
	if r.Latency != nil {
		t.latency.Merge(r.Latency)
	} else {
		t.roughP50, t.roughP99 = r.P50Seconds, r.P99Seconds
	}
	return t
}

// latestFailure returns the latest of a sidecar's own failures that counts as one.
func latestFailure(traffic ...api.Traffic) api.CauseDetail {
	latest := api.Failure{Reason: string(unknownCause)}
	for _, t := range traffic {
		for _, f := range t.Failures {
			if !is(api.Cause(f.Reason), failure.ClientGone) && !f.Time.Before(latest.Time) {
				latest = f
			}
		}
	}
	return api.CauseDetail{Cause: api.Cause(latest.Reason), Detail: latest.Detail}
}
