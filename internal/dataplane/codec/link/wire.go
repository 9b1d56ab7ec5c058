package link

import (
	"encoding/binary"
	"math"
)

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

func appendNumber(out []byte, n uint64) []byte { return binary.AppendUvarint(out, n) }

func appendText(out []byte, text string) []byte {
	return append(appendNumber(out, uint64(len(text))), text...)
}

// reader takes a block apart. Bytes left at the end are ignored: that is where a later release adds things.
type reader struct {
	rest   string
	failed bool
}

func (r *reader) byte() byte {
	if r.rest == "" {
		r.failed = true
		return 0
	}
	b := r.rest[0]
	r.rest = r.rest[1:]
	return b
}

// wideNumber reads a varint of up to five bytes.
func (r *reader) wideNumber() (n uint64) {
	for shift := 0; shift < 35; shift += 7 {
		b := r.byte()
		n |= uint64(b&0x7f) << shift
		if b < 0x80 {
			return n
		}
	}
	r.failed = true
	return 0
}

func (r *reader) number() int32 { return int32(min(r.wideNumber(), math.MaxInt32)) }

func (r *reader) text() string {
	// Nearly every length takes one byte.
	if s := r.rest; s != "" && s[0] < 0x80 && int(s[0]) < len(s) {
		end := 1 + int(s[0])
		r.rest = s[end:]
		return s[1:end]
	}
	n := int(r.number())
	if n > len(r.rest) {
		r.failed = true
		return ""
	}
	text := r.rest[:n]
	r.rest = r.rest[n:]
	return text
}
