package transparency

import (
	"context"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// retestInterval is the least time between two tests of the rules for callers' addresses.
const retestInterval = 5 * time.Second

// Retest goes on testing the rules for callers' addresses until ctx ends, and passes on each change from known.
// If they were flushed, callers would otherwise appear as loopback. It tests only when called has a value,
// so that an idle sidecar sleeps.
func Retest(ctx context.Context, mark int, known report.Transparency, called <-chan struct{}, changed func(report.Transparency)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(retestInterval):
		}
		select {
		case <-ctx.Done():
			return
		case <-called:
		}
		found, conclusive := testCallerAddress(ctx, mark)
		if conclusive && (found.CallerAddress != known.CallerAddress || found.LinkLocalCallers != known.LinkLocalCallers) {
			known.CallerAddress, known.LinkLocalCallers = found.CallerAddress, found.LinkLocalCallers
			changed(known)
		}
	}
}
