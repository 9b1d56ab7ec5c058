package inject

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	stateVolumeName = "outrigger-state"
	statePath       = "/var/run/outrigger-state"
	// stateSize has room for two copies of the largest files, since each is replaced by a rename.
	stateSize = "16Mi"
)

// mountState gives the sidecar a volume that outlives its process, and returns it. The volume holds a private key,
// so it is in memory and no other container mounts it.
func mountState(sidecar *corev1.Container) corev1.Volume {
	sidecar.VolumeMounts = append(sidecar.VolumeMounts, corev1.VolumeMount{Name: stateVolumeName, MountPath: statePath})
	// An image of a release that keeps no state ignores the variable, where it would refuse a flag.
	sidecar.Env = append(sidecar.Env, corev1.EnvVar{Name: "OUTRIGGER_STATE_DIR", Value: statePath})
	return corev1.Volume{Name: stateVolumeName, VolumeSource: corev1.VolumeSource{
		EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory, SizeLimit: new(resource.MustParse(stateSize))},
	}}
}
