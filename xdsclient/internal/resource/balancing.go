package resource

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	leastrequestv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/least_request/v3"
	ringhashv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/ring_hash/v3"
	roundrobinv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/round_robin/v3"
	localityv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/wrr_locality/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/lb"
)

const (
	// maxRingSize caps minimum_ring_size, which may ask for 8 million points in every sidecar.
	maxRingSize = 1 << 16
	// maxPolicyDepth bounds the nesting of load_balancing_policy, as in gRFC A52.
	maxPolicyDepth = 16
	// defaultHashHeader is for routes with no hash policy. xDS spreads their requests, where the annotation's
	// default would send all of a pod's to one backend.
	defaultHashHeader = "x-hash-key"

	policyPackage = "envoy.extensions.load_balancing_policies."
)

var errNoPolicy = errors.New("load_balancing_policy lists no supported policy")

// algorithm is what the old and the typed way to choose a balancer both come down to.
type algorithm struct {
	balancer    lb.Algorithm
	slowStart   *durationpb.Duration
	minRingSize uint64
	// loadPercent bounds a hashed backend's load; zero means no bound.
	loadPercent uint32
}

func (c *Cluster) readBalancing(in *clusterv3.Cluster) error {
	chosen, err := enumeratedAlgorithm(in)
	if in.GetLoadBalancingPolicy() != nil {
		chosen, err = typedAlgorithm(in.GetLoadBalancingPolicy(), maxPolicyDepth)
	}
	if err != nil {
		return err
	}
	overrides := chosen.overrides()
	c.SlowStart = chosen.slowStart.AsDuration() > 0
	c.Config.MinRingSize = int(min(chosen.minRingSize, maxRingSize))

	if threshold := in.GetCommonLbConfig().GetHealthyPanicThreshold(); threshold != nil {
		overrides.PanicThreshold = new(threshold.GetValue() / 100)
	}
	if outliers := in.GetOutlierDetection(); outliers != nil {
		overrides.EjectAfter = new(limitOf(ejectAfter(outliers)))
		c.Config.EjectSeconds = max(0, outliers.GetBaseEjectionTime().AsDuration().Seconds())
	}
	if err := readLimits(&overrides, in.GetCircuitBreakers()); err != nil {
		return fmt.Errorf("circuit_breakers: %w", err)
	}
	c.Config.Policy = overrides
	return overrides.Validate()
}

// limitOf returns zero, which is off, for a count so large that the server means no limit by it.
func limitOf(count uint32) int {
	if count >= math.MaxInt32 {
		return 0
	}
	return int(count)
}

func (a algorithm) overrides() policy.Overrides {
	out := policy.Overrides{Balancer: new(a.balancer)}
	if a.slowStart != nil {
		out.SlowStart = new(a.slowStart.AsDuration())
	}
	if a.balancer == lb.Hash {
		out.HashRing = new(lb.EnvoyRing)
		out.HashKey = &policy.HashKey{Source: policy.HashHeader, Name: defaultHashHeader}
		out.HashLoadFactor = new(float64(a.loadPercent) / 100)
	}
	return out
}

func enumeratedAlgorithm(in *clusterv3.Cluster) (algorithm, error) {
	switch in.GetLbPolicy() {
	case clusterv3.Cluster_ROUND_ROBIN:
		return algorithm{balancer: lb.RoundRobin, slowStart: in.GetRoundRobinLbConfig().GetSlowStartConfig().GetSlowStartWindow()}, nil
	case clusterv3.Cluster_LEAST_REQUEST:
		return algorithm{balancer: lb.LeastRequest, slowStart: in.GetLeastRequestLbConfig().GetSlowStartConfig().GetSlowStartWindow()}, nil
	case clusterv3.Cluster_RANDOM:
		return algorithm{balancer: lb.Random}, nil
	case clusterv3.Cluster_RING_HASH, clusterv3.Cluster_MAGLEV:
		return algorithm{
			balancer:    lb.Hash,
			minRingSize: in.GetRingHashLbConfig().GetMinimumRingSize().GetValue(),
			loadPercent: in.GetCommonLbConfig().GetConsistentHashingLbConfig().GetHashBalanceFactor().GetValue(),
		}, refuse(in.GetRingHashLbConfig(), "hash_function")
	default:
		return algorithm{}, fmt.Errorf("lb_policy %v is not supported", in.GetLbPolicy())
	}
}

