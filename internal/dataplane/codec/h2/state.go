package h2

// A stream has two halves that end independently. Together they give the states of RFC 9113 §5.1.

// receiveState is how much of the peer's message has arrived.
type receiveState uint8

const (
	// awaitingHead lasts until the final head: an interim reply does not end it.
	awaitingHead receiveState = iota
	receivingBody
	// endReceived follows the peer's END_STREAM.
	endReceived
)

// afterHead returns the state that follows a final head; end is its END_STREAM flag.
func afterHead(end bool) receiveState {
	if end {
		return endReceived
	}
	return receivingBody
}

// sendState is how much of our message has been written.
type sendState uint8

const (
	sendingBody sendState = iota
	// endQueued means that the owner has ended the message, and that some of it still waits for credit.
	endQueued
	// endSent follows our END_STREAM.
	endSent
)

// streamState is a state of RFC 9113 §5.1. An idle stream has no Stream, and none is reserved, since push is off.
type streamState uint8

const (
	stateOpen streamState = iota
	stateHalfClosedLocal
	stateHalfClosedRemote
	stateClosed
)

func (s *Stream) state() streamState {
	switch {
	case s.removed() || s.sending == endSent && s.receiving == endReceived:
		return stateClosed
	case s.sending == endSent:
		return stateHalfClosedLocal
	case s.receiving == endReceived:
		return stateHalfClosedRemote
	default:
		return stateOpen
	}
}

// ownership says who still uses a Stream object: its connection, its owner (who ends that with Close), or neither.
type ownership uint8

const (
	// inUse means that both do.
	inUse ownership = iota
	// draining means that the owner has closed the stream, and the connection still has its data to send.
	draining
	// failed means that the connection has removed the stream, and the owner has yet to close it.
	failed
	// released means that neither does.
	released
	// recycled means that the object is on its way back to the free list.
	recycled
)

// removed reports whether the stream has left its connection, so that nothing more is sent or received on it.
func (s *Stream) removed() bool { return s.ownership >= failed }

// closedByOwner reports whether Close has been called.
func (s *Stream) closedByOwner() bool { return s.ownership != inUse && s.ownership != failed }
