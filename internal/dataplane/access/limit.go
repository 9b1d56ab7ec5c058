package access

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

const (
	// maxBuckets bounds the callers that are counted apart, over all limits. Further ones share a bucket.
	maxBuckets = 10_000
	// sweepEvery bounds how often a full table is searched for buckets that can go.
	sweepEvery = time.Second
	// longestRetryAfter is what a limit of zero says, which never admits a request.
	longestRetryAfter = time.Hour
)

// limit is one rule of rate-limit, as a token bucket.
type limit struct {
	policy.RateLimit
	// text identifies the rule across updates.
	text string
	// shared is the pod's bucket. With "per: caller" it is for the callers that found the table full.
	shared *rate.Limiter
}

func (l *limit) newBucket() *rate.Limiter { return rate.NewLimiter(rate.Limit(l.PerSecond()), l.Burst) }

type bucketKey struct {
	limit  *limit
	caller Caller
}

// buckets holds those of single callers.
type buckets struct {
	all   map[bucketKey]*rate.Limiter
	swept time.Time
}

func (b *buckets) get(now time.Time, l *limit, caller Caller) *rate.Limiter {
	if !l.PerCaller {
		return l.shared
	}
	key := bucketKey{l, caller}
	if bucket := b.all[key]; bucket != nil {
		return bucket
	}
	if len(b.all) >= maxBuckets && now.Sub(b.swept) >= sweepEvery {
		// A bucket that has filled up again is the same as a new one.
		b.swept = now
		maps.DeleteFunc(b.all, func(key bucketKey, bucket *rate.Limiter) bool {
			return bucket.TokensAt(now) >= float64(key.limit.Burst)
		})
	}
	if len(b.all) >= maxBuckets {
		return l.shared
	}
	if b.all == nil {
		b.all = map[bucketKey]*rate.Limiter{}
	}
	b.all[key] = l.newBucket()
	return b.all[key]
}

func (c *Control) updateLimits(labels map[string]string) {
	previous := c.limits
	c.limits = nil
	for _, rule := range c.receiving.RateLimits {
		// If the labels are not known, a limit that picks pods holds here too. An allow rule does not.
		if labels != nil && !rule.AppliesTo(labels) {
			continue
		}
		l := &limit{RateLimit: rule, text: rule.String()}
		if i := slices.IndexFunc(previous, func(old *limit) bool { return old.text == l.text }); i >= 0 {
			l = previous[i]
			previous = slices.Delete(previous, i, i+1)
		} else {
			l.shared = l.newBucket()
		}
		c.limits = append(c.limits, l)
	}
	if len(previous) > 0 {
		maps.DeleteFunc(c.buckets.all, func(key bucketKey, _ *rate.Limiter) bool { return slices.Contains(previous, key.limit) })
	}
}

// takeFromLimits takes a token from every limit that the request is under, or from none.
func (g *Grant) takeFromLimits(now time.Time, head *message.Head) failure.Failure {
	if head.Version == message.Opaque && head.Terms.Probe {
		return failure.Failure{}
	}
	r := request{head: head}
	if g.byPath {
		r = readRequest(head)
	}
	buckets := make([]*rate.Limiter, 0, 4) // on the stack
	for _, l := range g.limits {
		if !r.isLimitedBy(l) {
			continue
		}
		bucket := g.control.buckets.get(now, l, g.caller)
		if tokens := bucket.TokensAt(now); tokens < 1 {
			return g.overLimit(l, 1-tokens)
		}
		buckets = append(buckets, bucket)
	}
	for _, bucket := range buckets {
		bucket.AllowN(now, 1)
	}
	return failure.Failure{}
}

func (g *Grant) overLimit(l *limit, tokensShort float64) failure.Failure {
	whose := "all callers together"
	if l.PerCaller {
		whose = "each caller"
	}
	return failure.Failure{
		Reason:     failure.RateLimited,
		Detail:     fmt.Sprintf("rate-limit of %s allows %s %s for this call", g.control.pod, whose, l.Rate()),
		RetryAfter: int32(min(math.Ceil(tokensShort/l.PerSecond()), longestRetryAfter.Seconds())),
	}
}
