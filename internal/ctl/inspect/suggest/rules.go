// Package suggest works out the least allow rules that admit the calls that sidecars have seen.
package suggest

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// Rules returns rules that admit the callers' calls, and no caller anything that it has not called, but for
// folded IDs. A caller may be listed more than once, as it is by each pod of a workload.
func Rules(callers []api.Caller) []policy.Match {
	type callerPort struct {
		caller string
		port   uint16
	}
	calls, examples := map[callerPort][]api.Call{}, map[string]api.Caller{}
	for _, caller := range callers {
		if canBeNamed(caller) {
			examples[caller.Name()] = caller
			for _, call := range caller.Calls {
				key := callerPort{caller.Name(), call.Port}
				calls[key] = append(calls[key], call)
			}
		}
	}
	// Callers that need the same share a rule.
	byNeed := map[string]*policy.Match{}
	for _, key := range slices.SortedFunc(maps.Keys(calls), func(a, b callerPort) int { return cmp.Compare(a.caller, b.caller) }) {
		for _, rule := range rulesForPort(key.port, calls[key]) {
			need := rule.String()
			if byNeed[need] == nil {
				byNeed[need] = &rule
			}
			addCaller(byNeed[need], examples[key.caller])
		}
	}
	var rules []policy.Match
	for _, rule := range byNeed {
		rules = append(rules, *rule)
	}
	slices.SortFunc(rules, func(a, b policy.Match) int { return cmp.Compare(a.String(), b.String()) })
	return rules
}

// canBeNamed is false for an identity that is no ServiceAccount's, which only "*" would admit.
func canBeNamed(caller api.Caller) bool {
	return policy.IsAccount(caller.Account) || caller.Identity == "" && caller.Address.IsValid()
}

func addCaller(rule *policy.Match, caller api.Caller) {
	if namespace, name, meshed := strings.Cut(caller.Account, "/"); meshed {
		rule.Accounts = append(rule.Accounts, policy.Account{Namespace: namespace, Name: name})
	} else {
		rule.Ranges = append(rule.Ranges, netip.PrefixFrom(caller.Address, caller.Address.BitLen()))
	}
}

// rulesForPort covers one caller's calls to one port. Methods that were used on the same paths share a rule.
func rulesForPort(port uint16, calls []api.Call) []policy.Match {
	ports := policy.Ports{{First: port, Last: port}}
	pathsOf := map[string][]string{}
	for _, call := range calls {
		if !policy.IsKnownMethod(call.Method) {
			return []policy.Match{{Ports: ports}}
		}
		pathsOf[call.Method] = append(pathsOf[call.Method], call.Path)
	}
	var rules []policy.Match
	for _, method := range slices.Sorted(maps.Keys(pathsOf)) {
		paths := leastPaths(pathsOf[method])
		if i := slices.IndexFunc(rules, func(rule policy.Match) bool { return slices.Equal(rule.Paths, paths) }); i >= 0 {
			rules[i].Methods = append(rules[i].Methods, method)
		} else {
			rules = append(rules, policy.Match{Ports: ports, Methods: []string{method}, Paths: paths})
		}
	}
	return rules
}

// leastPaths leaves out the paths that a prefix covers. It returns nil if any path has to be allowed.
func leastPaths(texts []string) []policy.Path {
	var all []policy.Path
	for _, text := range slices.Compact(slices.Sorted(slices.Values(texts))) {
		path, err := policy.ParsePath(text)
		if err != nil {
			return nil
		}
		all = append(all, path)
	}
	return slices.DeleteFunc(slices.Clone(all), func(path policy.Path) bool {
		return slices.ContainsFunc(all, func(wider policy.Path) bool {
			return wider.Prefix && wider != path && strings.HasPrefix(path.Raw, wider.Raw)
		})
	})
}
