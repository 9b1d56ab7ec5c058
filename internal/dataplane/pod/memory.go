package pod

// Each share is a divisor of the budget.
const (
	// Large requests are refused once open requests use an eighth, so that a flood of them leaves room for
	// ordinary ones. Those may use three times as much, which holds 10,000 TCP streams in a container of 128 MiB.
	largeRequestsShare = 8
	largeRequest       = 8 << 10
	// Bodies that are kept to be sent again may use half. They need a limit of their own because the
	// loop frees only the buffers that wait for a slow peer.
	replaysShare = 2
)

// Memory is the budget for what traffic makes the sidecar hold, and the request path's use of it, in bytes.
type Memory struct {
	Budget int64
	// Requests is the estimated use of all open requests, apart from their bodies.
	Requests int64
	// Replays is the use of the bodies that are kept to be sent again.
	Replays int64
}

// HasRoomForRequest reports whether a request of the given size, which Requests already counts, may stay.
func (m *Memory) HasRoomForRequest(size int64) bool {
	if size > largeRequest {
		return m.Requests <= m.Budget/largeRequestsShare
	}
	return m.Requests <= 3*m.Budget/largeRequestsShare
}

// MaxLinks returns how many links each direction may have, before backends get only those that they need.
// A link that has carried large records holds up to 64 KiB, so they take at most a quarter of the budget.
func (m *Memory) MaxLinks() int { return int(m.Budget / (256 << 10)) }

// HasRoomForReplays reports whether more of a body may be kept.
func (m *Memory) HasRoomForReplays() bool { return m.Replays <= m.Budget/replaysShare }
