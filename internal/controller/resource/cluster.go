package resource

import (
	"maps"
	"slices"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
)

func cluster(view *model.View, name string) proto.Message {
	var (
		metadata xdswire.Cluster
		exists   bool
	)
	if pool, ok := parsePoolName(name); ok {
		metadata, exists = poolMetadata(view, pool)
	} else if address, ok := parsePodName(name); ok {
		_, exists = view.PodEndpoint(address)
	} else if route, ok := parseFailingName(name); ok {
		metadata.Invalid, exists = "a backend or filter of "+route+" is invalid: see its status, or run outrigger check", true
	}
	if !exists {
		return nil
	}
	return &clusterv3.Cluster{
		Name:                 name,
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
		EdsClusterConfig:     &clusterv3.Cluster_EdsClusterConfig{EdsConfig: overADS()},
		LbPolicy:             clusterv3.Cluster_ROUND_ROBIN,
		Metadata:             metadata.Metadata(),
	}
}

// poolMetadata carries the Service's annotations, since a route may lead to the cluster from another Service's listener.
func poolMetadata(view *model.View, pool model.Pool) (metadata xdswire.Cluster, exists bool) {
	destination, exists := view.Pool(pool)
	traffic, _ := view.Traffic(pool)
	metadata = xdswire.Cluster{
		Service:         destination.Name,
		Annotations:     destination.Annotations,
		NodeLocal:       traffic.NodeLocal,
		PreferNode:      traffic.PreferNode,
		PreferZone:      traffic.PreferZone,
		AffinitySeconds: traffic.AffinitySeconds,
	}
	if traffic.SpreadByZone {
		metadata.Policy = policy.Annotations{policy.Prefix + "zone": "prefer"}
	}
	return metadata, exists
}

// assignment builds a cluster's endpoints. Once its Service or pod has gone it is sent empty rather than removed,
// because the state-of-the-world protocol has no way to remove an assignment.
func (b Builder) assignment(view *model.View, name string, guard *Guard, now time.Time) proto.Message {
	var endpoints []model.Endpoint
	confirmed := guard.existed
	if pool, ok := parsePoolName(name); ok {
		members, exists := view.Members(pool)
		guard.existed = guard.existed || exists
		if exists {
			endpoints, confirmed = guard.apply(members, now, b.HoldFor)
		} else {
			guard.forget()
		}
	} else if address, ok := parsePodName(name); ok {
		if endpoint, exists := view.PodEndpoint(address); exists {
			endpoints, guard.existed = []model.Endpoint{endpoint}, true
		}
	} else if _, ok := parseFailingName(name); ok {
		guard.existed, confirmed = true, true
	}
	if !guard.existed {
		return nil
	}
	assignment := &endpointv3.ClusterLoadAssignment{ClusterName: name, Endpoints: localities(endpoints)}
	if len(endpoints) == 0 && confirmed {
		xdswire.MarkConfirmedEmpty(assignment)
	}
	return assignment
}

// localities weighs each zone by its healthy endpoints, so that a gRPC client gives each endpoint an equal share.
func localities(endpoints []model.Endpoint) []*endpointv3.LocalityLbEndpoints {
	byZone := map[string]*endpointv3.LocalityLbEndpoints{}
	for _, endpoint := range endpoints {
		locality := byZone[endpoint.Zone]
		if locality == nil {
			locality = &endpointv3.LocalityLbEndpoints{Locality: &corev3.Locality{Zone: endpoint.Zone}, LoadBalancingWeight: wrapperspb.UInt32(0)}
			byZone[endpoint.Zone] = locality
		}
		locality.LbEndpoints = append(locality.LbEndpoints, lbEndpoint(endpoint))
		if !endpoint.Terminating {
			locality.LoadBalancingWeight.Value++
		}
	}
	var sorted []*endpointv3.LocalityLbEndpoints
	for _, zone := range slices.Sorted(maps.Keys(byZone)) {
		weight := byZone[zone].LoadBalancingWeight
		weight.Value = max(weight.Value, 1) // The API forbids zero.
		sorted = append(sorted, byZone[zone])
	}
	return sorted
}

func lbEndpoint(endpoint model.Endpoint) *endpointv3.LbEndpoint {
	health := corev3.HealthStatus_HEALTHY
	if endpoint.Terminating {
		health = corev3.HealthStatus_DRAINING
	}
	socket := &corev3.SocketAddress{
		Address:       endpoint.Address.Addr().String(),
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(endpoint.Address.Port())},
	}
	return &endpointv3.LbEndpoint{
		HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{
			Address: &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: socket}},
		}},
		HealthStatus: health,
		Metadata: xdswire.Endpoint{
			Pod:         endpoint.Pod.String(),
			UID:         endpoint.UID,
			Node:        endpoint.Node,
			Identity:    endpoint.Identity,
			ReadySince:  endpoint.ReadySince,
			Terminating: endpoint.Terminating,
		}.Metadata(),
	}
}
