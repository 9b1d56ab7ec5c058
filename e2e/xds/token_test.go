package xds

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func injected(t *testing.T, manifest string) (pod corev1.Pod) {
	t.Helper()
	command := exec.CommandContext(harness.Context(t), harness.Binaries(t).Outrigger, "inject", "-")
	command.Stdin = strings.NewReader(manifest)
	output, err := command.Output()
	harness.Must(t, err)
	harness.Must(t, yaml.Unmarshal(output, &pod))
	return pod
}

// The kubelet replaces a token after 80% of its lifetime or after a day, but never once the pod is terminating.
func TestTheTokenOutlastsTheGracePeriod(t *testing.T) {
	t.Parallel()
	for _, grace := range []time.Duration{30 * time.Second, 15 * time.Minute, 2 * time.Hour, 7 * 24 * time.Hour} {
		pod := injected(t, fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {terminationGracePeriodSeconds: %d, containers: [{name: app}]}}",
			grace/time.Second))
		lifetime := time.Duration(*pod.Spec.Volumes[0].Projected.Sources[0].ServiceAccountToken.ExpirationSeconds) * time.Second
		if left := lifetime - min(lifetime/10*8, 24*time.Hour); left <= grace {
			t.Errorf("with a grace period of %v, the token may have %v left of %v", grace, left, lifetime)
		}
		if grace < time.Minute && lifetime != time.Hour {
			t.Errorf("an ordinary pod's token lasts %v", lifetime)
		}
	}
}
