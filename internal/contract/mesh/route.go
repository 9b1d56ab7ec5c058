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

// Route says where the requests that it matches go.
type Route struct {
	Name  string
	Match Match
	// Targets has at least one entry, unless the route's action is not supported.
	Targets []Target
	// Policy is the route's timeout, retry and hash policy, spelt as annotations.
	Policy policy.Annotations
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
