//go:build compat

package compat

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	flagLine    = regexp.MustCompile(`^ {2}(?:(-\w), | {4})(--[\w-]+)`)
	commandLine = regexp.MustCompile(`^ {2}([\w-]+) `)
)

// flags lists every program's subcommands and flags.
func flags(t *testing.T, v *version) (names []string) {
	for _, program := range []string{v.binaries.Init, v.binaries.Sidecar, v.binaries.Controller, v.binaries.Outrigger} {
		names = append(names, flagsOf(t, program, nil)...)
	}
	return names
}

func flagsOf(t *testing.T, program string, subcommand []string) []string {
	cmd := exec.CommandContext(t.Context(), program, slices.Concat(subcommand, []string{"--help"})...)
	help, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, help)
	}
	command := strings.Join(slices.Concat([]string{filepath.Base(program)}, subcommand), " ")
	names := []string{command}
	for section := range strings.SplitSeq(string(help), "\n\n") {
		heading, body, _ := strings.Cut(section, "\n")
		for line := range strings.Lines(body) {
			if match := commandLine.FindStringSubmatch(line); match != nil && strings.HasSuffix(heading, "Commands:") {
				names = append(names, flagsOf(t, program, slices.Concat(subcommand, match[1:]))...)
			}
			if match := flagLine.FindStringSubmatch(line); match != nil && strings.HasSuffix(heading, "Flags:") {
				names = append(names, command+" "+match[2])
				if match[1] != "" {
					names = append(names, command+" "+match[1]+" for "+match[2])
				}
			}
		}
	}
	return names
}
