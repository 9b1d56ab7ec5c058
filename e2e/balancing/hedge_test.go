package balancing_test

import (
	"context"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestAGRPCCallIsHedgedOnlyIfRetryOnListsNonIdempotent(t *testing.T) {
	s := newScene(t, 2, nil)
	s.needs(policy{"balancer": "round-robin", "hedge": "300ms"}, "retry-on", "non-idempotent", "none", func(p policy) error {
		// Calls take long enough that the machine's jitter does not look like queueing.
		for _, backend := range s.backends {
			backend.App.SetDelay(50 * time.Millisecond)
		}
		call := s.caller.GRPCCaller(s.grpc(p).Addr())
		harness.Count(t, 20, call)
		s.backends[0].App.SetDelay(time.Hour)
		return between("calls that got no answer", s.failures(2, func(ctx context.Context) (string, error) {
			ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			return call(ctx)
		}), 0, 0)
	})
}
