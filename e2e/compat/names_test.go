//go:build compat

package compat

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

// A comparison says what a version lacks of the release.
type comparison func(*testing.T, *version) []string

// kinds holds each kind of name that users rely on.
var kinds = []struct {
	name string
	// prepare reads the release.
	prepare func(*testing.T) comparison
	// controls are names that the damaged version lacks.
	controls []string
}{
	{"Go names", goNames, []string{"DefaultProxyUID"}},
	{"flags", subset(flags), []string{"busy-caller", "dry-run"}},
	{"annotations", subset(annotations), []string{"hash-load-factor", "rendezvous"}},
	{"chart values", subset(chartValues), []string{"excludedNamespaces"}},
	{"routes", subset(routes), []string{"/endpoints", "/drained"}},
	{"JSON fields", subset(jsonFields), []string{"ejectedUntil"}},
	{"JSON replies", subset(jsonReplies), []string{"controlPlane"}},
	{"declared metrics", subset(declaredMetrics), []string{"ejections_total", "controller_watches_failing"}},
	{"scraped metrics", subset(scrapedMetrics), []string{"buffer_budget_bytes", "controller_objects"}},
}

func TestNoReleasedNameHasGone(t *testing.T) {
	t.Parallel()
	ready(t)
	damaged := damagedRelease(t)
	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			compare := kind.prepare(t)
			for _, loss := range compare(t, today) {
				t.Error(loss)
			}
			losses := strings.Join(compare(t, damaged), "\n")
			for _, name := range kind.controls {
				if !strings.Contains(losses, name) {
					t.Errorf("the check does not notice when %s is removed; it found only:\n%s", name, losses)
				}
			}
		})
	}
}

func goNames(t *testing.T) comparison {
	before := released.read(t).public()
	t.Logf("the release has %d public packages", len(before))
	return func(t *testing.T, v *version) []string { return apiBreaks(before, v.read(t).public()) }
}

// subset compares by a function that lists a version's names.
func subset(list func(*testing.T, *version) []string) func(*testing.T) comparison {
	return func(t *testing.T) comparison {
		before := slices.Compact(slices.Sorted(slices.Values(list(t, released))))
		t.Logf("the release has %d", len(before))
		return func(t *testing.T, v *version) (losses []string) {
			after := list(t, v)
			for _, name := range before {
				if !slices.Contains(after, name) {
					losses = append(losses, name+" is gone")
				}
			}
			return losses
		}
	}
}

// damagedRelease copies the release with the last letter of each control changed. Names keep their
// length, so the same edit works on the programs, and they need no second build.
func damagedRelease(t *testing.T) *version {
	dir := t.TempDir()
	err := fs.WalkDir(os.DirFS(released.dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return os.MkdirAll(filepath.Join(dir, path), 0o755)
		}
		content, err := os.ReadFile(filepath.Join(released.dir, path))
		if err != nil {
			return err
		}
		for _, kind := range kinds {
			for _, name := range kind.controls {
				content = bytes.ReplaceAll(content, []byte(name), []byte(name[:len(name)-1]+"x"))
			}
		}
		return lab.WriteProgram(filepath.Join(dir, path), content)
	})
	harness.Must(t, err)
	damaged := newVersion("damaged", dir)
	damaged.stage(t)
	return damaged
}
