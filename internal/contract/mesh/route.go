package mesh

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// VirtualHost is the routes for some authorities.
type VirtualHost struct {
	Domains []string
	Routes  []Route
}

// Route says what happens to the requests that it matches.
type Route struct {
	Name   string
	Match  Match
	Action Action
	// Forwarding is the zero value unless Action is Forward.
	Forwarding
}

// Action is what a route does with a request. An action that needs settings has a struct of its own in Route,
// as Forward has Forwarding.
type Action uint8

// The actions.
const (
	// Forward sends the request to one of the route's targets.
	Forward Action = iota
	// Unsupported fails the request. It stands for an xDS action that the sidecar lacks, such as a redirect,
	// so that the request does not fall through to a later route.
	Unsupported
)

// Forwarding is where a route sends a request, and everything that it does to the request on the way.
type Forwarding struct {
	// Targets has at least one entry.
	Targets []Target
	// Policy is the route's timeout, retries and hash key.
	Policy policy.Overrides
	// AttemptTimeout bounds each attempt's wait for a reply; zero means no bound.
	AttemptTimeout time.Duration
}

// Target is one cluster of a route's split.
type Target struct {
	Cluster *Cluster
	Weight  uint32
	// Request and Reply hold the changes of every enclosing level, in the order to apply them.
	Request, Reply []HeaderChange
}

// HeaderAction is what a HeaderChange does.
type HeaderAction uint8

// The header actions.
const (
	AppendHeader HeaderAction = iota
	SetHeader
	AddHeaderIfAbsent
	ReplaceHeaderIfPresent
	RemoveHeader
)

// HeaderChange is one edit of a head. Name is in lower case and never a framing or pseudo field.
type HeaderChange struct {
	Action      HeaderAction
	Name, Value string
}
