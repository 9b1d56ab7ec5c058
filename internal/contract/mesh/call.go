package mesh

import "github.com/outrigger-mesh/outrigger/internal/contract/policy"

// ResolveCall works out the policy for a pod's calls to one of a destination's clusters. route may be nil.
//
// A rule of the Gateway API beats the Service's annotations, since it is the more specific of the two, and someone
// wrote it. Any other route is only a control plane's default.
func ResolveCall(self *Self, destination *Destination, route *Route, cluster *Cluster) (policy.Call, []policy.Setting) {
	ofService := destination.Annotations
	if cluster.Service != "" {
		ofService = cluster.Annotations
	}
	var ofRoute, ofRule policy.Overrides
	switch {
	case route == nil:
	case route.Rule == nil:
		ofRoute = route.Policy
	default:
		ofRule = route.Policy
	}
	return policy.ResolveCall(
		policy.Layer{Source: policy.FromNamespace, Annotations: self.NamespaceAnnotations},
		policy.Layer{Source: policy.FromXDS, Overrides: cluster.Policy},
		policy.Layer{Source: policy.FromXDS, Overrides: ofRoute},
		policy.Layer{Source: policy.FromService, Annotations: ofService},
		policy.Layer{Source: policy.FromRoute, Overrides: ofRule},
		policy.Layer{Source: policy.FromPod, Annotations: self.PodAnnotations},
	)
}
