package resource

import (
	"errors"
	"fmt"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

// rewriter is what a route's action and a redirect have in common.
type rewriter interface {
	GetPrefixRewrite() string
	GetRegexRewrite() *matcherv3.RegexMatchAndSubstitute
}

// pathRewrite returns nil if the path is left as it is.
func pathRewrite(in rewriter, match *routev3.RouteMatch) (*mesh.PathRewrite, error) {
	switch prefix, regex := in.GetPrefixRewrite(), in.GetRegexRewrite(); {
	case prefix != "" && regex != nil:
		return nil, errors.New("prefix_rewrite and regex_rewrite are both set")
	case prefix != "":
		return prefixRewrite(escapeTarget(prefix), match), nil
	case regex != nil:
		rewrite, err := regexRewrite(regex)
		if err != nil {
			return nil, fmt.Errorf("regex_rewrite: %w", err)
		}
		return rewrite, nil
	default:
		return nil, nil
	}
}

// prefixRewrite replaces as much of the path as the route has matched.
func prefixRewrite(text string, match *routev3.RouteMatch) *mesh.PathRewrite {
	switch path := match.GetPathSpecifier().(type) {
	case *routev3.RouteMatch_Prefix:
		return &mesh.PathRewrite{Part: mesh.PathPrefix, Length: len(path.Prefix), Text: text}
	case *routev3.RouteMatch_PathSeparatedPrefix:
		return &mesh.PathRewrite{Part: mesh.PathSegments, Length: len(path.PathSeparatedPrefix), Text: text}
	default:
		return &mesh.PathRewrite{Part: mesh.WholePath, Text: text}
	}
}

func regexRewrite(in *matcherv3.RegexMatchAndSubstitute) (*mesh.PathRewrite, error) {
	expression, substitution := in.GetPattern().GetRegex(), escapeTarget(in.GetSubstitution())
	if expression == "" {
		return nil, errors.New("the pattern is empty")
	}
	// This is how servers write a new path, for which xDS long had no field.
	if expression == "^.*$" && !strings.Contains(substitution, `\`) {
		return &mesh.PathRewrite{Part: mesh.WholePath, Text: substitution}, nil
	}
	pattern, err := mesh.CompileSearch(expression)
	if err != nil {
		return nil, err
	}
	template, err := goTemplate(substitution, pattern.NumSubexp())
	return &mesh.PathRewrite{Part: mesh.PathMatches, Pattern: pattern, Text: template}, err
}

// goTemplate turns RE2's way to write a substitution, in which \1 is a group, into Go's.
func goTemplate(substitution string, groups int) (string, error) {
	var out strings.Builder
	for rest := strings.ReplaceAll(substitution, "$", "$$"); ; rest = rest[1:] {
		literal, after, found := strings.Cut(rest, `\`)
		out.WriteString(literal)
		rest = after
		switch {
		case !found:
			return out.String(), nil
		case strings.HasPrefix(rest, `\`):
			out.WriteByte('\\')
		case rest != "" && '0' <= rest[0] && int(rest[0]-'0') <= min(groups, 9):
			fmt.Fprintf(&out, "${%c}", rest[0])
		default:
			return "", errors.New(`a backslash in the substitution must be followed by another, or by the number of a group`)
		}
	}
}

// escapeTarget percent-encodes the bytes that cannot stand in a request's target.
func escapeTarget(text string) string {
	var out strings.Builder
	for _, c := range []byte(text) {
		if c <= ' ' || c > '~' || c == '#' {
			fmt.Fprintf(&out, "%%%02X", c)
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}

func checkHost(field, host string) error {
	if !httpguts.ValidHostHeader(host) {
		return fmt.Errorf("%s %q is not a host", field, host)
	}
	return nil
}
