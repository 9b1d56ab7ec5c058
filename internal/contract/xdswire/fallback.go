package xdswire

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// FallbackCluster names the cluster of a fallback. The cluster that it stands in for gives the address family, and
// whatever the fallback leaves out. The result is empty if that cluster is no Service's, or is the fallback itself.
func FallbackCluster(cluster string, fallback policy.Fallback) string {
	parts := strings.Split(cluster, "/")
	if len(parts) < 4 || parts[0] != "service" {
		return ""
	}
	port, err := strconv.ParseUint(parts[3], 10, 16)
	if err != nil {
		return ""
	}
	own := policy.Fallback{Namespace: parts[1], Name: parts[2], Port: uint16(port)}
	fallback.Namespace, fallback.Port = cmp.Or(fallback.Namespace, own.Namespace), cmp.Or(fallback.Port, own.Port)
	if fallback == own {
		return ""
	}
	return ServiceCluster(fallback.Namespace, fallback.Name, fallback.Port, len(parts) > 4 && parts[4] == "ipv6")
}
