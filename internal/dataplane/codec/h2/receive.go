package h2

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// OnBytes implements loop.Handler.
func (c *Conn) OnBytes(p []byte) int {
	c.lastHeard = c.loop.Now()
	if n := min(len(p), len(c.prefaceLeft)); n > 0 {
		if string(p[:n]) != c.prefaceLeft[:n] {
			err := protocolError("not the HTTP/2 preface")
			c.server.Rejected(message.HTTP2, failure.Failure{Reason: failure.BadRequest, Detail: err.detail})
			c.abort(err)
		}
		c.prefaceLeft = c.prefaceLeft[n:]
		return n
	}
	f, size, err := parseFrame(p)
	if size > 0 {
		err = c.receive(&f)
	} else if len(p) > 3 && frameType(p[3]) == frameHeaders && c.server != nil && c.link == nil && !c.headTimer.Pending() {
		c.startHeadTimer()
	}
	if err != nil {
		c.abort(err)
	}
	return size
}

func (c *Conn) receive(f *frame) *connError {
	switch {
	case !c.ready && f.kind != frameSettings:
		return protocolError("the first frame is not SETTINGS")
	case c.block.stream != 0 && (f.kind != frameContinuation || f.stream != c.block.stream):
		return protocolError("a header block is interrupted")
	}
	switch f.kind {
	case frameSettings, framePing, frameGoAway:
		if f.stream != 0 {
			return protocolError("a connection's frame names a stream")
		}
	case frameData, frameHeaders, framePriority, frameReset, frameContinuation:
		if f.stream == 0 {
			return protocolError("a stream's frame names none")
		}
	default:
	}
	switch f.kind {
	case frameData:
		return c.receiveData(f)
	case frameHeaders, frameContinuation:
		return c.receiveFragment(f)
	case frameReset:
		return c.receiveReset(f)
	case frameWindowUpdate:
		return c.receiveCredit(f)
	case frameSettings:
		return c.receiveSettings(f)
	case framePing:
		return c.receivePing(f)
	case frameGoAway:
		return c.receiveGoAway(f)
	case framePushPromise:
		return protocolError("push is disabled")
	case frameHalfClose, frameFailure:
		c.receiveLinkFrame(f)
	case frameReturnCredit:
		return c.receiveCreditReturn(f)
	case framePriority:
		return c.receivePriority(f)
	}
	return nil // unknown frames are ignored (RFC 9113 §4.1)
}

// lookUp returns nil for a stream that has closed.
func (c *Conn) lookUp(id uint32) (*Stream, *connError) {
	if id > c.lastStream || id%2 == 0 {
		return nil, protocolError("a frame for a stream that was never opened")
	}
	return c.streams.get(id), nil
}

func (c *Conn) receiveData(f *frame) *connError {
	s, err := c.lookUp(f.stream)
	if err != nil {
		return err
	}
	data, err := f.content()
	if err != nil {
		return err
	}
	c.unacknowledged += len(f.payload)
	if c.unacknowledged >= connectionWindow/2 {
		c.writeNumber(frameWindowUpdate, 0, uint32(c.unacknowledged))
		c.unacknowledged = 0
	}
	if s == nil {
		return c.refuseOnClosed(f.stream, codeStreamClosed)
	}
	c.followShare()
	s.receiveData(data, len(f.payload), f.flags&flagEndStream != 0)
	return nil
}

// receivePriority only checks the frame: priorities are neither used nor passed on.
func (c *Conn) receivePriority(f *frame) *connError {
	var fault *connError
	switch {
	case len(f.payload) != prioritySize:
		fault = errFrameSize
	case f.dependsOnItself():
		fault = protocolError(errSelfDependent.Error())
	default:
		return nil
	}
	s, neverOpened := c.lookUp(f.stream)
	switch {
	case neverOpened != nil:
		return fault // an idle stream cannot be reset (RFC 9113 §6.4)
	case s == nil:
		return c.refuseOnClosed(f.stream, fault.code)
	default:
		s.streamError(fault.code, errors.New(fault.detail))
		return c.countWastedStream()
	}
}

func (c *Conn) receiveReset(f *frame) *connError {
	if len(f.payload) != 4 {
		return errFrameSize
	}
	s, err := c.lookUp(f.stream)
	if s == nil {
		return err
	}
	c.closures.add(s.id, s.id, resetByPeer)
	code := binary.BigEndian.Uint32(f.payload)
	why := failure.Failure{
		Reason: c.peerLost(), Progress: s.progress(), Code: code, HasCode: true,
		Detail: fmt.Sprintf("the stream was reset with code %d", code),
	}
	if code == codeRefusedStream && c.server == nil {
		why.HasCode = false
		if s.receiving == awaitingHead {
			why.Reason, why.Progress = failure.Refused, failure.Unsent
		}
	}
	s.fail(why)
	if s.opened.Equal(c.loop.Now()) {
		return c.countWastedStream()
	}
	return nil
}

