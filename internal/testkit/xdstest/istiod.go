package xdstest

import (
	"fmt"
	"net/netip"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
)

// Istiod returns resources of the shape that istiod's gRPC generator gives a Service "cart" in namespace "shop"
// with two subsets: "x-track: beta" goes to beta, and the rest is split 3:1 between stable and beta, with a
// timeout of 3 s. Stable also lists an unready endpoint. A headless Service and the API server come with it.
func Istiod(address string, stable, beta []string, unready string) []proto.Message {
	const host = "cart.shop.svc.cluster.local"
	service := netip.MustParseAddrPort(address)
	port := service.Port()
	subset := func(name string) string { return fmt.Sprintf("outbound|%d|%s|%s", port, name, host) }
	retries := `"retry_policy": {"retry_on": "connect-failure,refused-stream,unavailable,cancelled,retriable-status-codes",
		"num_retries": 2, "host_selection_retry_max_attempts": 5, "retry_host_predicate": [{"name": "envoy.retry_host_predicates.previous_hosts",
		"typed_config": {"@type": "` + Extensions + `retry.host.previous_hosts.v3.PreviousHostsPredicate"}}]}`
	notes := `"decorator": {"operation": "cart/*"}, "metadata": {"filter_metadata": {"istio": {"config": "virtual-service/cart"}}}`

	resources := []proto.Message{
		Listener(fmt.Sprintf("%s:%d", host, port), address, subset(""), IdleFault),
		Listener("kubernetes.default.svc.cluster.local:443", "10.255.0.1:443", "outbound|443||kubernetes.default.svc.cluster.local", IdleFault),
		Listener(fmt.Sprintf("ledger.shop.svc.cluster.local:%d", port), fmt.Sprintf("0.0.0.0:%d", port), "outbound|ledger", IdleFault),
		Object(&routev3.RouteConfiguration{}, named(subset("")), fmt.Sprintf(`"virtual_hosts": [{
			"name": "%[1]s:%[2]d", "include_request_attempt_count": true,
			"domains": ["%[1]s", "%[1]s:%[2]d", "cart.shop", "cart.shop:%[2]d", "cart", "cart:%[2]d", "%[3]s", "%[4]s"],
			"routes": [
				{"match": {"prefix": "/", "case_sensitive": true, "headers": [{"name": "x-track", "string_match": {"exact": "beta"}}]},
				 "route": {"cluster": %[6]q, "timeout": "0s", "max_stream_duration": {"max_stream_duration": "0s"}, %[7]s}, %[8]s},
				{"match": {"prefix": "/"},
				 "route": {"weighted_clusters": {"clusters": [{"name": %[5]q, "weight": 75}, {"name": %[6]q, "weight": 25}]},
				           "timeout": "3s", "max_stream_duration": {"max_stream_duration": "3s"}, %[7]s}, %[8]s}]}]`,
			host, port, service.Addr(), address, subset("stable"), subset("beta"), retries, notes)),
	}
	for name, addresses := range map[string][]string{"stable": stable, "beta": beta} {
		const workload = `"load_balancing_weight": 1, "metadata": {"filter_metadata": {"istio": {"workload": "cart;shop;cart;v1;Kubernetes"}}}`
		var endpoints []string
		for _, backend := range addresses {
			endpoints = append(endpoints, Endpoint(backend, workload, `"health_status": "HEALTHY"`))
		}
		if name == "stable" {
			endpoints = append(endpoints, Endpoint(unready, workload, `"health_status": "UNHEALTHY"`))
		}
		resources = append(resources,
			Object(&clusterv3.Cluster{}, named(subset(name)), fmt.Sprintf(`"alt_stat_name": "%[1]s;", "type": "EDS", "lb_policy": "LEAST_REQUEST",
				"eds_cluster_config": {"eds_config": {"ads": {}}, "service_name": %[1]q}, "common_lb_config": {"healthy_panic_threshold": {}}`, subset(name))),
			Localities(subset(name), Locality("", fmt.Sprintf(`"load_balancing_weight": %d`, len(endpoints)), endpoints...)))
	}
	return resources
}
