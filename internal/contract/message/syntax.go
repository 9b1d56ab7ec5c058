package message

import (
	"iter"
	"strings"
)

var tokenBytes = func() (table [256]bool) {
	for _, c := range "!#$%&'*+-.^_`|~0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" {
		table[c] = true
	}
	return table
}()

// IsTokenByte reports whether c may be in a method or a field's name (RFC 9110 §5.6.2).
func IsTokenByte(c byte) bool { return tokenBytes[c] }

// ValidToken reports whether s is a valid method or field name.
func ValidToken(s string) bool {
	for i := range len(s) {
		if !tokenBytes[s[i]] {
			return false
		}
	}
	return s != ""
}

// ValidValue reports whether s is free of the bytes that can end a field early (RFC 9110 §5.5).
// Other control characters are the application's to judge.
func ValidValue(s string) bool {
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