func (c *Conn) receiveLinkFrame(f *frame) {
	s := c.streams.get(f.stream)
	switch {
	case s == nil || c.link == nil:
	case f.kind == frameFailure:
		why := c.link.DecodeFailure(f.payload)
		if s.receiving != awaitingHead && c.server == nil {
			why.Progress = failure.ReplyBegun
		}
		s.failBehindData(why)
	case s.onRequest != nil && s.handler != nil:
		defer s.recoverPanic()
		s.onRequest.OnHalfClose()
	}
}

func (c *Conn) receiveCredit(f *frame) *connError {
	if len(f.payload) != 4 {
		return errFrameSize
	}
	credit := int64(binary.BigEndian.Uint32(f.payload) & maxWindow)
	if f.stream == 0 {
		if credit == 0 {
			return protocolError("credit of zero")
		}
		c.changeSendWindow(credit)
		if c.sendWindow > maxWindow {
			return &connError{codeFlowControl, "the connection's window overflows"}
		}
		c.resumeWaiting()
		return nil
	}
	s, err := c.lookUp(f.stream)
	if s == nil {
		return err
	}
	s.sendWindow += credit
	switch {
	case credit == 0:
		s.streamError(codeProtocol, errors.New("credit of zero"))
	case s.sendWindow > maxWindow:
		s.streamError(codeFlowControl, errors.New("the stream's window overflows"))
	default:
		s.accepted = true
		s.waitForConnection()
		c.resumeWaiting()
	}
	return nil
}

func (c *Conn) receiveSettings(f *frame) *connError {
	const settingSize = 6
	if len(f.payload)%settingSize != 0 || f.flags&flagAck != 0 && len(f.payload) > 0 {
		return errFrameSize
	}
	if f.flags&flagAck != 0 {
		return nil
	}
	first, window := !c.ready, c.peerWindow
	if first {
		c.ready, c.peerMaxStreams = true, MaxStreams
		c.headTimer.Stop()
	}
	for p := f.payload; len(p) > 0; p = p[settingSize:] {
		switch value := binary.BigEndian.Uint32(p[2:]); binary.BigEndian.Uint16(p) {
		case settingHeaderTableSize:
			c.dialect.LimitTable(value)
		case settingEnablePush:
			if value > 1 {
				return protocolError("ENABLE_PUSH is neither 0 nor 1")
			}
		case settingMaxStreams:
			c.peerMaxStreams = int(min(value, MaxStreams))
		case settingInitialWindow:
			window = int64(value)
			if window > maxWindow {
				return &connError{codeFlowControl, "the initial window is too large"}
			}
		case settingInstance:
			c.peerOffer.Instance = value
		case settingRoom:
			c.peerOffer.Room = Room(value)
		case settingReturnsCredit:
			c.peerReturnsCredit = value == 1 && c.link != nil
		case settingMaxFrameSize:
			if value < maxFrameSize || value >= 1<<24 {
				return protocolError("MAX_FRAME_SIZE is out of range")
			}
		}
	}
	c.writeFrame(frameSettings, flagAck, 0, nil)
	if err := c.changePeerWindow(window); err != nil {
		return err
	}
	if first && c.owner.Ready != nil {
		c.owner.Ready()
	}
	return c.countControlFrame()
}

// changePeerWindow moves every stream's window, which may go negative (RFC 9113 §6.9.2).
func (c *Conn) changePeerWindow(window int64) *connError {
	change := window - c.peerWindow
	if change == 0 {
		return nil
	}
	if err := c.countWindowChange(); err != nil {
		return err
	}
	c.peerWindow = window
	for s := range c.streams.all() {
		s.sendWindow += change
		if s.sendWindow > maxWindow {
			return &connError{codeFlowControl, "a stream's window overflows"}
		}
		s.waitForConnection()
	}
	c.resumeWaiting()
	return nil
}

func (c *Conn) receivePing(f *frame) *connError {
	switch {
	case len(f.payload) != len(pingLiveness):
		return errFrameSize
	case f.flags&flagAck == 0:
		c.writeFrame(framePing, flagAck, 0, f.payload)
		return c.countControlFrame()
	case string(f.payload) == pingGoAway && c.goAway.Pending():
		c.StopAccepting()
	case string(f.payload) == pingLiveness && c.owner.Pong != nil:
		c.owner.Pong()
	}
	return nil
}

func (c *Conn) receiveGoAway(f *frame) *connError {
	if len(f.payload) < 8 {
		return errFrameSize
	}
	if c.server != nil {
		return nil // it concerns only streams that a server opens
	}
	last := binary.BigEndian.Uint32(f.payload) & maxStreamID
	if !c.retiring && c.owner.GoAway != nil {
		c.owner.GoAway()
	}
	c.retiring = true
	for s := range c.streams.all() {
		if s.id > last && s.receiving == awaitingHead {
			s.fail(failure.Failure{Reason: failure.Refused, Progress: failure.Unsent, Detail: "the backend is closing the connection"})
		}
	}
	c.closeIfFinished()
	return nil
}
