package release

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestAHistoryWithoutTheReleaseSaysHowToGetIt(t *testing.T) {
	repository, dir := t.TempDir(), filepath.Join(t.TempDir(), "release")
	if err := run(t.Context(), repository, "git", "init"); err != nil {
		t.Fatal(err)
	}
	err := build(t.Context(), repository, dir)
	if err == nil || !strings.Contains(err.Error(), "git fetch --unshallow") {
		t.Errorf("got %v", err)
	}
	if exists(dir) {
		t.Error("a failed build left a folder that would pass for a good one")
	}
}
