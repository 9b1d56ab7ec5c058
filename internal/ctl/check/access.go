package check

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/kube/inject"
	"github.com/outrigger-mesh/outrigger/internal/kube/jsonpatch"
)

// defaultAccount is the one that Kubernetes makes in every namespace.
const defaultAccount = "default"

// accounts holds the names of the ServiceAccounts in each namespace of which they are all known.
type accounts struct {
	byNamespace map[string][]string
	// allNamespaces is set if a namespace that is not listed does not exist.
	allNamespaces bool
}

func (a *accounts) add(namespace, name string) {
	if a.byNamespace == nil {
		a.byNamespace = map[string][]string{}
	}
	if a.byNamespace[namespace] == nil {
		a.byNamespace[namespace] = []string{defaultAccount}
	}
	a.byNamespace[namespace] = append(a.byNamespace[namespace], name)
}

// problem says why an account of a rule matches no caller, or returns "".
func (a *accounts) problem(account policy.Account) string {
	names, known := a.byNamespace[account.Namespace]
	switch {
	case account.Namespace == "*":
		return ""
	case !known && a.allNamespaces:
		return "there is no namespace " + account.Namespace
	case !known || !account.IsOne() || slices.Contains(names, account.Name):
		return ""
	}
	if meant, ok := policy.Nearest(account.Name, names); ok {
		return fmt.Sprintf("there is no such ServiceAccount: did you mean %s/%s?", account.Namespace, meant)
	}
	return "there is no such ServiceAccount"
}

// listAccounts reads every namespace's, since rules name callers from anywhere. Without the right to, it reads one's.
func (c *cluster) listAccounts(ctx context.Context, scope string) error {
	each := func(text json.RawMessage) error {
		var account metav1.PartialObjectMetadata
		err := json.Unmarshal(text, &account)
		c.accounts.add(account.Namespace, account.Name)
		return err
	}
	err := c.list(ctx, "/api/v1/serviceaccounts", each)
	c.accounts.allNamespaces = err == nil
	if apierrors.IsForbidden(err) && scope != "" {
		return c.list(ctx, "/api/v1"+scope+"/serviceaccounts", each)
	}
	return err
}

// unknownAccounts looks at the rules that stand on an object itself, so that a namespace's are reported once.
func (r *report) unknownAccounts(o inject.Object, locate func(jsonpatch.Path) string) {
	meta, at := o.Metadata, jsonpatch.Path{}
	if o.Pod != nil {
		meta, at = o.Pod.Meta(), o.PodPath
	} else if o.Role != inject.IsNamespace {
		return
	}
	receiving, _ := policy.ResolveReceiving(policy.Layer{Annotations: meta.Annotations})
	named := map[string][]policy.Account{"allow-from": receiving.AllowFrom()}
	for name, rule := range receiving.AllRules() {
		named[name] = append(named[name], rule.Accounts...)
	}
	for _, name := range []string{"allow-from", "allow", "rate-limit"} {
		for i, account := range named[name] {
			if problem := r.accounts.problem(account); problem != "" && slices.Index(named[name], account) == i {
				r.warn(locate(at.To("metadata", "annotations", policy.Prefix+name)), fmt.Sprintf("%s: %s names %s, but %s", o, policy.Prefix+name, account, problem))
			}
		}
	}
}

// voidRules finds the rules for a pod that another of its settings keeps from having their effect.
func voidRules(pod *inject.Pod, namespace inject.Metadata) (warnings []string) {
	layers := []policy.Layer{{Annotations: namespace.Annotations}, {Annotations: pod.Meta().Annotations}}
	receiving, _ := policy.ResolveReceiving(layers...)
	fixed, _ := policy.ResolveFixed(layers...) // its errors are reported with the annotations
	for name, rule := range receiving.AllRules() {
		if !rule.AppliesTo(pod.Meta().Labels) {
			continue
		}
		warn := func(format string, args ...any) {
			warnings = append(warnings, fmt.Sprintf("the %s rule %s ", name, rule)+fmt.Sprintf(format, args...))
		}
		if port, found := rule.Ports.FirstIn(fixed.SkipInboundPorts); found {
			warn("is void on port %d, which anyone may call: skip-inbound-ports takes it past the sidecar", port)
		} else if rule.Ports == nil && len(fixed.SkipInboundPorts) > 0 {
			warn("does not cover the ports %s, which skip-inbound-ports takes past the sidecar: name the rule's ports", fixed.SkipInboundPorts)
		}
		if name != "allow" {
			continue
		}
		if port, found := rule.Ports.FirstIn(receiving.PlaintextPorts); found {
			warn("is void on port %d, which plaintext-ports opens to anyone", port)
		}
		if rule.Ranges != nil && receiving.Strict {
			warn("admits nobody by address, since mtls is strict")
		}
	}
	return warnings
}
