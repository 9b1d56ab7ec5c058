// Package printable keeps text that came from a peer from acting on a terminal or forging a log line.
package printable

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Text spells control characters, direction overrides and invalid bytes as Go escapes.
func Text(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if hidden(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		} else {
			out.WriteString(s[:size])
		}
		s = s[size:]
	}
	return out.String()
}

// JSON escapes, in encoded JSON, the characters that encoders may leave raw but terminals obey:
// DEL, the C1 controls and direction overrides. The value that it decodes to is unchanged.
func JSON(encoded []byte) []byte {
	unescaped := func(r rune) bool { return r >= 0x7f && hidden(r) }
	if !bytes.ContainsFunc(encoded, unescaped) {
		return encoded
	}
	var out []byte
	for _, r := range string(encoded) {
		if !unescaped(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

func hidden(r rune) bool { return !unicode.IsGraphic(r) }
