package inject

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestOnlyTheSidecarMountsItsStateWhichIsInMemory(t *testing.T) {
	o := meshed(t, `{spec: {initContainers: [{name: migrate}], containers: [{name: app}]}}`)
	volume := o.Spec.Volumes[1]
	expect(t, "medium", volume.EmptyDir.Medium, corev1.StorageMediumMemory)
	var writers []string
	for _, c := range slices.Concat(o.Spec.InitContainers, o.Spec.Containers) {
		for _, mount := range c.VolumeMounts {
			if mount.Name == volume.Name {
				writers = append(writers, c.Name)
				expect(t, "the mount", mount, corev1.VolumeMount{Name: volume.Name, MountPath: o.env("OUTRIGGER_STATE_DIR")})
			}
		}
	}
	expect(t, "containers that mount it", writers, []string{SidecarName})
}

func TestAPodCanDoWithoutAnEmptyDir(t *testing.T) {
	o := meshed(t, `{metadata: {annotations: {outrigger.dev/proxy-state: "off"}}, spec: {containers: [{name: app}]}}`)
	if strings.Contains(o.text, "emptyDir") || strings.Contains(o.text, stateVolumeName) {
		t.Errorf("got %s", o.text)
	}
}

func TestTheStateVolumesNameMustBeFree(t *testing.T) {
	_, err := attempt(t, DefaultConfig(), Metadata{}, `{spec: {containers: [{name: app}], volumes: [{name: outrigger-state}]}}`)
	if err == nil || !strings.Contains(err.Error(), `the volume name "outrigger-state" is needed`) {
		t.Errorf("got %v", err)
	}
}
