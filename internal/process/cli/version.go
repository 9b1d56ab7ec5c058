package cli

import "runtime/debug"

// version is set by the linker in release builds.
var version string

// Version names this build: a release, the module version that `go install`
// fetched, or "devel".
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
