package gateway

import (
	"encoding/json"
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Unreadable is a route that the API server has stored and the API's Go types cannot hold, such as one with a
// number of over 32 bits. It has its name, its parents and its status, so that its author can be told.
type Unreadable struct {
	metav1.Object
	Err error
}

// DecodeStored reads a route as the API server sends it, for Translate. One that does not decode gives an *Unreadable.
func (k Kind) DecodeStored(text []byte) metav1.Object {
	route := k.New()
	// Unmarshal passes over a value that does not fit its field, and fills in the others.
	if err := json.Unmarshal(text, route); err != nil {
		return &Unreadable{route, err}
	}
	return route
}

// translate drops every rule, since the error does not say which of them has lost a value.
func (u *Unreadable) translate() *Route {
	const consequence = ", so all the route's rules are dropped"
	t := translator{route: Translate(u.Object)}
	t.route.Rules, t.route.Problems, t.route.cost = nil, nil, cost{}
	if misfit, ok := errors.AsType[*json.UnmarshalTypeError](u.Err); ok {
		t.malformed(RuleDropped, strings.Split(misfit.Field, "."), "the %.80s does not fit the type %s"+consequence, misfit.Value, misfit.Type)
	} else {
		t.malformed(RuleDropped, Path{"spec"}, "it cannot be read (%.200v)"+consequence, u.Err)
	}
	return t.route
}
