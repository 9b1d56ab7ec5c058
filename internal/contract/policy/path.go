package policy

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"
)

// Path is a path in a rule: one exact path, or all that start with a prefix which ends in a slash.
type Path struct {
	// Raw is as it is sent, and Decoded has its percent escapes undone.
	Raw, Decoded string
	Prefix       bool
}

// String returns the path as it is written.
func (p Path) String() string {
	if p.Prefix {
		return p.Raw + wildcard
	}
	return p.Raw
}

// pathSyntax is that of RFC 3986 §3.3, less the star.
var pathSyntax = regexp.MustCompile(`^[-\w.~!$&'()+,;=:@%/]*$`)

// ParsePath reads "/metrics" or "/public/*".
func ParsePath(text string) (Path, error) {
	raw, prefix := strings.CutSuffix(text, "/"+wildcard)
	if prefix {
		raw += "/"
	}
	var problem string
	switch {
	case !strings.HasPrefix(text, "/"):
		problem = "a path starts with a slash"
	case strings.ContainsAny(raw, "*{}") || strings.Contains(raw, "/:"):
		problem = `the only pattern is a last "/*", as in "/orders/*"`
	case strings.Contains(raw, "?"):
		problem = "rules do not look at the query"
	case strings.Contains(raw, ",/"):
		problem = "put a space after the comma between two paths"
	case !pathSyntax.MatchString(raw):
		problem = "write it as clients send it, as in " + (&url.URL{Path: raw}).EscapedPath()
	default:
		decoded, err := DecodePath(raw)
		if err == nil {
			return Path{Raw: raw, Decoded: decoded, Prefix: prefix}, nil
		}
		problem = "no request can match it, since it " + err.Error()
	}
	return Path{}, fmt.Errorf("%.60q: %.200s", text, problem)
}

// The ways in which a path can be ambiguous. Each completes "the path ...".
var (
	errNotAPath     = errors.New("does not start with a slash")
	errDotSegment   = errors.New("has a segment of dots")
	errDoubledSlash = errors.New("has a doubled slash")
	errDelimiter    = errors.New(`has a ";", "\", "#", space or control character`)
	errEscape       = errors.New("has a percent escape that is broken, is doubled, is not UTF-8 or hides a delimiter")
)

// DecodePath undoes the percent escapes in a request's path. It returns an error if servers could disagree
// on what the path's segments are: some resolve "..", merge slashes, cut at ";" or decode twice, and others do not.
func DecodePath(path string) (string, error) {
	if !strings.HasPrefix(path, "/") {
		return "", errNotAPath
	}
	plain := true
	for i := range len(path) {
		c := path[i]
		if c <= ' ' || c == 0x7f || c == ';' || c == '\\' || c == '#' {
			return "", errDelimiter
		}
		plain = plain && c != '%' && c < utf8.RuneSelf
	}
	decoded := path
	if !plain {
		var err error
		decoded, err = url.PathUnescape(path)
		if err != nil || !utf8.ValidString(decoded) || escapedDelimiter.MatchString(path) || anyEscape.MatchString(decoded) {
			return "", errEscape
		}
	}
	for rest := decoded[1:]; rest != ""; {
		var segment string
		segment, rest, _ = strings.Cut(rest, "/")
		if segment == "" {
			return "", errDoubledSlash
		}
		// Windows drops the dots and spaces that end a name.
		if (segment[0] == '.' || segment[0] == ' ') && strings.Trim(segment, ". ") == "" {
			return "", errDotSegment
		}
	}
	return decoded, nil
}

var (
	// escapedDelimiter matches the escapes of control characters, and of "#", "/", ";", "?" and "\".
	escapedDelimiter = regexp.MustCompile(`(?i)%([01][0-9a-f]|7f|23|2f|3b|3f|5c)`)
	// anyEscape includes the %uXXXX that IIS and JavaScript's unescape read.
	anyEscape = regexp.MustCompile(`(?i)%([0-9a-f]{2}|u[0-9a-f]{4})`)
)
