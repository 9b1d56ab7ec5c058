package sim

import (
	"cmp"
	"context"
	"slices"

	"github.com/outrigger-mesh/outrigger/lb"
)

// dialSteps is the number of batches in which a rollout replaces the backends.
const dialSteps = 20

// Dials counts the new pairs of a caller and a backend that changes to a fleet bring about, if each
// caller connects to its whole subset and old connections linger.
type Dials struct {
	// Rollout replaces every backend, a twentieth at a time.
	Rollout int
	// MoreBackends and MoreCallers each add a tenth.
	MoreBackends, MoreCallers int
}

// CountDials works out a rule's Dials. It sends no traffic.
func CountDials(ctx context.Context, fleet Fleet, rule Rule, seed uint64) (Dials, error) {
	var dials Dials
	before := pods(seed, fleet.Backends)
	grown := pods(seed, fleet.Backends+(fleet.Backends+9)/10)
	var rollout [][]lb.Backend
	list, batch := before, (fleet.Backends+dialSteps-1)/dialSteps
	for from := 0; from < len(list); from += batch {
		list = slices.Clone(list)
		for i := from; i < min(from+batch, len(list)); i++ {
			list[i] = pod(seed, len(list)+i)
		}
		rollout = append(rollout, list)
	}

	callers := places(seed, fleet.Callers)
	for ordinal, later := range places(seed, fleet.Callers+(fleet.Callers+9)/10) {
		if err := ctx.Err(); err != nil {
			return Dials{}, err
		}
		if ordinal >= len(callers) {
			dials.MoreCallers += len(rule.subset(later, before))
			continue
		}
		caller := callers[ordinal]
		first := rule.subset(caller, before)
		count := func(caller place, lists ...[]lb.Backend) int {
			connected := map[string]bool{}
			for _, i := range first {
				connected[before[i].ID] = true
			}
			for _, list := range lists {
				for _, i := range rule.subset(caller, list) {
					connected[list[i].ID] = true
				}
			}
			return len(connected) - len(first)
		}
		dials.Rollout += count(caller, rollout...)
		dials.MoreBackends += count(caller, grown)
		dials.MoreCallers += count(later, before)
	}
	return dials, nil
}

// places returns the callers in order of age.
func places(seed uint64, replicas int) []place {
	list := make([]place, replicas)
	for ordinal := range list {
		list[ordinal] = place{id: callerID(seed, ordinal), ordinal: ordinal, replicas: replicas}
	}
	byHash := slices.SortedFunc(slices.Values(list), func(x, y place) int { return cmp.Compare(lb.HashKey(x.id), lb.HashKey(y.id)) })
	for index, p := range byHash {
		list[p.ordinal].index = index
	}
	return list
}
