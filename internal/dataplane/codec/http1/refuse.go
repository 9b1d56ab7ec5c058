package http1

import (
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

// Refuse is Serve for a connection whose first bytes are already known to be no request. It replies at once and closes,
// where the parser would wait for the end of a head that never comes.
func Refuse(socket *loop.Socket, server Server, why failure.Failure) {
	Serve(socket, server).reject(why)
}
