package resource

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// maxRetries is the most that the retries annotation takes.
const maxRetries = 100

// routePolicy returns a route's timeout, retries and hash key, and the timeout of each attempt.
func routePolicy(action *routev3.RouteAction, hostRetries *routev3.RetryPolicy) (policy.Annotations, time.Duration, error) {
	s := settings{}
	if err := s.setTimeout(action); err != nil {
		return nil, 0, err
	}
	retries := cmp.Or(action.GetRetryPolicy(), hostRetries)
	if err := s.setRetries(retries); err != nil {
		return nil, 0, fmt.Errorf("retry_policy: %w", err)
	}
	if err := s.setHashKey(action.GetHashPolicy()); err != nil {
		return nil, 0, fmt.Errorf("hash_policy: %w", err)
	}
	annotations, err := s.checked()
	return annotations, retries.GetPerTryTimeout().AsDuration(), err
}

// setTimeout takes the shortest of the limits that are stated. Zero states that there is none.
func (s settings) setTimeout(action *routev3.RouteAction) error {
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
		s.setDuration("timeout", shortest)
	}
	return nil
}

// retryOutcomes translates Envoy's conditions. Those that are missing either need no setting, since
// unprocessed requests are always sent again, or are not acted on.
var retryOutcomes = map[string][]string{
	"5xx":                {"5xx", "reset"},
	"gateway-error":      {"gateway-error", "reset"},
	"reset":              {"reset"},
	"retriable-4xx":      {"409"},
	"cancelled":          {"cancelled"},
	"deadline-exceeded":  {"deadline-exceeded"},
	"internal":           {"internal"},
	"resource-exhausted": {"resource-exhausted"},
	"unavailable":        {"unavailable"},
}

func (s settings) setRetries(in *routev3.RetryPolicy) error {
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
	var outcomes []string
	for condition := range strings.SplitSeq(in.GetRetryOn(), ",") {
		condition = strings.ToLower(strings.TrimSpace(condition))
		outcomes = append(outcomes, retryOutcomes[condition]...)
		if condition == "retriable-status-codes" {
			for _, status := range in.GetRetriableStatusCodes() {
				outcomes = append(outcomes, strconv.Itoa(int(status)))
			}
		}
	}
	if len(outcomes) == 0 {
		return nil
	}
	slices.Sort(outcomes)
	// An xDS retry policy applies to every method.
	s.set("retry-on", strings.Join(append(slices.Compact(outcomes), "non-idempotent"), ","))
	retries := uint32(1)
	if in.GetNumRetries() != nil {
		retries = min(in.GetNumRetries().GetValue(), maxRetries)
	}
	s.set("retries", strconv.Itoa(int(retries)))
	return nil
}

// setHashKey takes the first policy that a sidecar can evaluate.
func (s settings) setHashKey(policies []*routev3.RouteAction_HashPolicy) error {
	for _, in := range policies {
		switch header := in.GetHeader(); {
		case header.GetRegexRewrite() != nil:
			return errors.New("regex_rewrite is not supported")
		case header.GetHeaderName() == ":path":
			s.set("hash-key", "path")
		case header != nil:
			s.set("hash-key", "header:"+header.GetHeaderName())
		case in.GetCookie() != nil:
			s.set("hash-key", "cookie:"+in.GetCookie().GetName())
		case in.GetQueryParameter() != nil:
			s.set("hash-key", "query:"+in.GetQueryParameter().GetName())
		case in.GetConnectionProperties().GetSourceIp(), in.GetFilterState().GetKey() == "io.grpc.channel_id":
			s.set("hash-key", "source-ip")
		default:
			continue
		}
		return nil
	}
	return nil
}
