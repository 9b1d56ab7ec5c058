package traces

import (
	"encoding/binary"
	"math/bits"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// OTLP's messages are written field by field, because their generated code would be registered in every sidecar's
// memory, traced or not. The numbers are those of opentelemetry/proto's trace.proto and common.proto.
const (
	requestResourceSpans protowire.Number = 1

	resourceSpansResource   protowire.Number = 1
	resourceSpansScopeSpans protowire.Number = 2
	resourceAttributes      protowire.Number = 1

	scopeSpansScope protowire.Number = 1
	scopeSpansSpans protowire.Number = 2
	scopeName       protowire.Number = 1

	spanTraceID    protowire.Number = 1
	spanID         protowire.Number = 2
	spanTraceState protowire.Number = 3
	spanParentID   protowire.Number = 4
	spanName       protowire.Number = 5
	spanKind       protowire.Number = 6
	spanStart      protowire.Number = 7
	spanEnd        protowire.Number = 8
	spanAttributes protowire.Number = 9
	spanStatus     protowire.Number = 15
	spanFlags      protowire.Number = 16

	statusMessage protowire.Number = 2
	statusCode    protowire.Number = 3

	keyValueKey   protowire.Number = 1
	keyValueValue protowire.Number = 2
	valueString   protowire.Number = 1
	valueBool     protowire.Number = 2
	valueInt      protowire.Number = 3

	responsePartialSuccess protowire.Number = 1
	partialRejectedSpans   protowire.Number = 1
	partialErrorMessage    protowire.Number = 2
)

type kind uint64

const (
	serverKind kind = 2
	clientKind kind = 3

	statusCodeError = 2

	flagSampled        = 0x1
	flagKnowsIfRemote  = 0x100
	flagParentIsRemote = 0x200
)

// encoder appends protobuf fields to a buffer.
type encoder struct{ buffer []byte }

// open starts a nested message, which close ends.
func (e *encoder) open(field protowire.Number) (start int) {
	e.buffer = append(protowire.AppendTag(e.buffer, field, protowire.BytesType), 0)
	return len(e.buffer)
}

// close writes the message's length before it. One byte was left for that, which is enough for most.
func (e *encoder) close(start int) {
	length := len(e.buffer) - start
	if more := (bits.Len(uint(length)) - 1) / 7; more > 0 {
		e.buffer = append(e.buffer, make([]byte, more)...)
		copy(e.buffer[start+more:], e.buffer[start:])
	}
	binary.PutUvarint(e.buffer[start-1:], uint64(length))
}

func (e *encoder) number(field protowire.Number, n uint64) {
	e.buffer = protowire.AppendVarint(protowire.AppendTag(e.buffer, field, protowire.VarintType), n)
}

// text repairs invalid UTF-8, for which a receiver would refuse the whole batch.
func (e *encoder) text(field protowire.Number, text string) {
	e.buffer = protowire.AppendString(protowire.AppendTag(e.buffer, field, protowire.BytesType), strings.ToValidUTF8(text, "\uFFFD"))
}

func (e *encoder) time(field protowire.Number, t time.Time) {
	e.buffer = protowire.AppendFixed64(protowire.AppendTag(e.buffer, field, protowire.Fixed64Type), uint64(t.UnixNano()))
}

func (e *encoder) spanID(field protowire.Number, id report.SpanID) {
	start := e.open(field)
	e.buffer = binary.BigEndian.AppendUint64(e.buffer, uint64(id))
	e.close(start)
}

// attributes writes the attributes of one message.
type attributes struct {
	*encoder
	field protowire.Number
}

func (a attributes) put(key string, writeValue func()) {
	pair := a.open(a.field)
	a.text(keyValueKey, key)
	value := a.open(keyValueValue)
	writeValue()
	a.close(value)
	a.close(pair)
}

// putText, putInt and putFlag leave a zero value out.
func (a attributes) putText(key, value string) {
	if value != "" {
		a.put(key, func() { a.text(valueString, value) })
	}
}

func (a attributes) putInt(key string, value int) {
	if value != 0 {
		a.put(key, func() { a.number(valueInt, uint64(value)) })
	}
}

func (a attributes) putFlag(key string, value bool) {
	if value {
		a.put(key, func() { a.number(valueBool, 1) })
	}
}

// span is all of a span but its attributes.
type span struct {
	trace      *report.Trace
	id, parent report.SpanID
	name       string
	kind       kind
	start      time.Time
	duration   time.Duration
	failed     bool
	// why describes the failure, if the attributes do not say it all.
	why string
}

func (e *encoder) span(s span, writeAttributes func(attributes)) {
	start := e.open(scopeSpansSpans)
	e.buffer = protowire.AppendBytes(protowire.AppendTag(e.buffer, spanTraceID, protowire.BytesType), s.trace.ID[:])
	e.spanID(spanID, s.id)
	e.text(spanTraceState, s.trace.State)
	flags := uint32(flagSampled | flagKnowsIfRemote)
	if s.parent != 0 {
		e.spanID(spanParentID, s.parent)
	}
	if s.parent != 0 && s.kind == serverKind {
		flags |= flagParentIsRemote
	}
	e.buffer = protowire.AppendFixed32(protowire.AppendTag(e.buffer, spanFlags, protowire.Fixed32Type), flags)
	e.text(spanName, s.name)
	e.number(spanKind, uint64(s.kind))
	e.time(spanStart, s.start)
	e.time(spanEnd, s.start.Add(s.duration))
	writeAttributes(attributes{e, spanAttributes})
	if s.failed {
		status := e.open(spanStatus)
		e.text(statusMessage, s.why)
		e.number(statusCode, statusCodeError)
		e.close(status)
	}
	e.close(start)
}

// encodeBatch returns an ExportTraceServiceRequest.
func encodeBatch(source Source, batch []*request) []byte {
	const usualRequestBytes = 800
	e := &encoder{make([]byte, 0, usualRequestBytes*(len(batch)+1))}
	resourceSpans := e.open(requestResourceSpans)
	resource := e.open(resourceSpansResource)
	source.describe(attributes{e, resourceAttributes})
	e.close(resource)

	scopeSpans := e.open(resourceSpansScopeSpans)
	scope := e.open(scopeSpansScope)
	e.text(scopeName, "outrigger")
	e.close(scope)
	for _, r := range batch {
		r.encode(e)
	}
	e.close(scopeSpans)
	e.close(resourceSpans)
	return e.buffer
}

// readRejection reads an ExportTraceServiceResponse. One that cannot be read rejects nothing.
func readRejection(response []byte) (spans uint64, why string) {
	partial, _ := protowire.ConsumeBytes(findField(response, responsePartialSuccess, protowire.BytesType))
	spans, _ = protowire.ConsumeVarint(findField(partial, partialRejectedSpans, protowire.VarintType))
	why, _ = protowire.ConsumeString(findField(partial, partialErrorMessage, protowire.BytesType))
	return spans, why
}

// findField returns a message from the value of the given field on, or nil.
func findField(message []byte, field protowire.Number, wireType protowire.Type) []byte {
	for {
		number, foundType, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil
		}
		if number == field && foundType == wireType {
			return message[protowire.SizeTag(number):]
		}
		message = message[length:]
	}
}
