package gateway

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

const (
	exactType = "Exact"
	regexType = "RegularExpression"
	// anySegment stands for the part of a gRPC path that a match leaves open.
	anySegment = "[^/]+"
)

var (
	pathSyntax = regexp.MustCompile(`^/(?:[-A-Za-z0-9/._~!$&'()*+,;=:@]|%[0-9a-fA-F]{2})*$`)
	// ambiguousPath finds what servers disagree about, which the API forbids in a match.
	ambiguousPath = regexp.MustCompile(`//|/\.\.?(/|$)|%2[fF]`)
	serviceSyntax = regexp.MustCompile(`^(?i)\.?[a-z_][a-z_0-9]*(\.[a-z_][a-z_0-9]*)*$`)
	methodSyntax  = regexp.MustCompile(`^[A-Za-z_][A-Za-z_0-9]*$`)
)

const pathAdvice = "%.80q must start with a slash, have no query, and have spaces and the like percent-encoded"

func (t *translator) httpMatch(path Path, source gatewayv1.HTTPRouteMatch) Match {
	var match Match
	match.PathTest, match.Path = t.pathMatch(path.to("path"), valueOr(source.Path, gatewayv1.HTTPPathMatch{}))
	hasMethod := 0
	if source.Method != nil {
		match.Method, hasMethod = string(*source.Method), 1
		checkChoice(t, RuleDropped, path.to("method"), match.Method, "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH")
	}
	t.checkCount(RuleDropped, path.to("headers"), len(source.Headers), maxItems)
	for i, header := range source.Headers {
		name, test := strings.ToLower(string(header.Name)), string(valueOr(header.Type, exactType))
		match.Headers = t.appendField(match.Headers, path.to("headers").item(i), name, test, header.Value)
	}
	t.checkCount(RuleDropped, path.to("queryParams"), len(source.QueryParams), maxItems)
	for i, parameter := range source.QueryParams {
		name, test := string(parameter.Name), string(valueOr(parameter.Type, exactType))
		match.Query = t.appendField(match.Query, path.to("queryParams").item(i), name, test, parameter.Value)
	}
	prefixLength := 0
	if match.PathTest == Prefix {
		prefixLength = len(match.Path)
	}
	match.specificity = [...]int{int(match.PathTest), prefixLength, hasMethod, len(match.Headers), len(match.Query)}
	return match
}

func (t *translator) pathMatch(path Path, source gatewayv1.HTTPPathMatch) (PathTest, string) {
	test, value := valueOr(source.Type, gatewayv1.PathMatchPathPrefix), valueOr(source.Value, "/")
	checkChoice(t, RuleDropped, path.to("type"), test, exactType, gatewayv1.PathMatchPathPrefix, regexType)
	switch {
	case test == regexType:
		t.checkPattern(path.to("value"), value)
		return Regex, value
	case !pathSyntax.MatchString(value):
		t.malformed(RuleDropped, path.to("value"), pathAdvice, value)
	case ambiguousPath.MatchString(value):
		t.malformed(RuleDropped, path.to("value"), "%.80q must not contain //, %%2F, or a segment that is . or ..", value)
	}
	if test == exactType {
		return Exact, value
	}
	return Prefix, strings.TrimSuffix(value, "/")
}

func (t *translator) checkPattern(path Path, pattern string) (valid bool) {
	_, err := mesh.CompilePattern(pattern)
	switch {
	case pattern == "":
		t.unsupported(RuleDropped, path, "the regular expression is empty")
	case err != nil:
		t.unsupported(RuleDropped, path, "%.200v (the syntax is RE2)", err)
	}
	return err == nil && pattern != ""
}

// appendField keeps only the first condition on each name, as the API asks.
func (t *translator) appendField(fields []FieldMatch, path Path, name, test, value string) []FieldMatch {
	checkChoice(t, RuleDropped, path.to("type"), test, exactType, regexType)
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		t.malformed(RuleDropped, path.to("name"), "%.80q is not a valid name", name)
	case value == "":
		t.malformed(RuleDropped, path.to("value"), "there is no value to compare with")
	case slices.ContainsFunc(fields, func(f FieldMatch) bool { return f.Name == name }):
		t.unsupported(Remark, path, "only the first condition on %s counts", name)
		return fields
	case test == regexType:
		t.checkPattern(path.to("value"), value)
	}
	return append(fields, FieldMatch{Name: name, Value: value, Regex: test == regexType})
}

func (t *translator) grpcMatch(path Path, source gatewayv1.GRPCRouteMatch) Match {
	var match Match
	var service, method string
	if source.Method != nil {
		service, method = valueOr(source.Method.Service, ""), valueOr(source.Method.Method, "")
		test := valueOr(source.Method.Type, exactType)
		checkChoice(t, RuleDropped, path.to("method", "type"), test, exactType, regexType)
		switch {
		case service == "" && method == "":
			t.malformed(RuleDropped, path.to("method"), "name a service, a method or both")
		case test == regexType:
			match.PathTest, match.Path = Regex, t.methodPattern(path.to("method"), service, method)
		default:
			match.PathTest, match.Path = t.exactMethod(path.to("method"), service, method)
		}
	}
	t.checkCount(RuleDropped, path.to("headers"), len(source.Headers), maxItems)
	for i, header := range source.Headers {
		name, test := strings.ToLower(string(header.Name)), string(valueOr(header.Type, exactType))
		match.Headers = t.appendField(match.Headers, path.to("headers").item(i), name, test, header.Value)
	}
	match.specificity = [5]int{len(service), len(method), len(match.Headers)}
	return match
}

func (t *translator) exactMethod(path Path, service, method string) (PathTest, string) {
	if service != "" && !serviceSyntax.MatchString(service) {
		t.malformed(RuleDropped, path.to("service"), "%.80q is not the name of a gRPC service, such as shop.v1.Cart", service)
	}
	if method != "" && !methodSyntax.MatchString(method) {
		t.malformed(RuleDropped, path.to("method"), "%.80q is not the name of a gRPC method, such as AddItem", method)
	}
	// Protobuf starts a fully qualified name with a dot, which a call's path does not have.
	service = strings.TrimPrefix(service, ".")
	switch {
	case service == "":
		return Regex, t.methodPattern(path, "", regexp.QuoteMeta(method))
	case method == "":
		return Prefix, "/" + service
	}
	return Exact, "/" + service + "/" + method
}

// methodPattern joins the expressions for a service and a method into one for a call's path.
func (t *translator) methodPattern(path Path, service, method string) string {
	pattern := "/" + t.segmentPattern(path.to("service"), service) + "/" + t.segmentPattern(path.to("method"), method)
	t.checkPattern(path, pattern)
	return pattern
}

func (t *translator) segmentPattern(path Path, pattern string) string {
	if pattern == "" || !t.checkPattern(path, pattern) {
		return anySegment
	}
	parsed, _ := syntax.Parse(pattern, syntax.Perl) // It has just compiled.
	removeAnchors(parsed)
	return "(?:" + parsed.String() + ")"
}

// removeAnchors takes out ^ and $, which could never match in the middle of a path.
func removeAnchors(expression *syntax.Regexp) {
	if op := expression.Op; op == syntax.OpBeginText || op == syntax.OpEndText || op == syntax.OpBeginLine || op == syntax.OpEndLine {
		expression.Op = syntax.OpEmptyMatch
	}
	for _, part := range expression.Sub {
		removeAnchors(part)
	}
}
