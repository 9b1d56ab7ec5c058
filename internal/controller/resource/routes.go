package resource

import (
	"net/http"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
)

const methodHeader = ":method"

// routes builds the route configuration of a Service's port.
func (b Builder) routes(view *model.View, name string, audience Audience) proto.Message {
	pool, ok := parsePoolName(name)
	if !ok {
		return nil
	}
	if _, exists := view.Traffic(pool); !exists {
		return nil
	}
	governing := view.Governing(audience.Namespace, pool)
	if len(governing) == 0 {
		return routeTo(name)
	}
	r := router{view: view, dialled: pool, client: audience.Client}
	var routes []*routev3.Route
	for _, entry := range gateway.Table(governing) {
		routes = append(routes, r.routes(entry)...)
	}
	if audience.Client != StockClient {
		routes = keepOpaque(routes, name)
	}
	if audience.Client == OldSidecar {
		b.warnOfOldSidecars(governing, audience.Namespace)
	}
	configuration := routeConfiguration(name, routes...)
	// A backend's header changes come after its rule's.
	configuration.MostSpecificHeaderMutationsWins = true
	return configuration
}

func routeConfiguration(name string, routes ...*routev3.Route) *routev3.RouteConfiguration {
	return &routev3.RouteConfiguration{
		Name:         name,
		VirtualHosts: []*routev3.VirtualHost{{Name: name, Domains: []string{"*"}, Routes: routes}},
	}
}

func routeTo(cluster string) *routev3.RouteConfiguration {
	return routeConfiguration(cluster, &routev3.Route{Match: prefixMatch(""), Action: forwardTo(cluster)})
}

func forwardTo(cluster string) *routev3.Route_Route {
	return &routev3.Route_Route{Route: &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: cluster}}}
}

// keepOpaque sends the connections that are not HTTP to the Service's own cluster. A sidecar gives them the first
// route that has no condition, so a route for all requests asks for a method, which they lack.
func keepOpaque(routes []*routev3.Route, cluster string) []*routev3.Route {
	// This answers 404 to the requests that no rule takes.
	routes = append(routes, &routev3.Route{Match: prefixMatch("/"), Action: &routev3.Route_NonForwardingAction{NonForwardingAction: &routev3.NonForwardingAction{}}})
	for _, route := range routes {
		if match := route.Match; match.GetPrefix() == "/" && len(match.Headers) == 0 && len(match.QueryParameters) == 0 {
			match.Headers = []*routev3.HeaderMatcher{{Name: methodHeader, HeaderMatchSpecifier: &routev3.HeaderMatcher_PresentMatch{PresentMatch: true}}}
		}
	}
	return append(routes, &routev3.Route{Match: prefixMatch(""), Action: forwardTo(cluster)})
}

func (b Builder) warnOfOldSidecars(routes []*gateway.Route, namespace string) {
	for _, route := range routes {
		if actions := route.NewActions(); actions != 0 && b.Log != nil {
			b.Log.Warn("some callers' sidecars are too old for a route; outrigger check names the pods",
				zap.Stringer("route", route), zap.Stringer("needs", actions), zap.String("callers", namespace))
		}
	}
}

// router turns the rules for one port into xDS routes, for one kind of client.
type router struct {
	view    *model.View
	dialled model.Pool
	client  Client
}

func (r router) routes(entry gateway.Entry) []*routev3.Route {
	var routes []*routev3.Route
	for _, match := range pathMatches(entry.Match) {
		r.addConditions(match, entry.Match)
		route := &routev3.Route{
			Name:     entry.Route.String() + " rule " + entry.Rule.Name,
			Match:    match,
			Metadata: routeMetadata(entry).Metadata(),
		}
		r.setAction(route, entry)
		routes = append(routes, route)
	}
	return routes
}

func routeMetadata(entry gateway.Entry) xdswire.Route {
	retry := entry.Rule.Retry
	return xdswire.Route{
		Kind:      string(entry.Route.Kind),
		Name:      entry.Route.Name.String(),
		Rule:      entry.Rule.Name,
		NoRetries: retry != nil && !allowsRetries(retry),
	}
}

// pathMatches spells a prefix of whole segments as two matches, because gRPC's clients refuse path_separated_prefix.
func pathMatches(match *gateway.Match) []*routev3.RouteMatch {
	exact := &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Path{Path: match.Path}}
	switch {
	case match.PathTest == gateway.Exact:
		return []*routev3.RouteMatch{exact}
	case match.PathTest == gateway.Regex:
		return []*routev3.RouteMatch{{PathSpecifier: &routev3.RouteMatch_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: match.Path}}}}
	case match.Path == "":
		return []*routev3.RouteMatch{prefixMatch("/")}
	}
	return []*routev3.RouteMatch{exact, prefixMatch(match.Path + "/")}
}

func prefixMatch(prefix string) *routev3.RouteMatch {
	return &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: prefix}}
}

func (r router) addConditions(into *routev3.RouteMatch, match *gateway.Match) {
	// Every gRPC call is a POST, and gRPC's clients have no method to compare.
	if match.Method != "" && (r.client != StockClient || match.Method != http.MethodPost) {
		into.Headers = append(into.Headers, headerMatcher(gateway.FieldMatch{Name: methodHeader, Value: match.Method}))
	}
	for _, header := range match.Headers {
		into.Headers = append(into.Headers, headerMatcher(header))
	}
	for _, parameter := range match.Query {
		into.QueryParameters = append(into.QueryParameters, &routev3.QueryParameterMatcher{
			Name:                         parameter.Name,
			QueryParameterMatchSpecifier: &routev3.QueryParameterMatcher_StringMatch{StringMatch: stringMatcher(parameter)},
		})
	}
}

func headerMatcher(field gateway.FieldMatch) *routev3.HeaderMatcher {
	return &routev3.HeaderMatcher{Name: field.Name, HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{StringMatch: stringMatcher(field)}}
}

func stringMatcher(field gateway.FieldMatch) *matcherv3.StringMatcher {
	if field.Regex {
		return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: field.Value}}}
	}
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: field.Value}}
}
