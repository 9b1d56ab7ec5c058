package h2

// closure is how a stream came to be closed, which decides what a later frame on it means (RFC 9113 §5.1).
type closure uint8

const (
	// endedByBoth means that both sides sent END_STREAM.
	endedByBoth closure = iota
	resetByPeer
	// resetByUs streams may still get frames that the peer sent before it saw the reset.
	resetByUs
	// skipped IDs were never used: the client opened a higher one first (RFC 9113 §5.1.1).
	skipped
	// unknownClosure is for a stream so old that its record may have been dropped.
	unknownClosure
)

// maxClosureRecords bounds the memory of a connection that resets many streams.
const maxClosureRecords = 128

// closureRecord covers the stream IDs from first to last.
type closureRecord struct {
	first, last uint32
	how         closure
}

// closureLog remembers the latest streams that did not end normally. A normal end costs it nothing.
type closureLog struct {
	// records has the oldest first.
	records []closureRecord
	// droppedUpTo is the highest ID whose record was dropped.
	droppedUpTo uint32
}

func (l *closureLog) add(first, last uint32, how closure) {
	if len(l.records) == maxClosureRecords {
		l.droppedUpTo = max(l.droppedUpTo, l.records[0].last)
		l.records = l.records[1:]
	}
	l.records = append(l.records, closureRecord{first, last, how})
}

func (l *closureLog) find(id uint32) closure {
	for i := len(l.records) - 1; i >= 0; i-- {
		if r := l.records[i]; r.first <= id && id <= r.last {
			return r.how
		}
	}
	if id <= l.droppedUpTo {
		return unknownClosure
	}
	return endedByBoth
}

// writeResetFrame sends RST_STREAM, and notes that frames which cross it are to be ignored.
func (c *Conn) writeResetFrame(id, code uint32) {
	c.closures.add(id, id, resetByUs)
	c.writeNumber(frameReset, id, code)
}

// ignores reports whether the peer may have sent a frame on a closed stream in good faith.
func (c *Conn) ignores(id uint32) bool {
	if c.link != nil || id > c.lastAccepted {
		return true // streams on a link fail with a frame of their own, which is not recorded
	}
	how := c.closures.find(id)
	return how == resetByUs || how == unknownClosure
}

// refuseOnClosed answers a frame that a closed stream should not have had. Later ones are ignored.
func (c *Conn) refuseOnClosed(id, code uint32) *connError {
	if c.ignores(id) {
		return nil
	}
	c.writeResetFrame(id, code)
	return c.countControlFrame()
}

// refuseHeadersOnClosed is refuseOnClosed for HEADERS, with which a client would be using an old ID
// for a new request. A backend's connection is kept, since it carries the requests of others.
func (c *Conn) refuseHeadersOnClosed(id uint32) *connError {
	if c.server != nil && !c.ignores(id) {
		switch c.closures.find(id) {
		case skipped:
			return protocolError("a new stream's ID is below an earlier one")
		case endedByBoth:
			return &connError{codeStreamClosed, "HEADERS on a stream that has ended"}
		default:
		}
	}
	return c.refuseOnClosed(id, codeStreamClosed)
}
