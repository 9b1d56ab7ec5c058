package resource

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
)

// Routes is a route configuration.
type Routes struct {
	// Hosts has a placeholder, with nothing but a name, for the cluster of each target.
	Hosts []mesh.VirtualHost
	// Clusters names the clusters of all targets and mirrors, sorted.
	Clusters []string
	// Forwarded holds the names of those that are a target's. No request has to wait for the others.
	Forwarded map[string]bool
}

func (d *Decoder) decodeRoutes(raw *anypb.Any) Decoded {
	var in routev3.RouteConfiguration
	if err := unpack(raw, &in); err != nil {
		return Decoded{Err: err}
	}
	routes, err := d.routes(&in)
	return verdict(in.GetName(), routes, err)
}

func (d *Decoder) routes(in *routev3.RouteConfiguration) (*Routes, error) {
	if err := refuse(in, "vhds", "vhost_header", "ignore_path_parameters_in_path_matching"); err != nil {
		return nil, err
	}
	outer, err := scope{innermostWins: in.GetMostSpecificHeaderMutationsWins()}.enter(in)
	if err != nil {
		return nil, err
	}
	out := &Routes{Forwarded: map[string]bool{}}
	for _, inHost := range in.GetVirtualHosts() {
		host, err := d.virtualHost(inHost, outer.withMirrors(in.GetRequestMirrorPolicies()))
		if err != nil {
			return nil, fmt.Errorf("virtual host %q: %w", inHost.GetName(), err)
		}
		out.Hosts = append(out.Hosts, host)
		for i := range host.Routes {
			for _, target := range host.Routes[i].Targets {
				out.Clusters = append(out.Clusters, target.Cluster.Name)
				out.Forwarded[target.Cluster.Name] = true
			}
			for _, mirror := range host.Routes[i].Mirrors {
				out.Clusters = append(out.Clusters, mirror.Cluster.Name)
			}
		}
	}
	slices.Sort(out.Clusters)
	out.Clusters = slices.Compact(out.Clusters)
	return out, nil
}

func (d *Decoder) virtualHost(in *routev3.VirtualHost, outer scope) (mesh.VirtualHost, error) {
	out := mesh.VirtualHost{Domains: in.GetDomains()}
	if err := refuse(in, "matcher", "require_tls"); err != nil {
		return out, err
	}
	if err := checkDomains(out.Domains); err != nil {
		return out, err
	}
	inner, err := outer.enter(in)
	if err != nil {
		return out, err
	}
	for i, inRoute := range in.GetRoutes() {
		route, err := d.route(inRoute, in.GetRetryPolicy(), inner.withMirrors(in.GetRequestMirrorPolicies()))
		if err != nil {
			return out, fmt.Errorf("routes[%d]: %w", i, err)
		}
		out.Routes = append(out.Routes, route)
	}
	out.IndexRoutes()
	return out, nil
}

func checkDomains(domains []string) error {
	if len(domains) == 0 {
		return errors.New("domains is empty")
	}
	for _, domain := range domains {
		fixed, wildStart := strings.CutPrefix(domain, "*")
		if !wildStart {
			fixed = strings.TrimSuffix(fixed, "*")
		}
		if strings.Contains(fixed, "*") {
			return fmt.Errorf("domain %q may have one * only, at its start or end", domain)
		}
	}
	return nil
}

func (d *Decoder) route(in *routev3.Route, hostRetries *routev3.RetryPolicy, outer scope) (mesh.Route, error) {
	out := mesh.Route{Name: in.GetName()}
	inner, err := outer.enter(in)
	if err != nil {
		return out, err
	}
	out.Match, err = d.match(in.GetMatch())
	if err != nil {
		return out, fmt.Errorf("match: %w", err)
	}
	switch action := in.GetAction().(type) {
	case *routev3.Route_Route:
		out.Action = mesh.Forward
		out.Forwarding, err = forwarding(action.Route, in.GetMatch(), hostRetries, inner)
	case *routev3.Route_Redirect:
		out.Action = mesh.Respond
		out.Answer, err = redirect(action.Redirect, in.GetMatch(), inner)
	case *routev3.Route_DirectResponse:
		out.Action = mesh.Respond
		out.Answer, err = directResponse(action.DirectResponse, inner)
	default:
		out.Action = mesh.Reject
	}
	if err != nil {
		return out, err
	}
	err = readRule(&out, in.GetMetadata())
	return out, err
}

