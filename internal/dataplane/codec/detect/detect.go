// Package detect tells a connection's protocol from the first bytes that its client sends.
package detect

import (
	"bytes"
	"slices"

	"golang.org/x/crypto/cryptobyte"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/h2"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
)

// Verdict is what the bytes so far say.
type Verdict uint8

// The verdicts. The first three need more bytes.
const (
	// Unclear bytes could start HTTP, but could as well be a whole message of something else.
	Unclear Verdict = iota
	// ProbablyHTTP bytes are part of a request line or of the HTTP/2 preface.
	ProbablyHTTP
	// ProbablyTLS bytes are part of a ClientHello.
	ProbablyTLS
	HTTP1
	HTTP2
	// Link is TLS from another sidecar.
	Link
	// TLS is an application's own.
	TLS
	Other
)

// Final reports whether more bytes could not change the verdict.
func (v Verdict) Final() bool { return v >= HTTP1 }

const (
	// maxLine is how much of a request line is waited for; a longer one is taken for HTTP.
	maxLine = 8 << 10
	// maxBlank bounds the line ends that may precede a request.
	maxBlank           = 4
	tlsHandshakeRecord = 0x16
)

// commonMethods are those for which the rest of a split request line is waited for.
var commonMethods = []string{"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"}

// Classify judges the first bytes of a connection.
func Classify(p []byte) Verdict {
	switch n := min(len(p), len(h2.Preface)); {
	case n == 0:
		return Unclear
	case p[0] == tlsHandshakeRecord:
		return classifyTLS(p)
	case string(p[:n]) != h2.Preface[:n]:
		return classifyLine(p)
	case n == len(h2.Preface):
		return HTTP2
	case n >= len("PRI *"):
		return ProbablyHTTP
	default:
		return Unclear
	}
}

func classifyLine(p []byte) Verdict {
	line := bytes.TrimLeft(p, "\r\n")
	if len(p)-len(line) > maxBlank {
		return Other
	}
	line, _, complete := bytes.Cut(line[:min(len(line), maxLine)], []byte("\n"))
	method, target, spaced := bytes.Cut(line, []byte(" "))
	switch {
	case len(line) == 0:
		return Unclear
	case !message.ValidToken(string(method)):
		return Other
	case complete:
		line = bytes.TrimSuffix(line, []byte("\r"))
		if bytes.HasSuffix(line, []byte(" HTTP/1.1")) || bytes.HasSuffix(line, []byte(" HTTP/1.0")) {
			return HTTP1
		}
		return Other
	}
	pathLike := bytes.HasPrefix(target, []byte("/")) || bytes.HasPrefix(target, []byte("http://"))
	common := slices.ContainsFunc(commonMethods, func(known string) bool {
		return string(method) == known || !spaced && len(method) < len(known) && string(method) == known[:len(method)]
	})
	switch {
	case pathLike && len(line) == maxLine:
		return HTTP1
	case len(line) == maxLine || !common && !pathLike:
		return Other
	case common && pathLike:
		return ProbablyHTTP
	default:
		return Unclear
	}
}

// classifyTLS looks for our ALPN name in a ClientHello (RFC 8446 §4.1.2). A sidecar sends it in one record.
func classifyTLS(p []byte) Verdict {
	const (
		recordHeader  = 5
		maxRecord     = 16 << 10
		clientHello   = 1
		extensionALPN = 16
	)
	switch {
	case len(p) > 1 && p[1] != 3:
		return Other
	case len(p) < recordHeader:
		return Unclear
	case int(p[3])<<8|int(p[4]) > maxRecord:
		return Other
	}
	var record, hello, skipped, extensions cryptobyte.String
	if input := cryptobyte.String(p[3:]); !input.ReadUint16LengthPrefixed(&record) {
		return ProbablyTLS
	}
	var kind uint8
	if !record.ReadUint8(&kind) || kind != clientHello || !record.ReadUint24LengthPrefixed(&hello) ||
		!hello.Skip(2+32) || // version and random
		!hello.ReadUint8LengthPrefixed(&skipped) || // session
		!hello.ReadUint16LengthPrefixed(&skipped) || // cipher suites
		!hello.ReadUint8LengthPrefixed(&skipped) || // compression
		!hello.ReadUint16LengthPrefixed(&extensions) {
		return TLS
	}
	var id uint16
	var body, names, name cryptobyte.String
	for extensions.ReadUint16(&id) && extensions.ReadUint16LengthPrefixed(&body) {
		if id != extensionALPN || !body.ReadUint16LengthPrefixed(&names) {
			continue
		}
		for names.ReadUint8LengthPrefixed(&name) {
			if string(name) == link.ALPN {
				return Link
			}
		}
	}
	return TLS
}
