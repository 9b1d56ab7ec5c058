package h2

import (
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/net/http2/hpack"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

const (
	// tableSize is the protocol's default, for both directions.
	tableSize = 4096
	// maxExpandedBytes is the decoded size above which a head ends the connection, and not only its stream.
	maxExpandedBytes = 16 * message.MaxHeadBytes
	// maxCookiePieces bounds the cookie fields, which count as one towards message.MaxFields.
	maxCookiePieces = 4096
	// keptFields bounds the decoding buffer that an idle connection holds on to.
	keptFields = 64
)

// standard is the Dialect of RFC 9113.
type standard struct {
	encoder encoder
	decoder *hpack.Decoder

	// The block being decoded.
	fields         []message.Field
	bytes, cookies int
}

// Standard returns the Dialect that applications speak.
func Standard() Dialect {
	d := &standard{encoder: encoder{limit: tableSize}}
	d.decoder = hpack.NewDecoder(tableSize, d.emit)
	d.decoder.SetMaxStringLength(maxBlockBytes)
	return d
}

func (d *standard) LimitTable(size uint32) { d.encoder.lowerLimit(int(min(size, tableSize))) }

func (d *standard) appendIfSet(out []byte, nameIndex int, value string) []byte {
	if value == "" {
		return out
	}
	return d.encoder.appendPseudoField(out, nameIndex, value)
}

func (d *standard) AppendHead(out []byte, head *message.Head) []byte {
	out = d.encoder.beginBlock(out)
	switch head.Status {
	case 0:
		out = d.encoder.appendPseudoField(out, methodIndex, head.Method)
		out = d.appendIfSet(out, schemeIndex, head.Scheme)
		out = d.appendIfSet(out, pathIndex, head.Target)
		out = d.appendIfSet(out, authorityIndex, head.Authority)
	case 200:
		out = d.encoder.appendPseudoField(out, statusIndex, "200")
	default:
		out = d.encoder.appendPseudoField(out, statusIndex, strconv.Itoa(head.Status))
	}
	return d.AppendTrailers(out, head.Fields)
}

func (d *standard) AppendTrailers(out []byte, fields []message.Field) []byte {
	out = d.encoder.beginBlock(out)
	for i := range fields {
		if f := &fields[i]; f.Sensitive {
			out = d.encoder.appendLiteral(out, secretLiteral, f.Name, f.Value)
		} else {
			out = d.encoder.appendField(out, f.Name, f.Value)
		}
	}
	return out
}

func (d *standard) emit(f hpack.HeaderField) {
	d.bytes += len(f.Name) + len(f.Value)
	if d.bytes > maxExpandedBytes {
		d.decoder.SetEmitEnabled(false)
	}
	if f.Name == "cookie" && d.cookies < maxCookiePieces {
		d.cookies++
	}
	if !d.tooLarge() {
		d.fields = message.AppendField(d.fields, f.Name, f.Value, f.Sensitive)
	}
}

func (d *standard) tooLarge() bool {
	const pseudoFields = 4
	return d.bytes > message.MaxHeadBytes || len(d.fields)-max(0, d.cookies-1) > message.MaxFields+pseudoFields
}

// decode returns a block's pseudo-fields and its other fields, which are valid until the next call.
func (d *standard) decode(block []byte) (pseudo, fields []message.Field, err error) {
	if cap(d.fields) > keptFields {
		d.fields = nil
	}
	d.fields, d.bytes, d.cookies = d.fields[:0], 0, 0
	_, err = d.decoder.Write(block)
	if err == nil {
		err = d.decoder.Close()
	}
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("%w: %w", ErrCompression, err)
	case d.bytes > maxExpandedBytes:
		return nil, nil, ErrExpanding
	case d.tooLarge():
		return nil, nil, message.ErrHeadTooLarge
	}
	n := 0
	for n < len(d.fields) && d.fields[n].Name != "" && d.fields[n].Name[0] == ':' {
		n++
	}
	return d.fields[:n], d.fields[n:], nil
}

func newHead(headBuffer *message.HeadBuffer, fields []message.Field) *message.Head {
	head := headBuffer.NewHead(len(fields))
	head.Version, head.Fields = message.HTTP2, append(head.Fields, fields...)
	return head
}

func (d *standard) DecodeRequest(headBuffer *message.HeadBuffer, block []byte) (*message.Head, error) {
	pseudo, fields, err := d.decode(block)
	if err != nil {
		return nil, err
	}
	head := newHead(headBuffer, fields)
	for i := range pseudo {
		var place *string
		switch pseudo[i].Name {
		case ":method":
			place = &head.Method
		case ":scheme":
			place = &head.Scheme
		case ":path":
			place = &head.Target
		case ":authority":
			place = &head.Authority
		}
		if place == nil || *place != "" || pseudo[i].Value == "" && place != &head.Authority {
			return nil, errPseudoField
		}
		*place = pseudo[i].Value
	}
	return head, PrepareRequest(head)
}

func (d *standard) DecodeReply(headBuffer *message.HeadBuffer, block []byte, request *message.Head) (*message.Head, error) {
	pseudo, fields, err := d.decode(block)
	if err != nil {
		return nil, err
	}
	if len(pseudo) != 1 || pseudo[0].Name != ":status" || len(pseudo[0].Value) != 3 {
		return nil, errPseudoField
	}
	head := newHead(headBuffer, fields)
	status, _ := message.ParseLength(pseudo[0].Value)
	head.Status = int(status)
	return head, PrepareReply(head, request)
}

func (d *standard) DecodeTrailers(block []byte) ([]message.Field, error) {
	pseudo, fields, err := d.decode(block)
	if err != nil {
		return nil, err
	}
	if len(pseudo) > 0 {
		return nil, errPseudoField
	}
	_, err = PrepareFields(fields)
	return slices.Clip(fields), err
}
