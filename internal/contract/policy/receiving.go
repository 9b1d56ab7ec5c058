package policy

import (
	"errors"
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
	LogLevel  zapcore.Level

	// allowed is nil when anyone may call.
	allowed *allowList
}

// ResolveReceiving works out a pod's receiving policy from layers that are given weakest first. It fails
// closed: a bad mtls is strict, a bad allow-from is nobody, and bad plaintext-ports are none.
func ResolveReceiving(layers ...Layer) (Receiving, []Setting) {
	v, settings := resolve(ReceivingGroup, layers)
	if v.allowed != nil && !v.Strict {
		v.Strict = true
		mtls := settingNamed(settings, "mtls")
		mtls.Value, mtls.Source = "strict", settingNamed(settings, "allow-from").Source
	}
	return v.Receiving, settings
}

// Allows reports whether allow-from admits an authenticated service account. It knows nothing of ports:
// on one of PlaintextPorts, do not ask.
func (r Receiving) Allows(namespace, account string) bool {
	if r.allowed == nil {
		return true
	}
	for _, a := range *r.allowed {
		if (a.namespace == wildcard || a.namespace == namespace) && (a.name == wildcard || a.name == account) {
			return true
		}
	}
	return false
}

func parsePartitionTimeout(text string) (time.Duration, error) {
	timeout, err := parseDuration(text)
	if err == nil && (timeout < time.Second || timeout > 24*time.Hour) {
		return 0, errors.New("want a duration from 1s to 24h")
	}
	return timeout, err
}
