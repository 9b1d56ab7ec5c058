package mesh

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// VirtualHost is the routes for some authorities.
type VirtualHost struct {
	Domains []string
	Routes  []Route
	// index is nil unless IndexRoutes has found it worth having.
	index *routeIndex
}

// Route says what happens to the requests that it matches.
type Route struct {
	Name string
	// Rule is nil unless the route was made from a rule of the Gateway API.
	Rule   *Rule
	Match  Match
	Action Action
	// Forwarding is the zero value unless Action is Forward.
	Forwarding
	// Answer is nil unless Action is Respond.
	Answer *Answer
}

// Rule names one rule of an HTTPRoute or a GRPCRoute.
type Rule struct {
	// Kind is the object's kind, and Route its "namespace/name".
	Kind, Route string
	// Name is the rule's index if it has no name.
	Name string
}

func (r *Rule) String() string { return "rule " + r.Name + " of " + r.Kind + " " + r.Route }

// Action is what a route does with a request.
type Action uint8

// The actions.
const (
	// Forward sends the request to one of the route's targets.
	Forward Action = iota
	// Reject fails the request as if no route had matched. It stands for xDS's non_forwarding_action, and for any
	// action that the sidecar lacks, so that the request does not fall through to a later route.
	Reject
	// Respond answers the request in the sidecar.
	Respond
)

// Forwarding is where a route sends a request, and everything that it does to the request on the way.
type Forwarding struct {
	// Targets has at least one entry.
	Targets []Target
	Mirrors []Mirror
	// Path is nil if the path is left as it is.
	Path *PathRewrite
	// Policy is the route's timeout, retries and hash key.
	Policy policy.Overrides
	// AttemptTimeout bounds each attempt's wait for a reply, or under a Rule for the whole of it. Zero means no bound.
	AttemptTimeout time.Duration
	// Backoff is nil if the route leaves the pause before a retry to the sidecar.
	Backoff *Backoff
}

// Backoff is the pause before a retry: at least Base, and doubled for each earlier retry, up to Max.
type Backoff struct{ Base, Max time.Duration }

// Target is one cluster of a route's split.
type Target struct {
	Cluster *Cluster
	// Fallback, unless it is nil, takes the requests for which Cluster has no usable backend.
	Fallback *Cluster
	Weight   uint32
	// Host, if set, replaces the request's authority.
	Host string
	// Request and Reply hold the changes of every enclosing level, in the order to apply them.
	Request, Reply []HeaderChange
}

// Mirror is a cluster that gets copies of a route's requests. Its replies are discarded.
type Mirror struct {
	Target
	// Share is the part of the requests that are copied, from 0 to 1.
	Share float64
	// HostSuffix is added to the host name of each copy.
	HostSuffix string
}

// Answer is a reply that the sidecar gives by itself.
type Answer struct {
	Status int
	Body   []byte
	// Redirect is nil unless the reply is one.
	Redirect *Redirect
	Reply    []HeaderChange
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
