package message

import (
	"encoding/binary"
	"iter"
	"strings"
)

// The classes of bytes.
const (
	inToken = 1 << iota
	inLowerToken
)

var byteClasses = func() (table [256]uint8) {
	for _, c := range "!#$%&'*+-.^_`|~0123456789abcdefghijklmnopqrstuvwxyz" {
		table[c] = inToken | inLowerToken
	}
	for c := 'A'; c <= 'Z'; c++ {
		table[c] = inToken
	}
	return table
}()

// commonClasses returns the classes that all bytes of s have. It takes no branch for each byte.
func commonClasses(s string) uint8 {
	classes := uint8(inToken | inLowerToken)
	for ; len(s) >= 4; s = s[4:] {
		classes &= byteClasses[s[0]] & byteClasses[s[1]] & byteClasses[s[2]] & byteClasses[s[3]]
	}
	for i := range len(s) {
		classes &= byteClasses[s[i]]
	}
	return classes
}

// IsTokenByte reports whether c may be in a method or a field's name (RFC 9110 §5.6.2).
func IsTokenByte(c byte) bool { return byteClasses[c]&inToken != 0 }

// ValidToken reports whether s is a valid method or field name.
func ValidToken(s string) bool { return s != "" && commonClasses(s)&inToken != 0 }

// ValidLowerToken reports whether s is a valid field name in HTTP/2, which allows no capitals.
func ValidLowerToken(s string) bool { return s != "" && commonClasses(s)&inLowerToken != 0 }

// ValidValue reports whether s is free of the bytes that can end a field early (RFC 9110 §5.5).
// Other control characters are the application's to judge.
func ValidValue(s string) bool {
	// Skip eight bytes at a time while none is below 0x10. Only such a byte gains a top bit by the subtraction.
	const each = 0x0101010101010101
	for ; len(s) >= 8; s = s[8:] {
		if word := binary.LittleEndian.Uint64([]byte(s[:8])); (word-0x10*each)&^word&(0x80*each) != 0 {
			break
		}
	}
	for i := range len(s) {
		if c := s[i]; c <= '\r' && (c == 0 || c == '\n' || c == '\r') {
			return false
		}
	}
	return true
}

// ValidTarget reports whether s can stand between the spaces of a request line.
func ValidTarget(s string) bool {
	for i := range len(s) {
		if c := s[i]; c <= ' ' || c == 0x7f {
			return false
		}
	}
	return s != ""
}

// ParseLength reads a Content-Length: decimal digits and nothing else.
func ParseLength(s string) (length int64, ok bool) {
	const maxDigits = 18 // cannot overflow
	if s == "" || len(s) > maxDigits {
		return 0, false
	}
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' {
			return 0, false
		}
		length = length*10 + int64(s[i]-'0')
	}
	return length, true
}

// TrimSpace removes the optional whitespace around a field's value.
func TrimSpace(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	for s != "" && (s[len(s)-1] == ' ' || s[len(s)-1] == '\t') {
		s = s[:len(s)-1]
	}
	return s
}

// Items yields the members of a comma-separated value, empty ones too.
func Items(value string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for more := true; more; {
			var item string
			item, value, more = strings.Cut(value, ",")
			if !yield(TrimSpace(item)) {
				return
			}
		}
	}
}
