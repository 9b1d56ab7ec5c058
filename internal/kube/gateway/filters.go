package gateway

import (
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

var (
	grpcFilterTypes = []gatewayv1.HTTPRouteFilterType{
		gatewayv1.HTTPRouteFilterRequestHeaderModifier, gatewayv1.HTTPRouteFilterResponseHeaderModifier,
		gatewayv1.HTTPRouteFilterRequestMirror, gatewayv1.HTTPRouteFilterExtensionRef,
	}
	filterTypes = map[Kind][]gatewayv1.HTTPRouteFilterType{
		GRPCRoute: grpcFilterTypes,
		HTTPRoute: append(slices.Clone(grpcFilterTypes), gatewayv1.HTTPRouteFilterRequestRedirect, gatewayv1.HTTPRouteFilterURLRewrite,
			gatewayv1.HTTPRouteFilterCORS, gatewayv1.HTTPRouteFilterExternalAuth),
	}
	redirectStatuses = []int{
		http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect,
	}
	wellKnownPorts = map[string]uint16{"http": 80, "https": 443}
)

func httpFilters(filters []gatewayv1.GRPCRouteFilter) []gatewayv1.HTTPRouteFilter {
	var converted []gatewayv1.HTTPRouteFilter
	for _, filter := range filters {
		converted = append(converted, gatewayv1.HTTPRouteFilter{
			Type:                   gatewayv1.HTTPRouteFilterType(filter.Type),
			RequestHeaderModifier:  filter.RequestHeaderModifier,
			ResponseHeaderModifier: filter.ResponseHeaderModifier,
			RequestMirror:          filter.RequestMirror,
			ExtensionRef:           filter.ExtensionRef,
		})
	}
	return converted
}

// filters reads those of a rule or of a backend. The matches are the rule's.
func (t *translator) filters(path Path, sources []gatewayv1.HTTPRouteFilter, matches []Match) Filters {
	var filters Filters
	before := len(t.route.Problems)
	t.checkCount(RequestsFail, path, len(sources), maxItems)
	seen := map[gatewayv1.HTTPRouteFilterType]bool{}
	for i := range sources {
		source := &sources[i]
		mayRepeat := source.Type == gatewayv1.HTTPRouteFilterRequestMirror || source.Type == gatewayv1.HTTPRouteFilterExtensionRef
		if seen[source.Type] && !mayRepeat {
			t.malformed(RequestsFail, path.item(i), "there can be only one %s filter", source.Type).Reason = gatewayv1.RouteReasonIncompatibleFilters
		}
		seen[source.Type] = true
		if t.checkFilterType(path.item(i), source) {
			t.filter(&filters, path.item(i), source, matches)
		}
	}
	switch {
	case filters.Redirect == nil:
	case seen[gatewayv1.HTTPRouteFilterURLRewrite]:
		t.malformed(RequestsFail, path, "a request cannot be both redirected and rewritten").Reason = gatewayv1.RouteReasonIncompatibleFilters
	case len(filters.Mirrors) > 0:
		t.unsupported(RequestsFail, path, "a request that is redirected cannot be mirrored").Reason = gatewayv1.RouteReasonIncompatibleFilters
	}
	filters.Invalid = t.notedSince(before, RequestsFail)
	return filters
}

// checkFilterType reports whether a filter has a known type, and the settings of that type and no other.
func (t *translator) checkFilterType(path Path, source *gatewayv1.HTTPRouteFilter) (valid bool) {
	before := len(t.route.Problems)
	checkChoice(t, RequestsFail, path.to("type"), source.Type, filterTypes[t.route.Kind]...)
	if len(t.route.Problems) > before {
		return false
	}
	for _, field := range []struct {
		name    string
		present bool
	}{
		{"requestHeaderModifier", source.RequestHeaderModifier != nil},
		{"responseHeaderModifier", source.ResponseHeaderModifier != nil},
		{"requestMirror", source.RequestMirror != nil},
		{"requestRedirect", source.RequestRedirect != nil},
		{"urlRewrite", source.URLRewrite != nil},
		{"cors", source.CORS != nil},
		{"externalAuth", source.ExternalAuth != nil},
		{"extensionRef", source.ExtensionRef != nil},
	} {
		switch wanted := strings.EqualFold(field.name, string(source.Type)); {
		case wanted && !field.present:
			t.malformed(RequestsFail, path, "a filter of type %s needs the field %s", source.Type, field.name)
		case field.present && !wanted:
			t.malformed(RequestsFail, path.to(field.name), "a filter of type %s cannot have this field", source.Type)
		}
	}
	return len(t.route.Problems) == before
}

func (t *translator) filter(into *Filters, path Path, source *gatewayv1.HTTPRouteFilter, matches []Match) {
	switch source.Type {
	case gatewayv1.HTTPRouteFilterRequestHeaderModifier:
		into.Request = t.headerChanges(path.to("requestHeaderModifier"), source.RequestHeaderModifier)
	case gatewayv1.HTTPRouteFilterResponseHeaderModifier:
		into.Response = t.headerChanges(path.to("responseHeaderModifier"), source.ResponseHeaderModifier)
	case gatewayv1.HTTPRouteFilterRequestMirror:
		into.Mirrors = append(into.Mirrors, t.mirror(path.to("requestMirror"), source.RequestMirror))
	case gatewayv1.HTTPRouteFilterRequestRedirect:
		into.Redirect = t.redirect(path.to("requestRedirect"), source.RequestRedirect, matches)
	case gatewayv1.HTTPRouteFilterURLRewrite:
		into.Rewrite = t.rewrite(path.to("urlRewrite"), source.URLRewrite.Hostname, source.URLRewrite.Path, matches)
	case gatewayv1.HTTPRouteFilterExtensionRef:
		problem := t.unsupported(RequestsFail, path, "no ExtensionRef filter is supported, and this one names a %.80s", source.ExtensionRef.Kind)
		problem.Reason = gatewayv1.RouteReasonInvalidKind
	default:
		t.unsupported(RequestsFail, path, "the %s filter is not supported", source.Type)
	}
}

func (t *translator) headerChanges(path Path, source *gatewayv1.HTTPHeaderFilter) HeaderChanges {
	changes := HeaderChanges{Set: t.headers(path.to("set"), source.Set), Add: t.headers(path.to("add"), source.Add)}
	t.checkCount(RequestsFail, path.to("remove"), len(source.Remove), maxItems)
	for i, name := range source.Remove {
		changes.Remove = append(changes.Remove, t.changedHeader(path.to("remove").item(i), name))
	}
	return changes
}

// headers keeps only the first of each name, as the API asks.
func (t *translator) headers(path Path, sources []gatewayv1.HTTPHeader) []Header {
	t.checkCount(RequestsFail, path, len(sources), maxItems)
	var headers []Header
	for i, source := range sources {
		name := t.changedHeader(path.item(i).to("name"), string(source.Name))
		switch {
		case source.Value == "":
			t.malformed(RequestsFail, path.item(i), "the header has no value")
		case !httpguts.ValidHeaderFieldValue(source.Value):
			t.unsupported(RequestsFail, path.item(i).to("value"), "the value has a line break or another control character")
		case slices.ContainsFunc(headers, func(h Header) bool { return h.Name == name }):
			t.unsupported(Remark, path.item(i), "only the first value for %s counts", name)
		default:
			headers = append(headers, Header{name, source.Value})
		}
	}
	return headers
}

func (t *translator) changedHeader(path Path, written string) string {
	name := strings.ToLower(written)
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		t.unsupported(RequestsFail, path, "%.80q is not a header's name", written)
	case name == "host":
		t.unsupported(RequestsFail, path, "the header Host is changed by the hostname of a URLRewrite filter")
	case !mesh.MayChangeHeader(name):
		t.unsupported(RequestsFail, path, "the header %s cannot be changed, since it frames the message, belongs to one connection or is the sidecar's own", written)
	}
	return name
}

