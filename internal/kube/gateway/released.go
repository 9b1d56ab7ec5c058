package gateway

import (
	"slices"
	"strings"
)

// Actions is a set of the things that a rule can ask for and that sidecars of the first release cannot do.
type Actions uint8

const (
	redirects Actions = 1 << iota
	rewrites
	mirrors
	backsOff
)

var actionNames = []string{"redirect", "rewrite", "mirror", "retry backoff"}

// NewActions returns what the rule asks for that sidecars of the first release cannot do.
func (r *Rule) NewActions() Actions {
	var actions Actions
	if r.Redirect != nil {
		actions |= redirects
	}
	if r.Rewrite != (Rewrite{}) || slices.ContainsFunc(r.Backends, func(b Backend) bool { return b.Rewrite != Rewrite{} }) {
		actions |= rewrites
	}
	if len(r.Mirrors) > 0 {
		actions |= mirrors
	}
	if r.Retry != nil && r.Retry.Backoff > 0 {
		actions |= backsOff
	}
	return actions
}

// NewActions returns those of all the route's rules.
func (r *Route) NewActions() Actions {
	var actions Actions
	for i := range r.Rules {
		actions |= r.Rules[i].NewActions()
	}
	return actions
}

// Essential reports whether a request would go astray without one of the actions, so that it has to fail instead.
func (a Actions) Essential() bool { return a&(redirects|rewrites) != 0 }

// String lists the actions, as in "rewrite and mirror".
func (a Actions) String() string {
	var names []string
	for i, name := range actionNames {
		if a&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " and ")
}
