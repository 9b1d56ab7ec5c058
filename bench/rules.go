package main

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

const benchRules = 50

var (
	withRules    = contender{"outrigger", fmt.Sprintf("Outrigger, %d rules and a limit", benchRules), subject, inBoth, addRules}
	withoutRules = contender{"outrigger", "Outrigger, no rules", peer, inBoth, addService}
)

// addRules makes the worst case for the server: every rule is for the client, and only the last one admits its
// request. The limit then has to look at the path and at the caller, and is never reached.
func addRules(ctx context.Context, r *rig) error {
	var rules strings.Builder
	for i := range benchRules - 1 {
		fmt.Fprintf(&rules, "- {from: [default/*], methods: [GET], paths: [/other/%d/*]}\n", i)
	}
	rules.WriteString("- {from: [default/*], methods: [GET], paths: [/*]}\n")
	err := r.server.Edit(ctx, func(pod *corev1.Pod) {
		pod.Annotations[policy.Prefix+"allow"] = rules.String()
		pod.Annotations[policy.Prefix+"rate-limit"] = "{paths: [/*], rate: 10000000/s, per: caller}"
	})
	if err != nil {
		return err
	}
	err = r.server.Sidecar.Await(ctx, func() error {
		config, err := r.server.Fetch(ctx, lab.AdminURL+"/config")
		if err == nil && !strings.Contains(string(config), "/other/0/*") {
			return fmt.Errorf("the rules are not in force: %s", config)
		}
		return err
	})
	if err != nil {
		return err
	}
	return addService(ctx, r)
}
