package policy

import "strings"

// Prefix starts every label and annotation of ours.
const Prefix = "outrigger.dev/"

// The label that selects injection, on a namespace or a pod, and its values.
const (
	InjectLabel    = Prefix + "inject"
	InjectEnabled  = "enabled"
	InjectDisabled = "disabled"
)

// The annotation that marks a pod as meshed, and its value.
const (
	StatusAnnotation = Prefix + "status"
	StatusInjected   = "injected"
)

// BootstrapAnnotation is where injection puts an xDS bootstrap, for the downward API to turn into a file.
const BootstrapAnnotation = Prefix + "xds-bootstrap"

// SkipInboundPortsAnnotation lists the ports on which a pod is not meshed. Injection copies a namespace's
// value to the pod, so the pod's own annotation is the whole truth.
const SkipInboundPortsAnnotation = Prefix + "skip-inbound-ports"

// Select returns those of an object's annotations that are ours, known or not; nil if there are none.
func Select(all map[string]string) Annotations {
	var ours Annotations
	for key, value := range all {
		if _, ok := nameOf(key); ok {
			if ours == nil {
				ours = Annotations{}
			}
			ours[key] = value
		}
	}
	return ours
}

// nameOf strips the prefix. It ignores the prefix's case so that a key in the wrong case is reported, not overlooked.
func nameOf(key string) (name string, ours bool) {
	if len(key) < len(Prefix) || !strings.EqualFold(key[:len(Prefix)], Prefix) {
		return "", false
	}
	return key[len(Prefix):], true
}
