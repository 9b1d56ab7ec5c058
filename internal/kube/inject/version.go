package inject

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// OldestKubernetes is the first release with native sidecars on by default.
const OldestKubernetes = "1.29"

// CheckVersion refuses a release, as in "v1.28.3-eks-1", that has no native sidecars. On one of those the
// sidecar would be taken for an init container that never ends. A version that cannot be read passes.
func CheckVersion(release string) error {
	if v, err := version.ParseGeneric(release); err == nil && v.LessThan(version.MustParseGeneric(OldestKubernetes)) {
		return fmt.Errorf("native sidecars, which Outrigger needs, came with Kubernetes %s, and this is %s", OldestKubernetes, release)
	}
	return nil
}
