package admin

import (
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

func viewShed(state report.State) *api.Shed {
	if !state.Shed {
		return nil
	}
	view := &api.Shed{Limits: []api.ShedLimit{}}
	for _, limit := range state.ShedLimits {
		view.Limits = append(view.Limits, api.ShedLimit(limit))
	}
	return view
}

// effectiveCall reads the named settings back into a policy, since they are shown as they were typed.
func effectiveCall(c api.Cluster, names ...string) policy.Call {
	annotations := policy.Annotations{}
	for _, name := range names {
		annotations[policy.Prefix+name] = setting(c, name).Value
	}
	call, _ := policy.ResolveCall(policy.Layer{Annotations: annotations})
	return call
}

func (e *explanation) hedging(c api.Cluster, config *mesh.Cluster) {
	call, cited := effectiveCall(c, "hedge", "retry-on", "balancer", "hash-load-factor", "traffic-percent"), cite(setting(c, "hedge"))
	requests := "An idempotent request"
	if call.RetryOn.NonIdempotent {
		requests = "A request of any method"
	}
	switch {
	case call.Hedge == policy.Hedge{}:
	case len(c.Backends) < 2:
		e.step("Nothing is hedged (%s), since there is no second backend.", cited)
	case config.AffinitySeconds > 0 || call.TrafficShare == 0 || call.StrictHash():
		e.step("Nothing is hedged (%s), since each request must keep to its backend.", cited)
	case c.HedgeDelaySeconds == 0:
		e.step("%s that is unusually slow will go to a second backend as well (%s), once enough replies have shown what is usual.", requests, cited)
	default:
		delay := time.Duration(c.HedgeDelaySeconds * float64(time.Second)).Round(100 * time.Microsecond)
		e.step("%s with no reply after %v goes to a second backend as well (%s), unless backends are queueing.", requests, delay, cited)
	}
}

// shedding names the backends that have lately shed this pod's calls. Their own policy is not known here.
func (e *explanation) shedding(c api.Cluster) {
	shedders := backendsWhere(c, func(b api.Backend) bool {
		f := b.LastFailure
		return f != nil && f.Reason == failure.Shed.String() && e.Now.Sub(f.Time) < time.Minute
	})
	if len(shedders) == 0 {
		return
	}
	var names []string
	for _, b := range shedders[:min(len(shedders), namedBackends)] {
		names = append(names, b.Name())
	}
	e.step("In the last minute %d of %d backends, such as %s, have shed calls for overload. A shed call goes to another backend if one has room, and otherwise gets 503.",
		len(shedders), len(c.Backends), strings.Join(names, ", "))
}
