package h2

import (
	"cmp"
	"errors"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/prefetch"
)

const (
	// maxBlockBytes leaves room to read past a head that is too large, and so to answer it with 431.
	maxBlockBytes = 4 * message.MaxHeadBytes
	// maxBlockFrames also stops CONTINUATION frames that are empty.
	maxBlockFrames = 1024
)

// Dialect encodes and decodes header blocks. One belongs to one connection, and sees every block in order.
// A decoding error resets only the stream, unless it is ErrCompression or ErrExpanding.
type Dialect interface {
	AppendHead(out []byte, head *message.Head) []byte
	AppendTrailers(out []byte, fields []message.Field) []byte
	DecodeRequest(headBuffer *message.HeadBuffer, block []byte) (*message.Head, error)
	DecodeReply(headBuffer *message.HeadBuffer, block []byte, request *message.Head) (*message.Head, error)
	DecodeTrailers(block []byte) ([]message.Field, error)
	// LimitTable applies the peer's SETTINGS_HEADER_TABLE_SIZE.
	LimitTable(size uint32)
}

// LinkDialect is the Dialect between two sidecars, where a stream ends with its reason and not a reset.
type LinkDialect interface {
	Dialect
	AppendFailure(out []byte, why failure.Failure) []byte
	DecodeFailure(payload []byte) failure.Failure
}

// Errors of a Dialect that have a treatment of their own.
var (
	ErrCompression = errors.New("a header block cannot be decoded")
	ErrExpanding   = errors.New("a header block expands far beyond the limit")
)

// headerBlock is a block whose last CONTINUATION has not come.
type headerBlock struct {
	stream    uint32
	endStream bool
	// selfDependent makes the block malformed. It is still decoded, to keep the compression table in step.
	selfDependent bool
	frames        int
	bytes         []byte
	stall         loop.Stall
}

func (c *Conn) dropBlock() {
	c.loop.Buffers.Charge(-len(c.block.bytes))
	c.loop.Unstalled(&c.block.stall)
	c.block = headerBlock{}
}

func (c *Conn) receiveFragment(f *frame) *connError {
	b, fragment := &c.block, f.payload
	if f.kind == frameHeaders {
		var err *connError
		fragment, err = f.content()
		if err != nil {
			return err
		}
		if f.flags&(flagEndHeaders|flagPriority) == flagEndHeaders { // as nearly all blocks are
			c.headTimer.Stop()
			return c.receiveBlock(f.stream, fragment, f.flags&flagEndStream != 0, nil)
		}
		b.stream, b.endStream, b.selfDependent = f.stream, f.flags&flagEndStream != 0, f.dependsOnItself()
	} else if b.stream == 0 {
		return protocolError("CONTINUATION without HEADERS")
	}
	last := f.flags&flagEndHeaders != 0
	if !last || b.frames > 0 {
		b.bytes = append(b.bytes, fragment...)
		c.loop.Buffers.Charge(len(fragment))
		c.loop.Stalled(&b.stall, c.socket)
		b.frames++
		if b.frames > maxBlockFrames || len(b.bytes) > maxBlockBytes {
			return &connError{codeEnhanceYourCalm, "a header block does not end"}
		}
		fragment = b.bytes
	}
	if !last {
		// On a link the rest may be held up by a partition, which its other streams must outlast.
		if c.link == nil && !c.headTimer.Pending() {
			c.startHeadTimer()
		}
		return nil
	}
	c.headTimer.Stop()
	end := b.endStream
	var frameErr error
	if b.selfDependent {
		frameErr = errSelfDependent
	}
	c.dropBlock()
	return c.receiveBlock(f.stream, fragment, end, frameErr)
}

// fatal returns the connection error for a decoding error, or nil if it concerns only the stream.
func fatal(err error) *connError {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrCompression):
		return &connError{codeCompression, err.Error()}
	case errors.Is(err, ErrExpanding):
		return &connError{codeEnhanceYourCalm, err.Error()}
	}
	return nil
}

// receiveBlock takes a whole header block. frameErr, if set, is a fault of its frames that ends the stream.
func (c *Conn) receiveBlock(id uint32, block []byte, end bool, frameErr error) *connError {
	if c.server != nil && id > c.lastStream && id%2 == 1 {
		return c.receiveRequest(id, block, end, frameErr)
	}
	s, connErr := c.lookUp(id)
	if connErr != nil {
		return connErr
	}
	if s != nil && s.receiving == awaitingHead {
		prefetch.Object(s)
		prefetch.Value(s.handler, prefetch.Exchange)
		prefetch.Object(s.request)
		head, err := c.dialect.DecodeReply(&s.headBuffer, block, s.request)
		if connErr := fatal(err); connErr != nil {
			return connErr
		}
		if frameErr != nil {
			err = frameErr
		}
		s.receiveReply(head, err, end)
		return nil
	}
	// Also for a stream that has closed, so that the compression table stays in step.
	fields, err := c.dialect.DecodeTrailers(block)
	if connErr := fatal(err); connErr != nil {
		return connErr
	}
	if s == nil {
		return c.refuseHeadersOnClosed(id)
	}
	s.receiveTrailers(fields, cmp.Or(frameErr, err), end)
	return nil
}

func (c *Conn) receiveRequest(id uint32, block []byte, end bool, frameErr error) *connError {
	s := c.freeList.Get()
	head, err := c.dialect.DecodeRequest(&s.headBuffer, block)
	if connErr := fatal(err); connErr != nil {
		return connErr
	}
	if frameErr != nil {
		err = frameErr
	}
	if err == nil && end && head.Length > 0 {
		err = errLength
	}
	if next := (c.lastStream + 1) | 1; id > next {
		c.closures.add(next, id-2, skipped)
	}
	c.lastStream = id
	switch {
	case id > c.lastAccepted:
		return nil
	case c.streams.count >= MaxStreams:
		if c.owner.Limited != nil {
			c.owner.Limited(false)
		}
		c.writeResetFrame(id, codeRefusedStream)
	case err != nil:
		c.add(s, id).reject(err, end)
		if connErr := c.countWastedStream(); connErr != nil {
			return connErr
		}
	default:
		head.WireBytes = int32(len(block))
		c.add(s, id).serve(head, end)
	}
	return c.countControlFrame()
}

func (s *Stream) reject(err error, end bool) {
	c := s.conn
	why := failure.Failure{Reason: failure.BadRequest, Progress: failure.Sent, Detail: err.Error(), Code: codeProtocol, HasCode: true}
	if errors.Is(err, message.ErrHeadTooLarge) {
		why.Reason = failure.HeadTooLarge
	}
	c.server.Rejected(message.HTTP2, why)
	s.receiving = afterHead(end)
	if c.link != nil {
		why.HasCode = false
	} else if why.Reason == failure.HeadTooLarge {
		message.Refuse(s, &message.Head{Version: message.HTTP2}, why)
	}
	s.Close(why)
}
