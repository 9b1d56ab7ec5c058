package store

import (
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
)

// fallbackName returns the name of the cluster that stands in for a Service's, or "" if there is none.
func (s *Store) fallbackName(c *mesh.Cluster) string {
	if c == nil || c.Service == "" || s.self == nil {
		return ""
	}
	fallback, source := policy.ResolveFallback(
		policy.Layer{Source: policy.FromNamespace, Annotations: s.self.NamespaceAnnotations},
		policy.Layer{Source: policy.FromService, Annotations: c.Annotations},
		policy.Layer{Source: policy.FromPod, Annotations: s.self.PodAnnotations},
	)
	if fallback.Name == "" {
		return ""
	}
	if fallback.Namespace == "" && source != policy.FromService {
		fallback.Namespace, _, _ = strings.Cut(s.self.Pod, "/")
	}
	return xdswire.FallbackCluster(c.Name, fallback)
}
