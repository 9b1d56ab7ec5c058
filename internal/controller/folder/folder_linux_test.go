package folder

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAtTheStartWhatMayNotBeReadHoldsTheRestBack(t *testing.T) {
	// Root reads anything, so this thread opens files as another user.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	unix.Setfsuid(65534)
	defer unix.Setfsuid(os.Geteuid())

	for closed, served := range map[string]string{"policy/namespace.yaml": "web", "policy": ""} {
		f := newFixture(t)
		f.write("web.yaml", service("web", 1))
		f.write("policy/namespace.yaml", strict)
		f.must(os.Chmod(f.path(closed), 0))
		if _, err := os.ReadFile(f.path("policy/namespace.yaml")); err == nil {
			if os.Getenv("CI") == "true" {
				t.Fatal("cannot run: file modes do not bind this user")
			}
			t.Skip("file modes do not bind this user")
		}
		f.scanAfter(0, served)
		if f.source.mayServe() || !strings.Contains(f.source.Pending().Error(), filepath.Base(closed)+": permission denied") {
			t.Errorf("%s: pending: %v", closed, f.source.Pending())
		}
		f.must(os.Chmod(f.path(closed), 0o755))
		f.scanAfter(0, "web")
		if !f.source.mayServe() {
			t.Errorf("%s: still pending: %v", closed, f.source.Pending())
		}
	}
}
