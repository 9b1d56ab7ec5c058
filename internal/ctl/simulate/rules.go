package simulate

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/ctl/sim"
)

// modelled lists the annotations that make a difference to a simulation.
var modelled = []string{
	"balancer", "window", "subsetting", "hand-back", "hash-ring", "hash-load-factor",
	"slow-start", "eject-after", "panic-threshold", "retry-on", "retries", "retry-budget",
}

func (o *options) rules() ([]sim.Rule, error) {
	base := policy.Annotations{}
	for _, setting := range o.set {
		if err := annotate(base, setting); err != nil {
			return nil, fmt.Errorf("--set %s: %w", setting, err)
		}
	}
	call := resolve(base)
	rules := []sim.Rule{sim.Outrigger("outrigger", call)}
	for _, setting := range o.compare {
		changed := maps.Clone(base)
		if err := annotate(changed, setting); err != nil {
			return nil, fmt.Errorf("--compare %s: %w", setting, err)
		}
		rules = append(rules, sim.Outrigger("outrigger "+setting, resolve(changed)))
	}

	all := sim.Baselines(call.Balancing.Window)
	for _, name := range o.baseline {
		name = strings.ToLower(strings.TrimSpace(name))
		switch i := slices.IndexFunc(all, func(r sim.Rule) bool { return r.Name == name }); {
		case i >= 0:
			rules = append(rules, all[i])
		case name == "all":
			rules = append(rules, all...)
		case name != "none" && name != "":
			var names []string
			for _, r := range all {
				names = append(names, r.Name)
			}
			return nil, fmt.Errorf("--baselines: %q is not one of %s, all, none", name, strings.Join(names, ", "))
		}
	}
	return rules, nil
}

func resolve(annotations policy.Annotations) policy.Call {
	call, _ := policy.ResolveCall(policy.Layer{Source: policy.FromService, Annotations: annotations})
	return call
}

// annotate adds one name=value, if it is valid and modelled.
func annotate(annotations policy.Annotations, setting string) error {
	name, value, found := strings.Cut(setting, "=")
	if !found {
		return errors.New("want name=value, as in window=20")
	}
	name = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(name)), policy.Prefix)
	if !slices.Contains(modelled, name) {
		return fmt.Errorf("the simulator models %s, but not %q", strings.Join(modelled, ", "), name)
	}
	one := policy.Annotations{policy.Prefix + name: value}
	_, settings := policy.ResolveCall(policy.Layer{Source: policy.FromService, Annotations: one})
	for _, s := range settings {
		if len(s.Problems) > 0 {
			return errors.New(strings.Join(s.Problems, "; "))
		}
	}
	maps.Copy(annotations, one)
	return nil
}

func describeBaselines() string {
	const width, indent = 76, 17
	var text strings.Builder
	for _, rule := range sim.Baselines(0) {
		name, line := rule.Name, ""
		for word := range strings.FieldsSeq(rule.About) {
			if len(line)+len(word) > width {
				fmt.Fprintf(&text, "  %-*s%s\n", indent-1, name, line)
				name, line = "", ""
			}
			line += " " + word
		}
		fmt.Fprintf(&text, "  %-*s%s\n", indent-1, name, line)
	}
	return text.String()
}
