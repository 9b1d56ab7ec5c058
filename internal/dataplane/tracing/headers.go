package tracing

import (
	"encoding/binary"
	"encoding/hex"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

const (
	traceparentField = "traceparent"
	tracestateField  = "tracestate"

	b3Field        = "b3"
	b3TraceField   = "x-b3-traceid"
	b3SpanField    = "x-b3-spanid"
	b3ParentField  = "x-b3-parentspanid"
	b3SampledField = "x-b3-sampled"
	b3FlagsField   = "x-b3-flags"
)

// spanContext is what a header says of the client's span.
type spanContext struct {
	trace   report.TraceID
	span    report.SpanID
	sampled bool
}

// only returns the value of a field that occurs exactly once. Servers disagree about which of several counts.
func only(fields []message.Field, name string) (value string, ok bool) {
	for i := range fields {
		if !fields[i].Is(name) {
			continue
		}
		if ok {
			return "", false
		}
		value, ok = fields[i].Value, true
	}
	return value, ok
}

func replace(fields []message.Field, name, value string) {
	for i := range fields {
		if fields[i].Is(name) {
			fields[i].Value = value
		}
	}
}

// parseHex reads up to 16 digits. Both formats allow only lower case.
func parseHex(text string) (n uint64, ok bool) {
	for i := range len(text) {
		switch c := text[i]; {
		case '0' <= c && c <= '9':
			n = n<<4 | uint64(c-'0')
		case 'a' <= c && c <= 'f':
			n = n<<4 | uint64(c-'a'+10)
		default:
			return 0, false
		}
	}
	return n, true
}

func parseIDs(trace, span string) (c spanContext, ok bool) {
	if len(trace) != 16 && len(trace) != 32 || len(span) != 16 {
		return c, false
	}
	high, highOK := parseHex(trace[:len(trace)-16])
	low, lowOK := parseHex(trace[len(trace)-16:])
	parent, parentOK := parseHex(span)
	binary.BigEndian.PutUint64(c.trace[:], high)
	binary.BigEndian.PutUint64(c.trace[8:], low)
	c.span = report.SpanID(parent)
	return c, highOK && lowOK && parentOK && high|low != 0 && parent != 0
}

func formatSpanID(id report.SpanID) string {
	return hex.EncodeToString(binary.BigEndian.AppendUint64(nil, uint64(id)))
}

// A traceparent is VERSION-TRACE-SPAN-FLAGS, of 2, 32, 16 and 2 digits (W3C Trace Context §3.2).
const traceAt, spanAt, flagsAt, traceparentLength = 3, 36, 53, 55

func readTraceparent(fields []message.Field) (c spanContext, ok bool) {
	text, _ := only(fields, traceparentField)
	if len(text) < traceparentLength || text[traceAt-1] != '-' || text[spanAt-1] != '-' || text[flagsAt-1] != '-' {
		return c, false
	}
	version, versionOK := parseHex(text[:2])
	flags, flagsOK := parseHex(text[flagsAt:traceparentLength])
	// Later versions may add parts.
	endsWell := len(text) == traceparentLength || version > 0 && text[traceparentLength] == '-'
	c, ok = parseIDs(text[traceAt:spanAt-1], text[spanAt:flagsAt-1])
	c.sampled = flags&1 != 0
	return c, ok && versionOK && flagsOK && endsWell && version != 0xff
}

func formatTraceparent(trace report.TraceID, span report.SpanID, flags string) string {
	return "00-" + hex.EncodeToString(trace[:]) + "-" + formatSpanID(span) + "-" + flags
}

func setTraceparent(fields []message.Field, trace *report.Trace, attempt report.SpanID) {
	if c, ok := readTraceparent(fields); !ok || c.trace != trace.ID {
		return
	}
	flags := "01" // those of a later version are unknown, so they are not passed on
	if text, _ := only(fields, traceparentField); strings.HasPrefix(text, "00") {
		flags = text[flagsAt:]
	}
	replace(fields, traceparentField, formatTraceparent(trace.ID, attempt, flags))
}

// readB3 prefers the single header, as B3 says to. A context with no decision is left to the application to sample.
func readB3(fields []message.Field) (spanContext, bool) {
	if c, ok := readB3Single(fields); ok {
		return c, true
	}
	return readB3Multiple(fields)
}

// splitB3 takes TRACE-SPAN-DECISION-PARENT apart. The last two are optional.
func splitB3(fields []message.Field) (trace, span, decision string) {
	text, _ := only(fields, b3Field)
	trace, text, _ = strings.Cut(text, "-")
	span, text, _ = strings.Cut(text, "-")
	decision, _, _ = strings.Cut(text, "-")
	return trace, span, decision
}

func readB3Single(fields []message.Field) (c spanContext, ok bool) {
	trace, span, decision := splitB3(fields)
	c, ok = parseIDs(trace, span)
	c.sampled = decision == "1" || decision == "d"
	return c, ok
}

func readB3Multiple(fields []message.Field) (c spanContext, ok bool) {
	trace, _ := only(fields, b3TraceField)
	span, _ := only(fields, b3SpanField)
	decision, _ := only(fields, b3SampledField)
	debug, _ := only(fields, b3FlagsField)
	c, ok = parseIDs(trace, span)
	c.sampled = decision == "1" || decision == "true" || debug == "1"
	return c, ok
}

func setB3(fields []message.Field, trace *report.Trace, attempt report.SpanID) {
	if c, ok := readB3Single(fields); ok && c.trace == trace.ID && c.sampled {
		id, _, decision := splitB3(fields)
		replace(fields, b3Field, id+"-"+formatSpanID(attempt)+"-"+decision+"-"+formatSpanID(trace.Span))
	}
	if c, ok := readB3Multiple(fields); ok && c.trace == trace.ID && c.sampled {
		replace(fields, b3SpanField, formatSpanID(attempt))
		replace(fields, b3ParentField, formatSpanID(trace.Span))
	}
}
