// Package gateway gives the Gateway API's HTTPRoute and GRPCRoute their meaning in a mesh (GEP-1294). The controller
// and `outrigger check` share it, so that they agree.
//
// Translate turns one object into a Route, and finds the mistakes that can be seen in it alone. Table and Evaluate
// then read a Route among the Services and other routes of a Cluster: one says what a caller's requests do, and the
// other what the route's author is told.
package gateway

import (
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// Kind is a kind of route, spelt as Kubernetes does.
type Kind string

// The kinds of route.
const (
	HTTPRoute Kind = "HTTPRoute"
	GRPCRoute Kind = "GRPCRoute"
)

// Kinds lists them.
var Kinds = []Kind{HTTPRoute, GRPCRoute}

// New returns an empty object of the kind, to decode into.
func (k Kind) New() metav1.Object {
	if k == GRPCRoute {
		return &gatewayv1.GRPCRoute{}
	}
	return &gatewayv1.HTTPRoute{}
}

// Resource is the kind's name in the API server's paths.
func (k Kind) Resource() string { return strings.ToLower(string(k)) + "s" }

// Name names a Service or a route.
type Name struct{ Namespace, Name string }

func (n Name) String() string { return n.Namespace + "/" + n.Name }

// Route is an HTTPRoute or a GRPCRoute, with its defaults filled in. It never changes once it is made.
type Route struct {
	Kind       Kind
	Name       Name
	Created    time.Time
	Generation int64
	// Parents holds the references to Services. If it is empty the route is not for the mesh, and nothing below is set.
	Parents []Parent
	// Rules leaves out those that were dropped.
	Rules    []Rule
	Problems []Problem
	// hasHostnames is set if the route lists any. They mean nothing to a Service.
	hasHostnames bool
	// cost is that of all Rules.
	cost cost
}

func (r *Route) String() string { return string(r.Kind) + " " + r.Name.String() }

// Parent is a reference to a Service whose callers a route governs.
type Parent struct {
	Service Name
	// ref is the reference as it was written, which a status repeats.
	ref  gatewayv1.ParentReference
	path Path
}

// Rule says what becomes of the requests that any of its matches takes.
type Rule struct {
	// Name is the rule's own, or else its index.
	Name    string
	Matches []Match
	Filters
	Backends []Backend
	// Timeout covers all attempts, and AttemptTimeout each. Nil leaves the choice to annotations, and zero means none.
	Timeout, AttemptTimeout *time.Duration
	Retry                   *Retry
}

// Match is a condition on a request. All of its parts must hold.
type Match struct {
	PathTest PathTest
	// Path has no trailing slash if it is a prefix, so the prefix of all paths is empty.
	Path   string
	Method string
	// Headers have their names in lower case.
	Headers, Query []FieldMatch
	// specificity orders the matches of one kind of route: the greater comes first.
	specificity [5]int
}

// PathTest is a way to compare a path. The greater takes precedence.
type PathTest uint8

// The tests on a path.
const (
	// Prefix takes whole segments only.
	Prefix PathTest = iota
	Regex
	Exact
)

// FieldMatch is a condition on a header or a query parameter.
type FieldMatch struct {
	Name, Value string
	Regex       bool
}

// Filters is what a rule, or one of its backends, does to a request besides forwarding it.
type Filters struct {
	Request, Response HeaderChanges
	Redirect          *Redirect
	Rewrite           Rewrite
	Mirrors           []Mirror
	// Invalid says that some filter cannot be applied. Requests then fail, since a filter must never be skipped.
	Invalid bool
}

// HeaderChanges are applied in the order of their fields. Names are in lower case.
type HeaderChanges struct {
	Remove   []string
	Set, Add []Header
}

// Header is a name and a value.
type Header struct{ Name, Value string }

// Rewrite changes the host or the path of a URL. The zero value changes neither.
type Rewrite struct {
	Host string
	// FullPath replaces the whole path if it is not empty.
	FullPath string
	// Prefix replaces the prefix that the request matched. It has no trailing slash.
	Prefix *string
}

// Redirect answers a request with another URL.
type Redirect struct {
	Rewrite
	Scheme string
	// Port is zero for the port that was dialled.
	Port   uint16
	Status int
}

// Million is the PerMillion of a Mirror that copies every request.
const Million = 1_000_000

// Mirror sends a copy of some requests to another Service.
type Mirror struct {
	Reference
	PerMillion uint32
}

// Backend takes a share of a rule's requests.
type Backend struct {
	Reference
	Weight uint32
	Filters
}

// Reference names a port of a Service, which need not exist. Its Port is zero if it can never be valid.
type Reference struct {
	Service Name
	Port    uint16
	path    Path
}

// Retry says when a request is sent again.
type Retry struct {
	Statuses []uint32
	// Retries is nil if the rule does not say how many.
	Retries *int
	Backoff time.Duration
}

// Path leads to a value in an object, by keys and list indices.
type Path []string

func (p Path) to(keys ...string) Path { return append(p[:len(p):len(p)], keys...) }
func (p Path) item(i int) Path        { return p.to(strconv.Itoa(i)) }

// String spells the path as Kubernetes does: spec.rules[0].matches.
func (p Path) String() string {
	var text strings.Builder
	for _, step := range p {
		if _, err := strconv.Atoi(step); err == nil {
			text.WriteString("[" + step + "]")
		} else {
			text.WriteString("." + step)
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}

// Problem is a mistake in a route, or something in it that is not supported.
type Problem struct {
	Path    Path
	Message string
	Effect  Effect
	// Reason is for the condition that reports it.
	Reason gatewayv1.RouteConditionReason
	// Malformed marks what the API server refuses.
	Malformed bool
	// Missing is the Service that was not found, if that is the problem.
	Missing Name
}

// Effect is what a Problem does to requests.
type Effect uint8

// The effects.
const (
	// Remark marks what works as it is written, but may not be what was meant.
	Remark Effect = iota
	// NotAttached means that the route does not govern one of its parents.
	NotAttached
	// RuleDropped means that requests are routed as if the rule were not there.
	RuleDropped
	// RequestsFail means that the requests of a rule, or those for one of its backends, get 500.
	RequestsFail
	// NotMirrored means that requests are forwarded, and no copies are sent.
	NotMirrored
	// NoShare marks a problem of a backend whose weight is zero.
	NoShare
)

var consequences = map[Effect]string{
	RuleDropped:  "; the rule is dropped",
	RequestsFail: "; its requests get 500",
	NotMirrored:  "; nothing is mirrored to it",
	NoShare:      "; its requests will get 500 once it has a weight",
}

func (p Problem) String() string {
	if p.Malformed {
		return p.Path.String() + ": " + p.Message
	}
	return p.Path.String() + ": " + p.Message + consequences[p.Effect]
}