// typedAlgorithm takes the first policy of the list that is supported.
func typedAlgorithm(list *clusterv3.LoadBalancingPolicy, depth int) (algorithm, error) {
	if depth == 0 {
		return algorithm{}, fmt.Errorf("load_balancing_policy is nested more than %d deep", maxPolicyDepth)
	}
	for _, candidate := range list.GetPolicies() {
		chosen, err := typedPolicy(candidate.GetTypedExtensionConfig().GetTypedConfig(), depth)
		if !errors.Is(err, errNoPolicy) {
			return chosen, err
		}
	}
	return algorithm{}, errNoPolicy
}

func typedPolicy(config *anypb.Any, depth int) (algorithm, error) {
	switch typeName(config) {
	case policyPackage + "round_robin.v3.RoundRobin":
		var in roundrobinv3.RoundRobin
		err := unpack(config, &in)
		return algorithm{balancer: lb.RoundRobin, slowStart: in.GetSlowStartConfig().GetSlowStartWindow()}, err
	case policyPackage + "least_request.v3.LeastRequest":
		var in leastrequestv3.LeastRequest
		err := unpack(config, &in)
		return algorithm{balancer: lb.LeastRequest, slowStart: in.GetSlowStartConfig().GetSlowStartWindow()}, err
	case policyPackage + "ring_hash.v3.RingHash":
		var in ringhashv3.RingHash
		err := unpack(config, &in)
		if in.GetHashFunction() > ringhashv3.RingHash_XX_HASH {
			err = errors.New("hash_function is not supported")
		}
		//nolint:staticcheck // Servers still send the deprecated field.
		factor := cmp.Or(in.GetConsistentHashingLbConfig().GetHashBalanceFactor(), in.GetHashBalanceFactor())
		return algorithm{balancer: lb.Hash, minRingSize: in.GetMinimumRingSize().GetValue(), loadPercent: factor.GetValue()}, err
	case policyPackage + "maglev.v3.Maglev":
		return algorithm{balancer: lb.Hash}, nil
	case policyPackage + "random.v3.Random":
		return algorithm{balancer: lb.Random}, nil
	case policyPackage + "client_side_weighted_round_robin.v3.ClientSideWeightedRoundRobin":
		return algorithm{balancer: lb.Weighted}, nil
	case policyPackage + "wrr_locality.v3.WrrLocality":
		var in localityv3.WrrLocality
		if err := unpack(config, &in); err != nil {
			return algorithm{}, err
		}
		return typedAlgorithm(in.GetEndpointPickingPolicy(), depth-1)
	default:
		return algorithm{}, errNoPolicy
	}
}

// ejectAfter returns the fewest consecutive failures for which the server wants an ejection; zero means never.
func ejectAfter(in *clusterv3.OutlierDetection) uint32 {
	const defaultFailures, always = 5, 100
	or := func(value *wrapperspb.UInt32Value, unset uint32) uint32 {
		return cmp.Or(value, wrapperspb.UInt32(unset)).GetValue()
	}
	var serverErrors, gatewayErrors uint32
	if or(in.GetEnforcingConsecutive_5Xx(), always) != 0 {
		serverErrors = or(in.GetConsecutive_5Xx(), defaultFailures)
	}
	if in.GetEnforcingConsecutiveGatewayFailure().GetValue() != 0 {
		gatewayErrors = or(in.GetConsecutiveGatewayFailure(), defaultFailures)
	}
	if or(in.GetMaxEjectionPercent(), always) == 0 {
		return 0
	}
	return cmp.Or(min(serverErrors, gatewayErrors), serverErrors, gatewayErrors)
}

func readLimits(into *policy.Overrides, in *clusterv3.CircuitBreakers) error {
	for _, limits := range in.GetThresholds() {
		if limits.GetPriority() != corev3.RoutingPriority_DEFAULT {
			continue
		}
		if requests := limits.GetMaxRequests(); requests != nil {
			if requests.GetValue() == 0 {
				return errors.New("max_requests is 0; use drop_overloads to refuse every request")
			}
			into.MaxInFlight = new(limitOf(requests.GetValue()))
		}
		if budget := limits.GetRetryBudget().GetBudgetPercent(); budget != nil {
			into.RetryBudget = new(budget.GetValue() / 100)
		}
		break
	}
	return nil
}
