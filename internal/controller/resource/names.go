package resource

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
)

// A route, its cluster and its assignment share a name, which says all that is needed to build them:
//
//	service/NAMESPACE/NAME/PORT[/ipv6][/external]
//	pod/ADDRESS:PORT
//
// The requests that a route cannot serve go to a cluster with no endpoints, which every kind of client fails:
//
//	invalid/KIND/NAMESPACE/NAME
//	sidecar-too-old/KIND/NAMESPACE/NAME
const (
	invalidPrefix  = "invalid/"
	tooOldPrefix   = "sidecar-too-old/"
	podPrefix      = "pod/"
	ipv6Suffix     = "/ipv6"
	externalSuffix = "/external"
)

func poolName(pool model.Pool) string {
	name := xdswire.ServiceCluster(pool.Namespace, pool.Service, pool.Port, pool.Family == model.IPv6)
	if pool.External {
		name += externalSuffix
	}
	return name
}

func parsePoolName(name string) (pool model.Pool, ok bool) {
	name, pool.External = strings.CutSuffix(name, externalSuffix)
	name, ipv6 := strings.CutSuffix(name, ipv6Suffix)
	if ipv6 {
		pool.Family = model.IPv6
	}
	parts := strings.Split(name, "/")
	if len(parts) != 4 || parts[0] != "service" {
		return pool, false
	}
	port, err := strconv.ParseUint(parts[3], 10, 16)
	pool.Namespace, pool.Service, pool.Port = parts[1], parts[2], uint16(port)
	return pool, err == nil
}

func podName(address netip.AddrPort) string { return podPrefix + address.String() }

func parsePodName(name string) (netip.AddrPort, bool) {
	text, ok := strings.CutPrefix(name, podPrefix)
	if !ok {
		return netip.AddrPort{}, false
	}
	return xdswire.ParseListenerName(text)
}

func failingName(prefix string, route *gateway.Route) string {
	return prefix + string(route.Kind) + "/" + route.Name.String()
}

// parseFailingName returns the route, as in "HTTPRoute shop/web".
func parseFailingName(name string) (route string, ok bool) {
	route, ok = strings.CutPrefix(name, invalidPrefix)
	if !ok {
		route, ok = strings.CutPrefix(name, tooOldPrefix)
	}
	return strings.Replace(route, "/", " ", 1), ok
}
