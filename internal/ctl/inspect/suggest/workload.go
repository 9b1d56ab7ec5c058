package suggest

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// WorkloadOf names a pod's workload, or the pod itself if it has none. A Deployment's ReplicaSets are one workload.
func WorkloadOf(pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "Node" {
		return pod.Name
	}
	return strings.TrimSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"])
}

// nameLabels say what a pod is. They are tried first, because they outlast a rollout.
var nameLabels = []string{"app.kubernetes.io/name", "app", "app.kubernetes.io/component", "app.kubernetes.io/instance"}

// generatedLabels are those that Kubernetes gives a new value in each rollout or run, or for each pod.
var generatedLabels = []string{
	"pod-template-hash", "controller-revision-hash", "pod-template-generation", "statefulset.kubernetes.io/pod-name",
	"apps.kubernetes.io/pod-index", "controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name",
	"topology.kubernetes.io/zone", "topology.kubernetes.io/region",
}

// Selector returns few labels that all of a workload's pods have, and the other workloads that have them too.
func Selector(own, others []*corev1.Pod) (labels map[string]string, alsoSelected []string) {
	common := maps.Clone(own[0].Labels)
	maps.DeleteFunc(common, func(name, value string) bool {
		return slices.Contains(generatedLabels, name) || slices.ContainsFunc(own, func(pod *corev1.Pod) bool { return !hasLabel(pod, name, value) })
	})
	others = slices.Clone(others)
	for _, name := range slices.Concat(nameLabels, slices.Sorted(maps.Keys(common))) {
		value, shared := common[name]
		if !shared {
			continue
		}
		before := len(others)
		others = slices.DeleteFunc(others, func(pod *corev1.Pod) bool { return !hasLabel(pod, name, value) })
		if labels == nil {
			labels = map[string]string{name: value}
		} else if len(others) < before {
			labels[name] = value
		}
	}
	for _, pod := range others {
		alsoSelected = append(alsoSelected, WorkloadOf(pod))
	}
	return labels, slices.Compact(slices.Sorted(slices.Values(alsoSelected)))
}

func hasLabel(pod *corev1.Pod, name, value string) bool {
	got, ok := pod.Labels[name]
	return ok && got == value
}
