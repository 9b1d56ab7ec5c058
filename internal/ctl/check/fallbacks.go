package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
	"github.com/outrigger-mesh/outrigger/internal/kube/inject"
	"github.com/outrigger-mesh/outrigger/internal/kube/jsonpatch"
)

const fallbackKey = policy.Prefix + "fallback"

// fallback is that annotation on one object.
type fallback struct {
	role inject.Role
	// object is the one that has the annotation, and subject names it for people.
	object         gateway.Name
	subject, where string
	target         gateway.Name
	// port is zero for the number that was called.
	port uint16
}

func (r *report) noteFallback(o inject.Object, locate func(jsonpatch.Path) string) {
	meta, at := o.Metadata, jsonpatch.Path{}
	if o.Pod != nil {
		meta, at = o.Pod.Meta(), o.PodPath
	}
	value, err := policy.ParseFallback(meta.Annotations[fallbackKey])
	if err != nil || value.Name == "" {
		return // A bad value is a finding of its own.
	}
	namespace := cmp.Or(o.Metadata.Namespace, r.defaultNamespace)
	if o.Role == inject.IsNamespace {
		namespace = o.Metadata.Name
	}
	r.routing.fallbacks = append(r.routing.fallbacks, fallback{
		role: o.Role, object: gateway.Name{Namespace: namespace, Name: o.Metadata.Name},
		subject: o.String(), where: locate(at.To("metadata", "annotations", fallbackKey)),
		target: gateway.Name{Namespace: cmp.Or(value.Namespace, namespace), Name: value.Name}, port: value.Port,
	})
}

// checkFallbacks comes after all objects have been read.
func (r *report) checkFallbacks() {
	for _, f := range r.routing.fallbacks {
		switch message, certain := r.routing.fallbackProblem(f); {
		case message == "":
		case certain:
			r.fail(f.where, fmt.Sprintf("%s: %s: %s", f.subject, fallbackKey, message))
		default:
			r.warn(f.where, fmt.Sprintf("%s: %s: %s", f.subject, fallbackKey, message))
		}
	}
}

// fallbackProblem returns "" if there is none. It is certain if no call can ever reach the fallback.
func (r *routing) fallbackProblem(f fallback) (message string, certain bool) {
	target := r.Service(f.target)
	if target == nil {
		return r.missing(f.target)
	}
	var called []uint16
	if own := r.Service(f.object); f.role == inject.IsService && own != nil {
		called = own.Ports()
	}
	needed := called
	if f.port != 0 {
		needed = []uint16{f.port}
	}
	lacks := func(port uint16) bool { return target.CannotServe(port) != "" }
	if at := slices.IndexFunc(needed, lacks); at >= 0 {
		servesSome := slices.ContainsFunc(needed, func(port uint16) bool { return !lacks(port) })
		return fmt.Sprintf("Service %s %s", f.target, target.CannotServe(needed[at])), !servesSome
	}
	switch {
	case f.role != inject.IsService:
	case f.target == f.object && slices.Equal(needed, called):
		return "the Service is its own fallback, which has no effect", false
	case slices.ContainsFunc(r.fallbacks, func(next fallback) bool {
		return next.role == inject.IsService && next.object == f.target && next.target != f.object
	}):
		return fmt.Sprintf("fallbacks do not chain, so these calls never go on to that of Service %s", f.target), false
	}
	return "", false
}

// appliesTo reports whether a pod's calls may use the fallback.
func (f fallback) appliesTo(pod gateway.Name) bool {
	return f.role == inject.IsService || f.role == inject.IsNamespace && f.object.Name == pod.Namespace || f.role == inject.IsPod && f.object == pod
}
