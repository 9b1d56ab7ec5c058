package api

import (
	"net/netip"
	"time"
)

// Callers is the reply of /callers: who has called the pod, and what the policy made of it.
type Callers struct {
	Now time.Time `json:"now"`
	// Pod is "namespace/name".
	Pod string `json:"pod"`
	// Since is when the sidecar began to take calls.
	Since time.Time `json:"since,omitzero"`
	// Incomplete is set if there were more callers, or ports, than the sidecar remembers.
	Incomplete bool `json:"incomplete"`
	// Policy holds the settings that decide who may call.
	Policy  []Setting `json:"policy"`
	Callers []Caller  `json:"callers"`
}

// Caller is one identity or, if that is empty, the address of one unmeshed caller.
type Caller struct {
	Identity string `json:"identity,omitempty"`
	// Account is the identity as rules name it, "namespace/account", if it has that form.
	Account string     `json:"account,omitempty"`
	Address netip.Addr `json:"address,omitzero"`
	// MTLS is set if the caller proved its Identity.
	MTLS bool `json:"mtls,omitempty"`
	// Pod and Workload, both "namespace/name", own an unmeshed caller's address, if the controller knows it.
	Pod      string `json:"pod,omitempty"`
	Workload string `json:"workload,omitempty"`
	// Requests counts those that were let in, and Failed those of them that then failed. A TCP connection is one.
	Requests uint64 `json:"requests"`
	Failed   uint64 `json:"failed,omitempty"`
	// Recent counts refused requests too. It has no latencies.
	Recent   Recent    `json:"recent,omitzero"`
	Last     time.Time `json:"last"`
	Refusals []Refusal `json:"refusals,omitempty"`
	// Calls is what was let in. Only /callers has it.
	Calls []Call `json:"calls,omitempty"`
	// Widened is set if there were too many kinds of call to remember each, so that some of Calls cover more than was seen.
	Widened bool `json:"widened,omitempty"`
}

// Name returns the caller as a rule would name it.
func (c Caller) Name() string {
	switch {
	case c.Account != "":
		return c.Account
	case c.Identity != "":
		return c.Identity
	default:
		return c.Address.String()
	}
}

// Refusal counts a caller's requests that the policy refused for one reason. Detail, Port and Time are of the latest.
type Refusal struct {
	Reason string `json:"reason"`
	// Enforced is false for requests that were let in because enforcement was audit.
	Enforced bool      `json:"enforced"`
	Count    uint64    `json:"count"`
	Detail   string    `json:"detail"`
	Port     uint16    `json:"port,omitempty"`
	Time     time.Time `json:"time"`
}

// Call is a kind of request. Path ends in "/*" where IDs were folded. With no Path it is any
// path, and with no Method anything at all, such as TCP.
type Call struct {
	Port   uint16 `json:"port"`
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
}
