// Package demo tests `outrigger demo` as someone without a checkout runs it.
package demo

import (
	"bufio"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

func TestMain(m *testing.M) { harness.Main(m) }

// installed returns a command that runs the demo from a folder with these programs.
func installed(t *testing.T, programs ...string) *exec.Cmd {
	harness.Need(t, "iptables")
	// Not t.TempDir, which only its owner may enter.
	dir, err := os.MkdirTemp("", "outrigger-demo")
	harness.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	harness.Must(t, os.Chmod(dir, 0o755))
	harness.Must(t, exec.Command("install", append(programs, dir)...).Run())
	cmd := exec.Command(filepath.Join(dir, "outrigger"), "demo", "--time-limit=5m")
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "HOME=" + dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

func allInstalled(t *testing.T) *exec.Cmd {
	b := harness.Binaries(t)
	return installed(t, b.Init, b.Sidecar, b.Controller, b.Outrigger)
}

// figures returns the numbers that pattern captures, in the order printed.
func figures(t *testing.T, output, pattern string, want int) (numbers []float64) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(output, -1) {
		number, err := strconv.ParseFloat(match[1], 64)
		harness.Must(t, err)
		numbers = append(numbers, number)
	}
	if len(numbers) != want {
		t.Fatalf("found %v for %s, want %d figures", numbers, pattern, want)
	}
	return numbers
}

func TestTheDemoShowsTheDifferenceWithoutRoot(t *testing.T) {
	cmd := allInstalled(t)
	if !lab.Rootless() {
		const nobody = 65534
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	raw, err := cmd.CombinedOutput()
	output := string(raw)
	if strings.Contains(output, lab.ErrNoPrivilege.Error()) {
		harness.Cannot(t, "%s", output)
	}
	t.Log(output)
	harness.Must(t, err)

	for i, calls := range figures(t, output, `web-\d +(\d+)`, 10) {
		if pinned := calls == 0 || calls == 1000; pinned != (i < 5) {
			t.Errorf("row %d of the first comparison has %v calls", i+1, calls)
		}
	}
	if connections := figures(t, output, `(\d+) connections;`, 2); connections[0] != 8*16 || connections[1] < 16 || connections[1] > 8*6 {
		t.Errorf("connections without and with sidecars: %v", connections)
	}
	if shares := figures(t, output, `got +([\d.]+)%`, 2); shares[1] > shares[0]/2 {
		t.Errorf("the slow backend's share without and with sidecars: %v", shares)
	}
	// The first is the canary's share of the pods, and the others its weights. The margins are over five standard deviations.
	for i, share := range figures(t, output, `canary answered +([\d.]+)%`, 5) {
		want, margin := []float64{20, 0, 10, 50, 100}[i], []float64{10, 0, 8, 12, 0}[i]
		if math.Abs(share-want) > margin {
			t.Errorf("the canary answered %v%% where it should have had about %v%%", share, want)
		}
	}
	harness.Must(t, nothingLeft())
}

// nothingLeft checks that no program of ours runs. The test has a PID namespace to itself.
func nothingLeft() error {
	// The command line of a process that has ended is empty.
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if command, _ := os.ReadFile(file); len(command) > 0 && file != "/proc/1/cmdline" {
			return fmt.Errorf("%q is still running", command)
		}
	}
	return nil
}

func TestTheDemoLeavesNothingBehindHoweverItIsStopped(t *testing.T) {
	for name, stop := range map[string]func(pid int) error{
		"Ctrl-C":  func(pid int) error { return syscall.Kill(-pid, syscall.SIGINT) },
		"SIGKILL": func(pid int) error { return syscall.Kill(pid, syscall.SIGKILL) },
	} {
		t.Run(name, func(t *testing.T) {
			cmd := allInstalled(t)
			stdout, err := cmd.StdoutPipe()
			harness.Must(t, err)
			harness.Must(t, cmd.Start())
			lines := bufio.NewScanner(stdout)
			for lines.Scan() && !strings.HasPrefix(lines.Text(), "1.") {
			}
			if nothingLeft() == nil {
				t.Fatal("the demo ended before its first comparison")
			}
			harness.Must(t, stop(cmd.Process.Pid))
			for lines.Scan() {
				if strings.Contains(lines.Text(), "measured just now") {
					t.Error("the demo ran on to its end")
				}
			}
			if cmd.Wait() == nil {
				t.Error("an interrupted demo reported success")
			}
			harness.Eventually(t, nothingLeft)
		})
	}
}

func TestTheDemoNeverRunsSomeoneElsesInit(t *testing.T) {
	b := harness.Binaries(t)
	cmd := installed(t, b.Sidecar, b.Controller, b.Outrigger)
	harness.Must(t, os.WriteFile(filepath.Join(cmd.Dir, "init"), []byte("#!/bin/sh\n"), 0o755))
	output, err := cmd.CombinedOutput()
	if err == nil || !strings.Contains(string(output), "init is not Outrigger's") || !strings.Contains(string(output), "--bin-dir") {
		t.Errorf("got %s: %v", output, err)
	}
}
