package resource

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

// Routes is a route configuration.
type Routes struct {
	// Hosts has a placeholder, with nothing but a name, for the cluster of each target.
	Hosts []mesh.VirtualHost
	// Clusters names the clusters of all targets, sorted.
	Clusters []string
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
	out := &Routes{}
	for _, inHost := range in.GetVirtualHosts() {
		host, err := d.virtualHost(inHost, outer)
		if err != nil {
			return nil, fmt.Errorf("virtual host %q: %w", inHost.GetName(), err)
		}
		out.Hosts = append(out.Hosts, host)
		for i := range host.Routes {
			for _, target := range host.Routes[i].Targets {
				out.Clusters = append(out.Clusters, target.Cluster.Name)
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
		route, err := d.route(inRoute, in.GetRetryPolicy(), inner)
		if err != nil {
			return out, fmt.Errorf("routes[%d]: %w", i, err)
		}
		out.Routes = append(out.Routes, route)
	}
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
		out.Forwarding, err = forwarding(action.Route, hostRetries, inner)
	default:
		out.Action = mesh.Unsupported
	}
	return out, err
}

func forwarding(action *routev3.RouteAction, hostRetries *routev3.RetryPolicy, outer scope) (mesh.Forwarding, error) {
	var out mesh.Forwarding
	err := refuse(action, "cluster_header", "cluster_specifier_plugin", "inline_cluster_specifier_plugin",
		"metadata_match", "prefix_rewrite", "regex_rewrite", "path_rewrite_policy", "path_rewrite",
		"host_rewrite_literal", "host_rewrite_header", "host_rewrite_path_regex", "host_rewrite")
	if err != nil {
		return out, err
	}
	if action.GetAutoHostRewrite().GetValue() {
		return out, errors.New("auto_host_rewrite is not supported")
	}
	out.Targets, err = targets(action, outer)
	if err != nil {
		return out, err
	}
	retries := cmp.Or(action.GetRetryPolicy(), hostRetries)
	out.AttemptTimeout = retries.GetPerTryTimeout().AsDuration()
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
	if err := refuse(in, "cluster_header", "metadata_match", "host_rewrite_literal"); err != nil {
		return mesh.Target{}, err
	}
	inner, err := outer.enter(in)
	if err != nil {
		return mesh.Target{}, err
	}
	return inner.target(in.GetName(), in.GetWeight().GetValue()), checkReference("name", in.GetName())
}
