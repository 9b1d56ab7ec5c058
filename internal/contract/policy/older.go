package policy

import (
	"maps"
	"strings"
)

// UsesLabels reports whether a pod's annotations, or its namespace's, may have a rule that depends on the pod's labels.
func UsesLabels(annotations Annotations) bool {
	return annotations[Prefix+"allow"] != "" || annotations[Prefix+"rate-limit"] != ""
}

// ForOlderSidecars returns the annotations to give a sidecar that knows mtls and allow-from, but neither allow
// nor enforcement. It then admits nobody whom the rules would refuse: of allow it keeps the accounts that may call
// everything. If the annotations need no change, changed is false.
func ForOlderSidecars(namespace, pod Annotations, labels map[string]string) (newNamespace, newPod Annotations, changed bool) {
	const allowFrom = Prefix + "allow-from"
	layers := []Layer{{Annotations: namespace}, {Annotations: pod}}
	if !isSet("allow", layers) && !isSet("allow-from", layers) && !isSet("enforcement", layers) {
		return namespace, pod, false
	}
	receiving, settings := ResolveReceiving(layers...)
	// An older sidecar reads some invalid values of allow-from, such as "shop/prom GET /metrics", as lists of accounts.
	if receiving.Allow == nil && !receiving.Audit && settingNamed(settings, "allow-from").Problems == nil {
		return namespace, pod, false
	}
	newNamespace, newPod = maps.Clone(namespace), Annotations{}
	maps.Copy(newPod, pod)
	if receiving.Audit {
		delete(newNamespace, allowFrom)
		delete(newPod, allowFrom)
		newPod[Prefix+"mtls"] = "permissive"
		return newNamespace, newPod, true
	}
	var accounts []string
	for _, account := range receiving.AllowFrom() {
		accounts = append(accounts, account.String())
	}
	for name, rule := range receiving.AllRules() {
		if name == "allow" && rule.AppliesTo(labels) && rule.Ports == nil && !rule.NeedsHTTP() {
			for _, account := range rule.Accounts {
				accounts = append(accounts, account.String())
			}
		}
	}
	newPod[allowFrom] = "none"
	if len(accounts) > 0 {
		newPod[allowFrom] = strings.Join(accounts, ", ")
	}
	return newNamespace, newPod, true
}

func isSet(name string, layers []Layer) bool {
	for _, layer := range layers {
		if _, set := layer.Annotations[Prefix+name]; set {
			return true
		}
	}
	return false
}
