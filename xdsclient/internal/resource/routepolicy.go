package resource

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// routePolicy returns a route's timeout, retries and hash key.
func routePolicy(action *routev3.RouteAction, retries *routev3.RetryPolicy) (policy.Overrides, error) {
	var out policy.Overrides
	if err := readTimeout(&out, action); err != nil {
		return out, err
	}
	if err := readRetries(&out, retries); err != nil {
		return out, fmt.Errorf("retry_policy: %w", err)
	}
	if err := readHashKey(&out, action.GetHashPolicy()); err != nil {
		return out, fmt.Errorf("hash_policy: %w", err)
	}
	return out, out.Validate()
}

// readTimeout takes the shortest of the limits that are stated. Zero states that there is none.
func readTimeout(into *policy.Overrides, action *routev3.RouteAction) error {
	stream := action.GetMaxStreamDuration()
	var shortest time.Duration
	for _, limit := range []*durationpb.Duration{action.GetTimeout(), stream.GetMaxStreamDuration(), stream.GetGrpcTimeoutHeaderMax()} {
		if limit == nil {
			continue
		}
		switch duration := limit.AsDuration(); {
		case duration < 0:
			return errors.New("a timeout is negative")
		case duration > 0 && (shortest == 0 || duration < shortest):
			shortest = duration
		}
		into.Timeout = &shortest
	}
	return nil
}

// retryOutcomes translates Envoy's conditions. Those that are missing either need no setting, since
// unprocessed requests are always sent again, or are not acted on.
var retryOutcomes = map[string]policy.RetryOn{
	"5xx":                {ServerError: true, Reset: true},
	"gateway-error":      {Statuses: []int{502, 503, 504}, Reset: true},
	"reset":              {Reset: true},
	"retriable-4xx":      {Statuses: []int{409}},
	"cancelled":          {GRPCCodes: 1 << codes.Canceled},
	"deadline-exceeded":  {GRPCCodes: 1 << codes.DeadlineExceeded},
	"internal":           {GRPCCodes: 1 << codes.Internal},
	"resource-exhausted": {GRPCCodes: 1 << codes.ResourceExhausted},
	"unavailable":        {GRPCCodes: 1 << codes.Unavailable},
}

func readRetries(into *policy.Overrides, in *routev3.RetryPolicy) error {
	if in == nil {
		return nil
	}
	// Ignoring this restriction would repeat requests that the server wants sent once.
	if err := refuse(in, "retriable_request_headers"); err != nil {
		return err
	}
	if in.GetPerTryTimeout().AsDuration() < 0 {
		return errors.New("per_try_timeout is negative")
	}
	// An xDS retry policy applies to every method.
	on := policy.RetryOn{NonIdempotent: true}
	for condition := range strings.SplitSeq(in.GetRetryOn(), ",") {
		condition = strings.ToLower(strings.TrimSpace(condition))
		outcome := retryOutcomes[condition]
		on.ServerError = on.ServerError || outcome.ServerError
		on.Reset = on.Reset || outcome.Reset
		on.GRPCCodes |= outcome.GRPCCodes
		on.Statuses = append(on.Statuses, outcome.Statuses...)
		if condition == "retriable-status-codes" {
			for _, status := range in.GetRetriableStatusCodes() {
				on.Statuses = append(on.Statuses, int(status))
			}
		}
	}
	if !on.ServerError && !on.Reset && on.GRPCCodes == 0 && on.Statuses == nil {
		return nil
	}
	slices.Sort(on.Statuses)
	on.Statuses = slices.Compact(on.Statuses)
	into.RetryOn, into.Retries = &on, new(1)
	if in.GetNumRetries() != nil {
		into.Retries = new(int(min(in.GetNumRetries().GetValue(), policy.MaxRetries)))
	}
	return nil
}

// maxBackoff is longer than any request lasts, and keeps the sums on a pause from overflowing.
const maxBackoff = 30 * 24 * time.Hour

// backoff returns nil if none is stated.
func backoff(in *routev3.RetryPolicy_RetryBackOff) (*mesh.Backoff, error) {
	if in == nil {
		return nil, nil
	}
	base := min(in.GetBaseInterval().AsDuration(), maxBackoff)
	out := &mesh.Backoff{Base: base, Max: 10 * base}
	if in.GetMaxInterval() != nil {
		out.Max = min(in.GetMaxInterval().AsDuration(), maxBackoff)
	}
	if out.Base <= 0 || out.Max < out.Base {
		return nil, errors.New("want a base_interval above 0, and no longer than max_interval")
	}
	return out, nil
}

// readHashKey takes the first policy that a sidecar can evaluate.
func readHashKey(into *policy.Overrides, policies []*routev3.RouteAction_HashPolicy) error {
	for _, in := range policies {
		var source policy.HashSource
		var name string
		switch header := in.GetHeader(); {
		case header.GetRegexRewrite() != nil:
			return errors.New("regex_rewrite is not supported")
		case header.GetHeaderName() == ":path":
			source = policy.HashPath
		case header != nil:
			source, name = policy.HashHeader, header.GetHeaderName()
		case in.GetCookie() != nil:
			source, name = policy.HashCookie, in.GetCookie().GetName()
		case in.GetQueryParameter() != nil:
			source, name = policy.HashQuery, in.GetQueryParameter().GetName()
		case in.GetConnectionProperties().GetSourceIp(), in.GetFilterState().GetKey() == "io.grpc.channel_id":
			source = policy.HashSourceIP
		default:
			continue
		}
		key, err := policy.NewHashKey(source, name)
		if err != nil {
			return fmt.Errorf("hash-key: %w", err)
		}
		into.HashKey = &key
		return nil
	}
	return nil
}
