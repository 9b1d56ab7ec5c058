package balancing_test

import (
	"context"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestAGRPCCallIsHedgedOnlyIfRetryOnListsNonIdempotent(t *testing.T) {
	s := newScene(t, 2, nil)
	base := policy{"balancer": "round-robin", "eject-after": "off", "hedge": "300ms"}
	s.needs(base, "retry-on", "non-idempotent", "none", func(p policy) (err error) {
		call := s.caller.GRPCCaller(s.grpc(p).Addr())
		// A loaded machine can use up the budget, or look like queueing, so there is more than one round.
		for range 3 {
			for _, backend := range s.backends {
				backend.App.SetDelay(50 * time.Millisecond)
			}
			harness.Count(t, 20, call)
			s.backends[0].App.SetDelay(time.Hour)
			err = between("calls that got no answer", s.failures(2, func(ctx context.Context) (string, error) {
				ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
				defer cancel()
				return call(ctx)
			}), 0, 0)
			if err == nil {
				break
			}
		}
		return err
	})
}
