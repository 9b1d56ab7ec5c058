package mesh

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// Match is the condition of a route: all of its parts must hold. The zero value matches every request.
type Match struct {
	// Path is tested against the path; a Prefix test sees the query too.
	Path    TextMatch
	Headers []FieldMatch
	Query   []FieldMatch
	// GRPC restricts the route to gRPC calls.
	GRPC bool
	// Sample, if set, says whether this request is among the share that the route takes.
	Sample func() bool `json:"-"`
}

// TextTest is a way to compare text with a pattern.
type TextTest uint8

// The tests on text.
const (
	AnyText TextTest = iota
	Exact
	Prefix
	Suffix
	Contains
	// SegmentPrefix is a prefix that is followed by a slash or by nothing.
	SegmentPrefix
	Regex
	// IntegerRange holds for a decimal number from Low up to, but not including, High.
	IntegerRange
)

// TextMatch is a condition on a path, a header's value or a query parameter's value.
type TextMatch struct {
	Test       TextTest
	Text       string
	IgnoreCase bool
	// Pattern is anchored at both ends.
	Pattern   *regexp.Regexp
	Low, High int64
}

// FieldMatch is a condition on a header or a query parameter. With AnyText it tests for presence.
type FieldMatch struct {
	Name   string
	Value  TextMatch
	Invert bool
	// MissingIsEmpty tests an absent header as if its value were empty.
	MissingIsEmpty bool
	// OrDecoded lets a query parameter pass either as it was sent or with its percent-encoding undone.
	OrDecoded bool
}

// Unconditional reports whether m matches every request.
func (m *Match) Unconditional() bool {
	return m.Path.Test == AnyText && len(m.Headers) == 0 && len(m.Query) == 0 && !m.GRPC && m.Sample == nil
}

func (m *Match) holds(head *message.Head) bool {
	if m.Unconditional() {
		return true
	}
	target := originForm(head.Target)
	path, query, _ := strings.Cut(target, "?")
	if m.Path.Test == Prefix {
		path = target
	}
	if !m.Path.Holds(path) || m.GRPC && !head.IsGRPC() {
		return false
	}
	for i := range m.Headers {
		if field := &m.Headers[i]; !field.holds(HeaderValue(head, field.Name)) {
			return false
		}
	}
	for i := range m.Query {
		if !m.Query[i].holdsIn(query) {
			return false
		}
	}
	return m.Sample == nil || m.Sample()
}

func (f *FieldMatch) holds(value string, present bool) bool {
	if !present && !f.MissingIsEmpty {
		// As in Envoy and gRPC, an absent field fails a test of its value even if that is inverted.
		return f.Value.Test == AnyText && f.Invert
	}
	return f.Value.Holds(value) != f.Invert
}

func (f *FieldMatch) holdsIn(query string) bool {
	value, present := queryValue(query, f.Name, f.OrDecoded)
	return f.holds(value, present) || f.OrDecoded && present && f.holds(decoded(value), true)
}

// Holds reports whether text passes the test.
func (t *TextMatch) Holds(text string) bool {
	n := len(t.Text)
	switch t.Test {
	case AnyText:
		return true
	case Exact:
		return t.equals(text)
	case Prefix:
		return len(text) >= n && t.equals(text[:n])
	case Suffix:
		return len(text) >= n && t.equals(text[len(text)-n:])
	case SegmentPrefix:
		return len(text) >= n && t.equals(text[:n]) && (len(text) == n || text[n] == '/')
	case Contains:
		return t.occursIn(text)
	case Regex:
		return t.Pattern.MatchString(text)
	case IntegerRange:
		number, err := strconv.ParseInt(text, 10, 64)
		return err == nil && t.Low <= number && number < t.High
	}
	return false
}

func (t *TextMatch) equals(text string) bool {
	if t.IgnoreCase {
		return strings.EqualFold(text, t.Text)
	}
	return text == t.Text
}

func (t *TextMatch) occursIn(text string) bool {
	if !t.IgnoreCase {
		return strings.Contains(text, t.Text)
	}
	for n := len(t.Text); len(text) >= n; text = text[1:] {
		if strings.EqualFold(text[:n], t.Text) {
			return true
		}
	}
	return false
}

// originForm drops the scheme and authority of a target in absolute form (RFC 9112 §3.2.2).
func originForm(target string) string {
	_, origin := SplitTarget(target)
	return origin
}

// SplitTarget returns the authority of a request's target, which is empty unless that is in absolute form, and its
// path and query.
func SplitTarget(target string) (authority, origin string) {
	if strings.HasPrefix(target, "/") {
		return "", target
	}
	_, rest, absolute := strings.Cut(target, "://")
	if !absolute {
		return "", target
	}
	switch i := strings.IndexAny(rest, "/?"); {
	case i < 0:
		return rest, "/"
	case rest[i] == '?':
		return rest[:i], "/" + rest[i:]
	default:
		return rest[:i], rest[i:]
	}
}

// HeaderValue returns a request's header as xDS sees it, and whether it is present. The name is in lower case.
// Pseudo-fields such as ":path" work for HTTP/1 too. The values of a repeated header are joined with commas,
// which is the only case that allocates.
func HeaderValue(head *message.Head, name string) (string, bool) {
	switch name {
	case ":method":
		return head.Method, true
	case ":path":
		return originForm(head.Target), true
	case ":authority", "host":
		host := head.Host()
		return host, host != ""
	case ":scheme":
		if head.Scheme == "" {
			return "http", true
		}
		return head.Scheme, true
	}
	joined, present := "", false
	for i := range head.Fields {
		switch field := &head.Fields[i]; {
		case !field.Is(name):
		case present:
			joined += "," + field.Value
		default:
			joined, present = field.Value, true
		}
	}
	return joined, present
}

// queryValue returns the first value of a parameter, still percent-encoded. With orDecoded, its name may be too.
func queryValue(query, name string, orDecoded bool) (string, bool) {
	for query != "" {
		var pair string
		pair, query, _ = strings.Cut(query, "&")
		if key, value, _ := strings.Cut(pair, "="); key == name || orDecoded && decoded(key) == name {
			return value, true
		}
	}
	return "", false
}

// decoded undoes the encoding of a part of a query. A part that is not validly encoded is left as it is.
func decoded(part string) string {
	plain, err := url.QueryUnescape(part)
	if err != nil {
		return part
	}
	return plain
}
