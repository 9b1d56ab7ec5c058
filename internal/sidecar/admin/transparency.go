package admin

import (
	"fmt"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// sourceAddress returns the value of source-address that is in effect in every family, or nothing if that is not known yet.
func sourceAddress(state report.State) string {
	switch rules := state.Transparency; {
	case !rules.Tested || state.Self == nil:
		return ""
	case asksForPodSource(state) || rules.Present&^rules.CallerAddress != 0:
		return "pod"
	default:
		return "caller"
	}
}

func asksForPodSource(state report.State) bool {
	receiving, _ := policy.ResolveReceiving(Layers(state.Self)...)
	return receiving.SourceIsPod
}

// missingRules says what is lost for want of the rules that hide the sidecar.
func (d *diagnosis) missingRules(state report.State) {
	rules := state.Transparency
	if !rules.Tested {
		return
	}
	check := func(working report.Families, loss string) {
		if missing := rules.Present &^ working; missing != 0 {
			d.add(api.Warning, api.RulesMissing, "", fmt.Sprintf("Over %s, %s.", missing, loss),
				"The init container is of an older release, or its log names a module that the node's kernel lacks. Create the pod again when that is put right.")
		}
	}
	if !asksForPodSource(state) {
		check(rules.CallerAddress, "the application sees the pod's own address in place of each caller's, as with source-address: pod")
	}
	check(rules.ClosedPorts, "a connection to a port on which the application does not listen is accepted and then reset")
	check(rules.DownDestinations, "the application's connection to a destination that is down is accepted and then reset")
}

// refusal reports a destination whose connections are refused, unless its lack of endpoints has been reported.
func (d *diagnosis) refusal(view api.Destination) {
	if view.Refusal != "" && !d.has(view.Name, api.NoEndpoints) {
		d.add(api.Error, api.ConnectionsRefused, view.Name, fmt.Sprintf("New connections to %s are refused: %s.", view.Address, view.Refusal),
			"Check that the server is running and listens on that port. The sidecar tries it every second.")
	}
}

func (e *explanation) refusal() {
	if cause := e.Destination.Refusal; cause != "" {
		e.step("A new connection is refused: %s. What follows applies to connections that are already open.", cause)
	}
}
