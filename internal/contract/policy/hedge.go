package policy

import (
	"errors"
	"strings"
	"time"
)

// Hedge says when a request that has no reply goes to a second backend as well. The zero value is never.
type Hedge struct {
	// Auto follows the destination's own tail. Otherwise the wait is After.
	Auto  bool
	After time.Duration
}

func parseHedge(text string) (Hedge, error) {
	word := fold(text)
	switch {
	case word == "auto":
		return Hedge{Auto: true}, nil
	case word == "" || strings.ContainsAny(word[:1], "0123456789.-+"):
		after, err := parseDuration(text)
		return Hedge{After: after}, err
	case isNear(word, "auto"):
		return Hedge{}, errors.New(`did you mean "auto"?`)
	default:
		return Hedge{}, errors.New(`want "auto", "off" or a duration, such as "50ms"`)
	}
}

// errNoOutcome is for a retry-on that would do nothing. Beside hedge it does something: it allows hedges, but no retries.
var errNoOutcome = errors.New(`name an outcome as well, as in "5xx,non-idempotent", or set hedge on the same object`)

// checkRetryOn looks at retry-on together with the other annotations of its object.
func checkRetryOn(on *RetryOn, annotations Annotations) error {
	_, hedged := annotations[Prefix+"hedge"]
	if on.NonIdempotent && !on.ServerError && !on.Reset && on.GRPCCodes == 0 && on.Statuses == nil && !hedged {
		return errNoOutcome
	}
	return nil
}