// readRule adds what the controller says of a route that it made from a rule of the Gateway API.
func readRule(into *mesh.Route, metadata *corev3.Metadata) error {
	rule, err := xdswire.DecodeRoute(metadata)
	if err != nil || rule.Name == "" {
		return err
	}
	into.Rule = &mesh.Rule{Kind: rule.Kind, Route: rule.Name, Name: rule.Rule}
	if rule.NoRetries {
		into.Policy.Retries = new(0)
	}
	for i := range into.Match.Query {
		into.Match.Query[i].OrDecoded = true
	}
	return nil
}

func forwarding(action *routev3.RouteAction, match *routev3.RouteMatch, hostRetries *routev3.RetryPolicy, outer scope) (mesh.Forwarding, error) {
	var out mesh.Forwarding
	err := refuse(action, "cluster_header", "cluster_specifier_plugin", "inline_cluster_specifier_plugin",
		"metadata_match", "path_rewrite_policy", "path_rewrite", "host_rewrite_header", "host_rewrite_path_regex", "host_rewrite")
	if err != nil {
		return out, err
	}
	if action.GetAutoHostRewrite().GetValue() {
		return out, errors.New("auto_host_rewrite is not supported")
	}
	inner, err := outer.withMirrors(action.GetRequestMirrorPolicies()).withHost(action.GetHostRewriteLiteral())
	if err != nil {
		return out, err
	}
	out.Targets, err = targets(action, inner)
	if err != nil {
		return out, err
	}
	out.Mirrors, err = mirrors(inner)
	if err != nil {
		return out, err
	}
	out.Path, err = pathRewrite(action, match)
	if err != nil {
		return out, err
	}
	retries := cmp.Or(action.GetRetryPolicy(), hostRetries)
	out.AttemptTimeout = retries.GetPerTryTimeout().AsDuration()
	out.Backoff, err = backoff(retries.GetRetryBackOff())
	if err != nil {
		return out, fmt.Errorf("retry_back_off: %w", err)
	}
	out.Policy, err = routePolicy(action, retries)
	return out, err
}

func targets(action *routev3.RouteAction, outer scope) ([]mesh.Target, error) {
	split := action.GetWeightedClusters()
	if split == nil {
		return []mesh.Target{outer.target(action.GetCluster(), 1)}, checkReference("cluster", action.GetCluster())
	}
	if err := refuse(split, "header_name", "use_hash_policy"); err != nil {
		return nil, fmt.Errorf("weighted_clusters: %w", err)
	}
	var out []mesh.Target
	var total uint64
	for _, part := range split.GetClusters() {
		target, err := weightedTarget(part, outer)
		if err != nil {
			return nil, fmt.Errorf("weighted cluster %q: %w", part.GetName(), err)
		}
		if target.Weight != 0 {
			out = append(out, target)
			total += uint64(target.Weight)
		}
	}
	if total == 0 || total > math.MaxUint32 {
		return nil, fmt.Errorf("the weights of weighted_clusters add up to %d", total)
	}
	return out, nil
}

func weightedTarget(in *routev3.WeightedCluster_ClusterWeight, outer scope) (mesh.Target, error) {
	if err := refuse(in, "cluster_header", "metadata_match"); err != nil {
		return mesh.Target{}, err
	}
	inner, err := outer.enter(in)
	if err != nil {
		return mesh.Target{}, err
	}
	inner, err = inner.withHost(in.GetHostRewriteLiteral())
	if err != nil {
		return mesh.Target{}, err
	}
	return inner.target(in.GetName(), in.GetWeight().GetValue()), checkReference("name", in.GetName())
}
