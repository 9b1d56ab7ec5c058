package ports

import (
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/outrigger-mesh/outrigger/internal/contract/probe"
)

// ProbedByHTTPS returns, sorted, the ports of a pod that have an HTTPS probe, whether or not it has been injected.
// Hooks do not count, since the kubelet repeats an HTTPS hook in plaintext.
func ProbedByHTTPS(spec *corev1.PodSpec) []uint16 {
	var found []uint16
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			found = append(found, ownProbes(&containers[i])...)
			found = append(found, injectedProbes(&containers[i])...)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func ownProbes(c *corev1.Container) (found []uint16) {
	for _, p := range []*corev1.Probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe} {
		if p == nil || p.HTTPGet == nil || p.HTTPGet.Host != "" || !strings.EqualFold(string(p.HTTPGet.Scheme), string(corev1.URISchemeHTTPS)) {
			continue
		}
		if number := Number(p.HTTPGet.Port, c.Ports); number != 0 {
			found = append(found, number)
		}
	}
	return found
}

// injectedProbes reads the probes that injection has moved into the sidecar's environment.
func injectedProbes(c *corev1.Container) (found []uint16) {
	for _, variable := range c.Env {
		if variable.Name != probe.Variable {
			continue
		}
		probes, _ := probe.Parse(variable.Value) // The sidecar itself reports text that it cannot read.
		for _, p := range probes {
			if p.Protocol == probe.HTTPS && !p.Hook {
				found = append(found, p.Port)
			}
		}
	}
	return found
}

// Number returns the port that a probe or a Service refers to, by number or by one of the declared names, or zero.
func Number(reference intstr.IntOrString, declared []corev1.ContainerPort) uint16 {
	number := reference.IntValue()
	for _, port := range declared {
		if reference.Type == intstr.String && port.Name == reference.StrVal {
			number = int(port.ContainerPort)
		}
	}
	if number < 0 || number > math.MaxUint16 {
		return 0
	}
	return uint16(number)
}
