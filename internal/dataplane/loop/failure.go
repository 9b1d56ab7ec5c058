package loop

import (
	"errors"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
)

// Failure describes an error that a Handler was given. peerLost is the reason to use if the error
// came from the peer or the network, and not from the loop itself.
func Failure(err error, peerLost failure.Reason) failure.Failure {
	reason := peerLost
	switch {
	case errors.Is(err, ErrEvicted):
		reason = failure.Overloaded
	case errors.Is(err, ErrPanic):
		reason = failure.Internal
	}
	return failure.Failure{Reason: reason, Progress: failure.Sent, Detail: err.Error()}
}
