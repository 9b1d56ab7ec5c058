package admin

import (
	"cmp"
	"fmt"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

// traces finds that spans have been lost lately.
func (d *diagnosis) traces(t *api.Traces) {
	if t == nil || t.Endpoint == "" || d.now.Sub(t.LastDrop) >= failureMemory {
		return
	}
	cause := "it is taking them again"
	if t.Dropped.QueueFull > 0 {
		cause = "it takes them more slowly than they are made, or did for a while"
	}
	d.add(api.Warning, api.SpansDropped, "",
		fmt.Sprintf("Spans for %s were dropped %s (%d so far): %s. Calls are not affected.", t.Endpoint, d.ago(t.LastDrop), t.Dropped.Sum(), cmp.Or(t.LastError, cause)),
		"Check that `trace-endpoint` is the collector's OTLP/HTTP port, and that its policy admits this pod. If it is only slow, sample fewer requests.")
}
