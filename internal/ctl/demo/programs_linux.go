package demo

import (
	"context"
	"debug/buildinfo"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
)

const module = "github.com/outrigger-mesh/outrigger"

var programs = []string{"init", "sidecar", "controller"}

// findPrograms returns a folder that holds the other three programs.
func findPrograms(ctx context.Context, given string, progress io.Writer) (string, error) {
	if given != "" {
		return given, holdsPrograms(given)
	}
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	missing := holdsPrograms(filepath.Dir(self))
	if missing == nil {
		return filepath.Dir(self), nil
	}
	dir, err := buildPrograms(ctx, progress)
	if err != nil {
		return "", fmt.Errorf("%w\nNor could it be built: %w\nPut init, sidecar and controller beside this program, or name their folder with --bin-dir", missing, err)
	}
	return dir, nil
}

// holdsPrograms looks inside each file: a program called init may well be another one.
func holdsPrograms(dir string) error {
	for _, program := range programs {
		path := filepath.Join(dir, program)
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("there is no %s", path)
		}
		if info, err := buildinfo.ReadFile(path); err != nil || info.Path != module+"/cmd/"+program {
			return fmt.Errorf("%s is not Outrigger's", path)
		}
	}
	return nil
}

// buildPrograms installs them in the user's cache: at our own version if
// `go install` fetched us, and else from the checkout that we are run in.
func buildPrograms(ctx context.Context, progress io.Writer) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir, suffix := filepath.Join(cache, "outrigger", "demo"), ""
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Sum != "" {
		suffix = "@" + info.Main.Version
	}
	install := exec.CommandContext(ctx, "go", "install")
	for _, program := range programs {
		install.Args = append(install.Args, module+"/cmd/"+program+suffix)
	}
	install.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
	fmt.Fprintf(progress, "Building init, sidecar and controller into %s\n", dir)
	if output, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return dir, nil
}
