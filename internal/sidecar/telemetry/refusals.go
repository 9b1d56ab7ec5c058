package telemetry

import (
	"cmp"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/mtls"
)

// unmeshedCaller is the one label of all callers with no identity, whose addresses are too many to name.
const unmeshedCaller = "unmeshed"

// AccountOf returns an identity as rules name it, "namespace/account", or "" if it has another form.
func AccountOf(identity string) string {
	if namespace, account, ok := mtls.Account(identity); ok {
		return namespace + "/" + account
	}
	return ""
}

func (out output) refusals(callers report.Callers) {
	counts := map[[3]string]uint64{}
	add := func(caller string, refusals []report.Refusal) {
		for _, r := range refusals {
			enforcement := "audit"
			if r.Enforced {
				enforcement = "enforce"
			}
			counts[[3]string{caller, r.Last.Reason.String(), enforcement}] += r.Count
		}
	}
	add(unmeshedCaller, callers.UnmeshedRefusals)
	for _, caller := range callers.Callers {
		if caller.Identity != "" {
			add(cmp.Or(AccountOf(caller.Identity), caller.Identity), caller.Refusals)
		}
	}
	for labels, count := range counts {
		out.put(policyRefusals, float64(count), labels[:]...)
	}
}
