package store

import (
	"time"

	"github.com/outrigger-mesh/outrigger/xdsclient/internal/resource"
)

// In ADS mode, go-control-plane's snapshot cache answers a state-of-the-world request only if that names every
// resource of its type, as Envoy's requests do. Such a server can be recognised only by not answering.
const (
	// withheldAfter leaves time for the answer within the data path's wait for a first connection.
	withheldAfter = 500 * time.Millisecond
	// MaxEagerListeners keeps one missing resource from pulling in a whole large mesh.
	MaxEagerListeners = 256
)

// suspectWithholding is called for a resource that has been requested and has not come.
func (s *Store) suspectWithholding(now time.Time, e *entry) {
	if s.stateOfTheWorld && !s.eager && s.passed(now, e.requested.Add(withheldAfter)) {
		s.eager, s.dirty = true, true
	}
}

// needAllIfEager marks what any listener refers to as wanted, whether or not its address is watched.
func (s *Store) needAllIfEager(now time.Time) {
	listeners := s.entries[resource.ListenerType]
	if !s.eager || len(listeners) > MaxEagerListeners {
		return
	}
	for _, e := range listeners {
		if listener, ok := e.value.(*resource.Listener); ok {
			s.follow(now, listener, nil)
		}
	}
}
