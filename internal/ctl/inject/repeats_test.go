package inject

import (
	"strings"
	"testing"
)

func TestTheLastOfARepeatedKeyIsInjected(t *testing.T) {
	const first = "apiVersion: v1\napiVersion: v1\nkind: Pod\nmetadata:\n  name: web\nspec:\n  containers: [{name: old}]\n"
	const last = "spec:\n  containers:\n  - name: app\n"
	_, after, kept := strings.Cut(mustInject(t, first+last), "spec:\n  containers: [{name: old}]\nspec:\n")
	if !kept || !strings.Contains(after, "outrigger-proxy") {
		t.Errorf("want the first spec as it was and the sidecar in the second, got %q after the first", after)
	}
}
