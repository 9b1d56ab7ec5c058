package policy

import (
	"errors"
	"iter"
	"slices"
	"time"

	"go.uber.org/zap/zapcore"
)

// Receiving is the effective policy for calls that a pod receives.
type Receiving struct {
	// Strict refuses callers without an identity, outside PlaintextPorts.
	Strict         bool
	PlaintextPorts Ports
	// SourceIsPod has the application see the pod's own address, and not its caller's.
	SourceIsPod bool
	// MaxConnectionAge is zero for no limit.
	MaxConnectionAge time.Duration
	// PartitionTimeout is how long a connection outlasts a peer that answers nothing.
	PartitionTimeout time.Duration
	// Shed turns away the requests that the application is too overloaded to serve.
	Shed      bool
	AccessLog bool
	// AccessLogQuery names the query parameters whose values the access log shows.
	AccessLogQuery []string
	LogLevel       zapcore.Level
	// TraceEndpoint is the URL to which spans are posted, or empty. TraceShare of the requests with no context start a trace.
	TraceEndpoint string
	TraceShare    float64

	// Allow is nil if the annotation is not set.
	Allow      *Rules
	RateLimits []RateLimit
	// Audit says to refuse nothing, and to count what would have been.
	Audit bool

	// allowed is nil if allow-from is not set.
	allowed *allowList
}

// ResolveReceiving works out a pod's receiving policy from layers that are given weakest first. It fails
// closed: a bad mtls is strict, a bad allow-from or allow is nobody, and bad plaintext-ports are none.
func ResolveReceiving(layers ...Layer) (Receiving, []Setting) {
	v, settings := resolve(ReceivingGroup, layers)
	if v.allowed != nil && v.Allow == nil && !v.Strict {
		v.Strict = true
		mtls := settingNamed(settings, "mtls")
		mtls.Value, mtls.Source = "strict", settingNamed(settings, "allow-from").Source
	}
	return v.Receiving, settings
}

// EnforcesStrict reports whether mtls is strict, and not only audited.
func (r Receiving) EnforcesStrict() bool { return r.Strict && !r.Audit }

// RestrictsCallers reports whether the policy keeps anybody out, or in audit would.
func (r Receiving) RestrictsCallers() bool { return r.Strict || r.Allow != nil }

// Allows reports whether an authenticated service account may send anything at all: allow-from lists it, or
// neither that nor allow is set. It knows nothing of ports: on one of PlaintextPorts, do not ask.
func (r Receiving) Allows(namespace, account string) bool {
	return r.allowed == nil && r.Allow == nil || slices.ContainsFunc(r.AllowFrom(), func(a Account) bool { return a.Covers(namespace, account) })
}

// AllowFrom returns the accounts that allow-from lists.
func (r Receiving) AllowFrom() []Account {
	if r.allowed == nil {
		return nil
	}
	return *r.allowed
}

// AllRules walks the rules of allow and of rate-limit, each with the name of its annotation.
func (r Receiving) AllRules() iter.Seq2[string, *Match] {
	return func(yield func(string, *Match) bool) {
		if r.Allow != nil {
			for i := range *r.Allow {
				if !yield("allow", &(*r.Allow)[i]) {
					return
				}
			}
		}
		for i := range r.RateLimits {
			if !yield("rate-limit", &r.RateLimits[i].Match) {
				return
			}
		}
	}
}

func parsePartitionTimeout(text string) (time.Duration, error) {
	timeout, err := parseDuration(text)
	if err == nil && (timeout < time.Second || timeout > 24*time.Hour) {
		return 0, errors.New("want a duration from 1s to 24h")
	}
	return timeout, err
}
