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
	encoder *hpack.Encoder
	out     []byte
	decoder *hpack.Decoder

	// The block being decoded.
	fields         []message.Field
	bytes, cookies int
}

// Standard returns the Dialect that applications speak.
func Standard() Dialect {
	d := &standard{}
	d.encoder = hpack.NewEncoder(d)
	d.decoder = hpack.NewDecoder(tableSize, d.emit)
	d.decoder.SetMaxStringLength(maxBlockBytes)
	return d
}

func (d *standard) LimitTable(size uint32) {
	d.encoder.SetMaxDynamicTableSizeLimit(min(size, tableSize))
}

// Write takes the encoder's output.
func (d *standard) Write(p []byte) (int, error) {
	d.out = append(d.out, p...)
	return len(p), nil
}

func (d *standard) put(name, value string, sensitive bool) {
	_ = d.encoder.WriteField(hpack.HeaderField{Name: name, Value: value, Sensitive: sensitive}) // Write never fails
}

func (d *standard) putIfSet(name, value string) {
	if value != "" {
		d.put(name, value, false)
	}
}

func (d *standard) AppendHead(out []byte, head *message.Head) []byte {
	d.out = out
	switch head.Status {
	case 0:
		d.put(":method", head.Method, false)
		d.putIfSet(":scheme", head.Scheme)
		d.putIfSet(":path", head.Target)
		d.putIfSet(":authority", head.Authority)
	case 200:
		d.put(":status", "200", false)
	default:
		d.put(":status", strconv.Itoa(head.Status), false)
	}
	return d.AppendTrailers(d.out, head.Fields)
}

func (d *standard) AppendTrailers(out []byte, fields []message.Field) []byte {
	d.out = out
	for i := range fields {
		d.put(fields[i].Name, fields[i].Value, fields[i].Sensitive)
	}
	out, d.out = d.out, nil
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
		d.fields = append(d.fields, message.Field{Name: f.Name, Value: f.Value, Sensitive: f.Sensitive})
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
