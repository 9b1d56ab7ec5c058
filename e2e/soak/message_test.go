//go:build soak

package soak

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
)

// Every request and reply, in every protocol, is one message: an ID, a length, that many bytes, and a checksum of it all.
const (
	headSize, checksumSize = 12, 4
	maxPayload             = 1 << 20
)

// errCorrupt is for a message that arrived whole and wrong. No fault excuses that.
var errCorrupt = errors.New("corrupt or misdelivered")

// errCutShort is for a stream that ended as if it were complete, when its sender had not ended it. No fault excuses that either.
var errCutShort = errors.New("cut short with a clean end")

// isCleanEnd reports whether a read met the end of its stream, between two messages or within one.
func isCleanEnd(err error) bool { return err == io.EOF || err == io.ErrUnexpectedEOF }

var noise = func() []byte {
	random := make([]byte, 2*maxPayload)
	rand.NewChaCha8([32]byte{}).Read(random)
	return random
}()

// encode makes mostly small messages, and some beyond the replay buffer and the flow-control windows.
func encode(id uint64, isReply bool) []byte {
	var stream uint64
	if isReply {
		stream = 1
	}
	random, limit := rand.New(rand.NewPCG(id, stream)), 1<<10
	switch draw := random.IntN(2000); {
	case draw == 0:
		limit = maxPayload
	case draw < 20:
		limit = 128 << 10
	}
	return frame(id, noise[random.IntN(maxPayload):][:random.IntN(limit)])
}

// encodeLargest makes a message of the greatest size. A backend answers it with one as large.
func encodeLargest(id uint64) []byte { return frame(id, noise[id%maxPayload:][:maxPayload]) }

func frame(id uint64, payload []byte) []byte {
	message := make([]byte, 0, headSize+len(payload)+checksumSize)
	message = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(message, id), uint32(len(payload)))
	message = append(message, payload...)
	return binary.BigEndian.AppendUint32(message, crc32.ChecksumIEEE(message))
}

// decode reads one message. It calls begun, if set, as soon as it knows the ID.
func decode(r io.Reader, begun func(id uint64, size uint32)) (uint64, error) {
	var head [headSize]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, err
	}
	id, size := binary.BigEndian.Uint64(head[:]), binary.BigEndian.Uint32(head[8:])
	if size > maxPayload {
		return 0, fmt.Errorf("%w: a message starts with %q", errCorrupt, head)
	}
	if begun != nil {
		begun(id, size)
	}
	rest := make([]byte, size+checksumSize)
	if _, err := io.ReadFull(r, rest); err != nil {
		return 0, err
	}
	if crc32.Update(crc32.ChecksumIEEE(head[:]), crc32.IEEETable, rest[:size]) != binary.BigEndian.Uint32(rest[size:]) {
		return 0, fmt.Errorf("%w: message %d has a wrong checksum", errCorrupt, id)
	}
	return id, nil
}

// expectWhole checks a reply that its protocol delivered as complete.
func expectWhole(reply []byte, id uint64) error {
	reader := bytes.NewReader(reply)
	if err := expectReply(reader, id); err != nil || reader.Len() > 0 {
		return fmt.Errorf("%w: the reply to %d has %d bytes, %d left over: %w", errCorrupt, id, len(reply), reader.Len(), err)
	}
	return nil
}

func expectReply(r io.Reader, id uint64) error {
	got, err := decode(r, nil)
	if err == nil && got != id {
		return fmt.Errorf("%w: request %d got the reply to %d", errCorrupt, id, got)
	}
	return err
}
