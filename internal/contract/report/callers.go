package report

import (
	"net/netip"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
)

// Callers is who has called the pod.
type Callers struct {
	// Since is when the sidecar began to take calls.
	Since time.Time
	// Incomplete is set if there were more callers, or ports, than the sidecar remembers.
	Incomplete bool
	Callers    []Caller
	// UnmeshedRefusals adds up those of all unmeshed callers, forgotten ones included.
	UnmeshedRefusals []Refusal
}

// Caller is one identity or, if that is empty, one unmeshed address.
type Caller struct {
	Identity string
	Address  netip.Addr
	// Requests counts those that were let in. A TCP connection is one.
	Requests uint64
	Last     time.Time
	Refusals []Refusal
	// Calls is what was let in.
	Calls []Call
	// Widened is set if there were too many kinds of call to remember each.
	Widened bool
}

// Refusal counts a caller's requests that the policy refused for one reason, or in audit would have.
type Refusal struct {
	Enforced bool
	Count    uint64
	Last     failure.Failure
	Time     time.Time
	// Port is the one that the latest was for.
	Port uint16
}

// Call is a kind of request. An empty Method or Path stands for any.
type Call struct {
	Port         uint16
	Method, Path string
	// Prefix is set if Path stands for all that start with it.
	Prefix bool
}
