// Package token defines the bearer token by which a pod proves who it is to the controller, and makes
// and checks the ones that stand in for ServiceAccount tokens where there is no cluster.
package token

import (
	"context"
	"errors"
)

// Audience is what a token must be meant for, so that one issued for the API server, or for anyone
// else, is of no use here, and ours are of no use there.
const Audience = "outrigger.dev"

// ErrInvalid marks a token that was examined and found bad, as opposed to one that could not be examined.
var ErrInvalid = errors.New("invalid token")

// Claims is what a token proves.
type Claims struct {
	Namespace, Pod string
	// UID and Account are empty if the token names the pod by name alone.
	UID, Account string
}

// Verifier checks tokens. It is safe for concurrent use.
type Verifier interface {
	Verify(ctx context.Context, token string) (Claims, error)
}
