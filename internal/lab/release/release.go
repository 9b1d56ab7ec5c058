// Package release builds the last release from git history, so that tests and benchmarks can run it
// beside today's programs.
package release

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// Commit is the release that today's code must stay compatible with.
const Commit = "651adaa1cfd18db8123f29a20deb9c00dd6adf08"

// Name is Commit as people write it.
func Name() string { return Commit[:7] }

// Build returns a checkout of Commit with its programs in bin/. It takes the commit from the repository
// around the working directory, and keeps the result in the user's cache. Do not change that folder.
func Build(ctx context.Context) (dir string, err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	// A benchmark compares like with like only if one compiler built both.
	dir = filepath.Join(cache, "outrigger", "release", Name()+"-"+runtime.Version())
	if exists(dir) {
		return dir, nil
	}
	return dir, build(ctx, ".", dir)
}

func build(ctx context.Context, repository, dir string) error {
	if err := run(ctx, repository, "git", "cat-file", "-e", Commit+"^{commit}"); err != nil {
		return fmt.Errorf("the released commit %s is not in this checkout's history; in a shallow clone, run `git fetch --unshallow`\n%w", Name(), err)
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	// The folder gets its name only when it is complete.
	draft, err := os.MkdirTemp(filepath.Dir(dir), "draft")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	// In a subfolder, git would archive only that subfolder.
	const unpack = `cd "./$(git rev-parse --show-cdup)" && git archive "$1" | tar --extract --directory "$2"`
	if err := run(ctx, repository, "sh", "-c", unpack, "sh", Commit, draft); err != nil {
		return err
	}
	if err := run(ctx, draft, "make", "build", "VERSION="+Name()); err != nil {
		return err
	}
	// If the name is taken, another process has just built the same.
	if err := os.Rename(draft, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func run(ctx context.Context, dir string, args ...string) error {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
