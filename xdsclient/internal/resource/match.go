package resource

import (
	"errors"
	"fmt"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

func (d *Decoder) match(in *routev3.RouteMatch) (mesh.Match, error) {
	out := mesh.Match{GRPC: in.GetGrpc() != nil}
	if err := refuse(in, "connect_matcher", "path_match_policy", "cookies", "tls_context", "dynamic_metadata", "filter_state"); err != nil {
		return out, err
	}
	var err error
	out.Path, err = pathMatch(in)
	if err != nil {
		return out, err
	}
	for _, header := range in.GetHeaders() {
		field, err := headerMatch(header)
		if err != nil {
			return out, fmt.Errorf("header %q: %w", header.GetName(), err)
		}
		out.Headers = append(out.Headers, field)
	}
	for _, parameter := range in.GetQueryParameters() {
		field, err := queryMatch(parameter)
		if err != nil {
			return out, fmt.Errorf("query parameter %q: %w", parameter.GetName(), err)
		}
		out.Query = append(out.Query, field)
	}
	if in.GetRuntimeFraction() != nil {
		taken, err := share(in.GetRuntimeFraction().GetDefaultValue())
		if err != nil {
			return out, fmt.Errorf("runtime_fraction: %w", err)
		}
		if random := d.Random; taken < 1 {
			out.Sample = func() bool { return random() < taken }
		}
	}
	return out, nil
}

func pathMatch(in *routev3.RouteMatch) (mesh.TextMatch, error) {
	ignoreCase := in.GetCaseSensitive() != nil && !in.GetCaseSensitive().GetValue()
	switch path := in.GetPathSpecifier().(type) {
	case *routev3.RouteMatch_Prefix:
		// "/" is how servers write a catch-all, which must take TCP, CONNECT and "OPTIONS *" too.
		if path.Prefix == "" || path.Prefix == "/" {
			return mesh.TextMatch{}, nil
		}
		return mesh.TextMatch{Test: mesh.Prefix, Text: path.Prefix, IgnoreCase: ignoreCase}, nil
	case *routev3.RouteMatch_Path:
		return mesh.TextMatch{Test: mesh.Exact, Text: path.Path, IgnoreCase: ignoreCase}, nil
	case *routev3.RouteMatch_PathSeparatedPrefix:
		return mesh.TextMatch{Test: mesh.SegmentPrefix, Text: path.PathSeparatedPrefix, IgnoreCase: ignoreCase}, nil
	case *routev3.RouteMatch_SafeRegex:
		return regexMatch(path.SafeRegex)
	}
	return mesh.TextMatch{}, errors.New("want prefix, path, path_separated_prefix or safe_regex")
}

//nolint:staticcheck // Servers still send the deprecated forms.
func headerMatch(in *routev3.HeaderMatcher) (mesh.FieldMatch, error) {
	out := mesh.FieldMatch{
		Name:           strings.ToLower(in.GetName()),
		Invert:         in.GetInvertMatch(),
		MissingIsEmpty: in.GetTreatMissingHeaderAsEmpty(),
	}
	var err error
	switch value := in.GetHeaderMatchSpecifier().(type) {
	case *routev3.HeaderMatcher_PresentMatch:
		out.Invert = out.Invert == value.PresentMatch
	case *routev3.HeaderMatcher_StringMatch:
		out.Value, err = stringMatch(value.StringMatch)
	case *routev3.HeaderMatcher_RangeMatch:
		out.Value = mesh.TextMatch{Test: mesh.IntegerRange, Low: value.RangeMatch.GetStart(), High: value.RangeMatch.GetEnd()}
	case *routev3.HeaderMatcher_ExactMatch:
		out.Value = mesh.TextMatch{Test: mesh.Exact, Text: value.ExactMatch}
	case *routev3.HeaderMatcher_PrefixMatch:
		out.Value = mesh.TextMatch{Test: mesh.Prefix, Text: value.PrefixMatch}
	case *routev3.HeaderMatcher_SuffixMatch:
		out.Value = mesh.TextMatch{Test: mesh.Suffix, Text: value.SuffixMatch}
	case *routev3.HeaderMatcher_ContainsMatch:
		out.Value = mesh.TextMatch{Test: mesh.Contains, Text: value.ContainsMatch}
	case *routev3.HeaderMatcher_SafeRegexMatch:
		out.Value, err = regexMatch(value.SafeRegexMatch)
	}
	return out, err
}

func queryMatch(in *routev3.QueryParameterMatcher) (mesh.FieldMatch, error) {
	out := mesh.FieldMatch{Name: in.GetName()}
	var err error
	switch value := in.GetQueryParameterMatchSpecifier().(type) {
	case *routev3.QueryParameterMatcher_PresentMatch:
		out.Invert = !value.PresentMatch
	case *routev3.QueryParameterMatcher_StringMatch:
		out.Value, err = stringMatch(value.StringMatch)
	}
	return out, err
}

func stringMatch(in *matcherv3.StringMatcher) (mesh.TextMatch, error) {
	out := mesh.TextMatch{IgnoreCase: in.GetIgnoreCase()}
	switch pattern := in.GetMatchPattern().(type) {
	case *matcherv3.StringMatcher_Exact:
		out.Test, out.Text = mesh.Exact, pattern.Exact
	case *matcherv3.StringMatcher_Prefix:
		out.Test, out.Text = mesh.Prefix, pattern.Prefix
	case *matcherv3.StringMatcher_Suffix:
		out.Test, out.Text = mesh.Suffix, pattern.Suffix
	case *matcherv3.StringMatcher_Contains:
		out.Test, out.Text = mesh.Contains, pattern.Contains
	case *matcherv3.StringMatcher_SafeRegex:
		return regexMatch(pattern.SafeRegex)
	default:
		return out, errors.New("want exact, prefix, suffix, contains or safe_regex")
	}
	return out, nil
}

func regexMatch(in *matcherv3.RegexMatcher) (mesh.TextMatch, error) {
	pattern, err := mesh.CompilePattern(in.GetRegex())
	return mesh.TextMatch{Test: mesh.Regex, Text: in.GetRegex(), Pattern: pattern}, err
}
