//go:build compat

package compat

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/release"
)

// A version is one state of the project: its source and its programs.
type version struct {
	name, dir string
	// binaries is set by newLab or ready.
	binaries lab.Binaries
	// source reads the Go packages, once.
	source func() (*source, error)
}

func newVersion(name, dir string) *version {
	return &version{name: name, dir: dir, source: sync.OnceValues(func() (*source, error) { return readSource(dir) })}
}

// TestMain sets these.
var released, today *version

func TestMain(m *testing.M) {
	// The first copy of the test builds the release, while it still has the network. The isolated copy finds it built.
	dir, err := release.Build(context.Background())
	if err != nil {
		fmt.Fprintln(os.Stderr, "compat:", err)
		os.Exit(1)
	}
	released, today = newVersion("released", dir), newVersion("today", harness.Root())
	harness.Main(m)
}

var staging sync.Mutex

// ready makes the programs of both versions runnable. That must wait until the harness has prepared its namespaces.
func ready(t *testing.T) {
	t.Helper()
	staging.Lock()
	defer staging.Unlock()
	if released.binaries == (lab.Binaries{}) {
		today.binaries = harness.Binaries(t)
		released.stage(t)
	}
}

func (v *version) stage(t *testing.T) {
	t.Helper()
	var err error
	v.binaries, err = lab.BinariesIn(filepath.Join(v.dir, "bin")).Stage()
	harness.Must(t, err)
}

// newLab makes a lab that runs one version's controller.
func newLab(t *testing.T, controller *version) *harness.Lab {
	t.Helper()
	ready(t)
	l := harness.NewWith(t, harness.Options{NoController: true})
	harness.Must(t, l.StartControllerFrom(harness.Context(t), controller.binaries))
	return l
}

// pod describes a pod with this version's init, sidecar and token. It is strict, so any answer from it came over a link.
func (v *version) pod(name string) harness.PodSpec {
	return harness.PodSpec{Name: name, Account: name, Binaries: v.binaries, Annotations: harness.Annotations{"mtls": "strict"}}
}

// bothWays runs test with each version calling the other, under either controller.
func bothWays(t *testing.T, test func(t *testing.T, l *harness.Lab, calling, serving *version)) {
	for _, controller := range []*version{released, today} {
		for calling, serving := range map[*version]*version{released: today, today: released} {
			t.Run(fmt.Sprintf("controller=%s,caller=%s", controller.name, calling.name), func(t *testing.T) {
				t.Parallel()
				test(t, newLab(t, controller), calling, serving)
			})
		}
	}
}
