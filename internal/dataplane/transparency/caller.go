package transparency

import (
	"net/netip"

	"github.com/outrigger-mesh/outrigger/intercept"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

// Source returns what to dial the application from so that it sees caller, who dialled the pod's address own.
// The rules must be known to work in the caller's family. For no caller it returns the zero Source, which appears as the pod.
func Source(caller, own netip.Addr) loop.Source {
	if caller == own.WithZone("") {
		return loop.Source{}
	}
	address, hopLimit, ok := intercept.CallerSource(caller)
	if !ok {
		return loop.Source{}
	}
	return loop.Source{Address: address, HopLimit: hopLimit}
}
