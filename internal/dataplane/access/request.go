package access

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// request is a head as the rules see it.
type request struct {
	head *message.Head
	// raw is the path as it was sent, and decoded the same without its percent escapes.
	raw, decoded string
	// ambiguity says why the path cannot be relied on, if it cannot. decoded is then empty.
	ambiguity error
}

var (
	errConnect = errors.New("means nothing in a CONNECT")
	errHost    = errors.New("could be changed by the Host field, for a server that joins the two")
)

func readRequest(head *message.Head) request {
	r := request{head: head}
	if head.Version == message.Opaque {
		return r
	}
	r.raw, _, _ = strings.Cut(head.Target, "?")
	switch {
	case head.Method == "CONNECT":
		r.ambiguity = errConnect
	case hasPathCharacter(head.Authority) || slices.ContainsFunc(head.Fields, isOddHost):
		r.ambiguity = errHost
	default:
		r.decoded, r.ambiguity = policy.DecodePath(r.raw)
	}
	return r
}

// isOddHost also finds an empty one: in "http://" + host + "/public/admin", the host is then "public".
func isOddHost(f message.Field) bool {
	return f.Is("host") && (f.Value == "" || hasPathCharacter(f.Value))
}

func hasPathCharacter(host string) bool {
	for i := range len(host) {
		if c := host[i]; c == '/' || c == '\\' || c == '?' || c == '#' {
			return true
		}
	}
	return false
}

// carriesAnything reports whether bytes could follow that a server takes for further requests, which no rule would see.
// That is so for TCP, and for an upgrade to anything but WebSocket.
func (r *request) carriesAnything() bool {
	if !r.head.Tunnel || r.head.Method == "CONNECT" {
		return r.head.Version == message.Opaque
	}
	return slices.ContainsFunc(r.head.Fields, func(f message.Field) bool { return f.Is("upgrade") && !message.SameToken(f.Value, "websocket") })
}

// isAllowedBy reads a rule that names methods or paths as narrowly as any server could.
func (r *request) isAllowedBy(rule *policy.Match) bool {
	if rule.Paths != nil && (r.ambiguity != nil || !slices.ContainsFunc(rule.Paths, r.isSurelyAt)) {
		return false
	}
	return (rule.Methods == nil || slices.Contains(rule.Methods, r.head.Method)) && !r.carriesAnything()
}

// isSurelyAt compares the path as it was sent: a server that does not decode sees another path in "/%61" than in "/a".
func (r *request) isSurelyAt(path policy.Path) bool {
	if path.Prefix {
		return strings.HasPrefix(r.raw, path.Raw)
	}
	return r.raw == path.Raw
}

// isLimitedBy reads a limit as widely as any server could.
func (r *request) isLimitedBy(l *limit) bool {
	return !l.NeedsHTTP() || r.hasMethodOf(l) && (l.Paths == nil || slices.ContainsFunc(l.Paths, r.mayBeAt))
}

// hasMethodOf counts HEAD as GET, since servers run the same code for both.
func (r *request) hasMethodOf(l *limit) bool {
	method := r.head.Method
	return r.head.Version != message.Opaque && (l.Methods == nil || slices.ContainsFunc(l.Methods, func(listed string) bool {
		return message.SameToken(listed, method) || listed == "GET" && message.SameToken(method, "HEAD")
	}))
}

// mayBeAt ignores letter case and a last slash, as Express and ASP.NET do.
func (r *request) mayBeAt(path policy.Path) bool {
	return message.SameToken(strings.TrimSuffix(r.decoded, "/"), strings.TrimSuffix(path.Decoded, "/")) ||
		path.Prefix && len(r.decoded) > len(path.Decoded) && message.SameToken(r.decoded[:len(path.Decoded)], path.Decoded)
}

// mayEscape reports whether it takes the request's path to tell if a limit applies.
func (r *request) mayEscape(l *limit) bool { return l.Paths != nil && r.hasMethodOf(l) }

// describe leaves the query out, which may hold secrets.
func (r *request) describe() string {
	if r.head.Version == message.Opaque {
		return "a TCP connection"
	}
	return fmt.Sprintf("%.20s %.120s", r.head.Method, r.raw)
}

// doubt says what is odd about a request, to follow a sentence.
func (r *request) doubt() string {
	switch {
	case r.ambiguity != nil:
		return "; its path " + r.ambiguity.Error()
	case r.head.Version != message.Opaque && r.carriesAnything():
		return "; an upgrade to anything but WebSocket needs a rule with no methods or paths"
	default:
		return ""
	}
}
