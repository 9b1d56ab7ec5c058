package detect

import (
	"bytes"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// blanks holds each byte that some lenient server skips before a request line, or splits one at.
const blanks = " \t\r\n\v\f\x1c\x1d\x1e\x1f\x85\xa0"

func isBlank(c byte) bool { return strings.IndexByte(blanks, c) >= 0 }

// ClassifyMixed is Classify for a port on which no request may reach the application unparsed. It says Other only of
// bytes that an HTTP server would refuse too. Whatever a lenient one might read as a request is HTTP1, and so meets our
// parser, and no verdict comes while that is in doubt.
func ClassifyMixed(p []byte) Verdict {
	if verdict := Classify(p); len(p) == 0 || verdict != Other && verdict != Unclear {
		return verdict
	}
	line, _, complete := bytes.Cut(p[:min(len(p), maxLine)], []byte("\n"))
	word := 0
	for word < len(line) && message.IsTokenByte(line[word]) {
		word++
	}
	method := string(bytes.ToUpper(line[:word]))
	switch {
	case isBlank(p[0]), bytes.Contains(bytes.ToUpper(line), []byte("HTTP/")):
		return HTTP1
	case word < len(line) && !isBlank(line[word]):
		return Other
	case !complete && len(line) < maxLine:
		return ProbablyHTTP
	// HTTP/0.9 has no version. A server may accept a PROXY header that we do not, and then read a request.
	case !complete, method == "GET", method == "PROXY":
		return HTTP1
	}
	return Other
}
