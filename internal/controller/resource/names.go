package resource

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
)

// A route, its cluster and its assignment share a name, which says all that is needed to build them:
//
//	service/NAMESPACE/NAME/PORT[/ipv6][/external]
//	pod/ADDRESS:PORT
const (
	podPrefix      = "pod/"
	ipv6Suffix     = "/ipv6"
	externalSuffix = "/external"
)

func poolName(pool model.Pool) string {
	name := fmt.Sprintf("service/%s/%s/%d", pool.Namespace, pool.Service, pool.Port)
	if pool.Family == model.IPv6 {
		name += ipv6Suffix
	}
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
