package h2

import (
	"encoding/binary"
	"fmt"
)

// Preface is what a client sends first (RFC 9113 §3.4).
const Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

const (
	frameHeaderSize = 9
	prioritySize    = 5
	// maxFrameSize is the protocol's default. We neither ask for larger frames nor send them.
	maxFrameSize = 16 << 10
	// firstWindow is the protocol's default for connections and streams.
	firstWindow = 1<<16 - 1
	maxWindow   = 1<<31 - 1
	maxStreamID = 1<<31 - 1
)

type frameType uint8

const (
	frameData frameType = iota
	frameHeaders
	framePriority
	frameReset
	frameSettings
	framePushPromise
	framePing
	frameGoAway
	frameWindowUpdate
	frameContinuation

	// These exist only on a link.
	frameHalfClose    frameType = 0xf0
	frameFailure      frameType = 0xf1
	frameReturnCredit frameType = 0xf2
)

const (
	flagEndStream  = 0x1
	flagAck        = 0x1
	flagEndHeaders = 0x4
	flagPadded     = 0x8
	flagPriority   = 0x20
)

const (
	settingHeaderTableSize uint16 = iota + 1
	settingEnablePush
	settingMaxStreams
	settingInitialWindow
	settingMaxFrameSize

	// settingReturnsCredit exists only on a link.
	settingReturnsCredit uint16 = 0xf0f2
)

// The error codes of RFC 9113 §7.
const (
	codeNone uint32 = iota
	codeProtocol
	codeInternal
	codeFlowControl
	_
	codeStreamClosed
	codeFrameSize
	codeRefusedStream
	codeCancel
	codeCompression
	_
	codeEnhanceYourCalm
)

// connError is a fault that ends the whole connection.
type connError struct {
	code   uint32
	detail string
}

func (e *connError) Error() string { return fmt.Sprintf("HTTP/2 error %d: %s", e.code, e.detail) }

func protocolError(detail string) *connError { return &connError{codeProtocol, detail} }

var errFrameSize = &connError{codeFrameSize, "frame of the wrong size"}

type frame struct {
	kind    frameType
	flags   uint8
	stream  uint32
	payload []byte
}

// parseFrame returns the frame at the start of p and its size, which is zero if it is incomplete.
func parseFrame(p []byte) (frame, int, *connError) {
	if len(p) < frameHeaderSize {
		return frame{}, 0, nil
	}
	size := frameHeaderSize + int(binary.BigEndian.Uint32(p)>>8)
	if size > frameHeaderSize+maxFrameSize {
		return frame{}, 0, errFrameSize
	}
	if len(p) < size {
		return frame{}, 0, nil
	}
	return frame{frameType(p[3]), p[4], binary.BigEndian.Uint32(p[5:]) & maxStreamID, p[frameHeaderSize:size]}, size, nil
}

// content returns the payload of DATA or HEADERS without padding and priority.
func (f *frame) content() ([]byte, *connError) {
	p, padding := f.payload, 0
	if f.flags&flagPadded != 0 {
		if len(p) == 0 {
			return nil, errFrameSize
		}
		p, padding = p[1:], int(p[0])
	}
	if f.kind == frameHeaders && f.flags&flagPriority != 0 {
		if len(p) < prioritySize {
			return nil, errFrameSize
		}
		p = p[prioritySize:]
	}
	if padding > len(p) {
		return nil, protocolError("more padding than payload")
	}
	return p[:len(p)-padding], nil
}

// dependsOnItself reports whether a well-formed PRIORITY or HEADERS frame names its own stream as the
// one that it depends on (RFC 7540 §5.3.1).
func (f *frame) dependsOnItself() bool {
	p := f.payload
	if f.kind == frameHeaders {
		if f.flags&flagPriority == 0 {
			return false
		}
		if f.flags&flagPadded != 0 {
			p = p[1:]
		}
	}
	return binary.BigEndian.Uint32(p)&maxStreamID == f.stream
}

func (c *Conn) writeFrame(kind frameType, flags uint8, stream uint32, payload []byte) {
	var header [frameHeaderSize]byte
	binary.BigEndian.PutUint32(header[:], uint32(len(payload))<<8|uint32(kind))
	header[4] = flags
	binary.BigEndian.PutUint32(header[5:], stream)
	c.socket.Write(header[:])
	c.socket.Write(payload)
}

func (c *Conn) writeNumber(kind frameType, stream, number uint32) {
	var payload [4]byte
	binary.BigEndian.PutUint32(payload[:], number)
	c.writeFrame(kind, 0, stream, payload[:])
}

func (c *Conn) writeBlock(stream uint32, block []byte, end bool) {
	kind, flags := frameHeaders, uint8(0)
	if end {
		flags = flagEndStream
	}
	for len(block) > maxFrameSize {
		c.writeFrame(kind, flags, stream, block[:maxFrameSize])
		kind, flags, block = frameContinuation, 0, block[maxFrameSize:]
	}
	c.writeFrame(kind, flags|flagEndHeaders, stream, block)
}

func (c *Conn) writeGoAway(last, code uint32, detail string) {
	payload := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, last), code)
	c.writeFrame(frameGoAway, 0, 0, append(payload, detail...))
}

func appendSetting(out []byte, id uint16, value uint32) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(out, id), value)
}

// BeginsWithSettings reports whether p starts as an HTTP/2 server's first frame does.
func BeginsWithSettings(p []byte) bool {
	return len(p) >= frameHeaderSize && p[0] == 0 && p[1] == 0 && p[2]%6 == 0 &&
		frameType(p[3]) == frameSettings && p[4] == 0 && binary.BigEndian.Uint32(p[5:]) == 0
}
