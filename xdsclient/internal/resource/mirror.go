package resource

import (
	"cmp"
	"fmt"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

// shadowSuffix is what Envoy adds to the host name of a copy, unless it is told not to.
const shadowSuffix = "-shadow"

// mirrors returns those of a route's mirrors that get any requests. A copy is changed as its route says, but not
// as any of the route's weighted clusters does.
func mirrors(route scope) ([]mesh.Mirror, error) {
	var out []mesh.Mirror
	for i, in := range route.mirrors {
		one, err := mirror(in, route)
		if err != nil {
			return nil, fmt.Errorf("request_mirror_policies[%d]: %w", i, err)
		}
		if one.Share > 0 {
			out = append(out, one)
		}
	}
	return out, nil
}

func mirror(in *routev3.RouteAction_RequestMirrorPolicy, route scope) (mesh.Mirror, error) {
	out := mesh.Mirror{Target: route.target(in.GetCluster(), 1), Share: 1}
	host := in.GetHostRewriteLiteral()
	err := cmp.Or(refuse(in, "cluster_header", "request_headers_mutations"),
		checkReference("cluster", in.GetCluster()), checkHost("host_rewrite_literal", host))
	if err != nil {
		return out, err
	}
	if host != "" {
		out.Host = host
	} else if !in.GetDisableShadowHostSuffixAppend() {
		out.HostSuffix = shadowSuffix
	}
	if fraction := in.GetRuntimeFraction(); fraction != nil {
		out.Share, err = share(fraction.GetDefaultValue())
	}
	return out, err
}