func (t *translator) mirror(path Path, source *gatewayv1.HTTPRequestMirrorFilter) Mirror {
	part, whole := int64(valueOr(source.Percent, 100)), int64(100)
	if source.Fraction != nil {
		part, whole = int64(source.Fraction.Numerator), int64(valueOr(source.Fraction.Denominator, 100))
	}
	mirror := Mirror{Reference: t.reference(NotMirrored, path.to("backendRef"), source.BackendRef)}
	switch {
	case source.Percent != nil && source.Fraction != nil:
		t.malformed(NotMirrored, path, "give a percent or a fraction, not both")
	case part < 0 || whole < 1 || part > whole:
		t.malformed(NotMirrored, path, "%d of %d is not a share of the requests", part, whole)
	default:
		// Rounding up keeps a very small share from becoming none.
		mirror.PerMillion = uint32((part*Million + whole - 1) / whole)
	}
	return mirror
}

func (t *translator) redirect(path Path, source *gatewayv1.HTTPRequestRedirectFilter, matches []Match) *Redirect {
	redirect := &Redirect{
		Rewrite: t.rewrite(path, source.Hostname, source.Path, matches),
		Status:  valueOr(source.StatusCode, http.StatusFound),
	}
	if source.Scheme != nil {
		checkChoice(t, RequestsFail, path.to("scheme"), *source.Scheme, "http", "https")
		redirect.Scheme, redirect.Port = *source.Scheme, wellKnownPorts[*source.Scheme]
	}
	if source.Port != nil && t.checkPort(RequestsFail, path.to("port"), *source.Port) {
		redirect.Port = uint16(*source.Port)
	}
	if !slices.Contains(redirectStatuses, redirect.Status) {
		t.malformed(RequestsFail, path.to("statusCode"), "%d is none of %v", redirect.Status, redirectStatuses)
	}
	return redirect
}

func (t *translator) rewrite(path Path, host *gatewayv1.PreciseHostname, source *gatewayv1.HTTPPathModifier, matches []Match) Rewrite {
	var rewrite Rewrite
	if host != nil {
		rewrite.Host = string(*host)
		t.checkDNSName(RequestsFail, path.to("hostname"), rewrite.Host)
	}
	if source == nil {
		return rewrite
	}
	path = path.to("path")
	switch {
	case source.Type == gatewayv1.FullPathHTTPPathModifier && source.ReplaceFullPath != nil && source.ReplacePrefixMatch == nil:
		rewrite.FullPath = t.newPath(path.to("replaceFullPath"), *source.ReplaceFullPath)
	case source.Type == gatewayv1.PrefixMatchHTTPPathModifier && source.ReplacePrefixMatch != nil && source.ReplaceFullPath == nil:
		rewrite.Prefix = new(strings.TrimSuffix(t.newPath(path.to("replacePrefixMatch"), *source.ReplacePrefixMatch), "/"))
		if len(matches) != 1 || matches[0].PathTest != Prefix {
			t.malformed(RequestsFail, path, "to replace a prefix, the rule must have exactly one match, of type PathPrefix")
		}
	default:
		t.malformed(RequestsFail, path, "give the type ReplaceFullPath with replaceFullPath, or ReplacePrefixMatch with replacePrefixMatch")
	}
	return rewrite
}

func (t *translator) newPath(path Path, value string) string {
	if value == "" {
		return "/"
	}
	if !pathSyntax.MatchString(value) {
		t.unsupported(RequestsFail, path, pathAdvice, value)
	}
	return value
}
