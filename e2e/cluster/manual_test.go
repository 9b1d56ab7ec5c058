//go:build cluster

package cluster

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

// stepsIn returns the shell blocks under a heading of a page.
func stepsIn(t *testing.T, file, heading string) []string {
	t.Helper()
	page, err := os.ReadFile("../../" + file)
	must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var steps []string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		steps = append(steps, block[1])
	}
	return steps
}

// shell runs a step as its reader would.
func shell(step string) (string, error) {
	return execute(nil, "env", "--chdir=../..", "REGISTRY="+*registry, "sh", "-ec", step)
}

func TestReadmesStepsMeshTheSample(t *testing.T) {
	t.Parallel()
	steps := stepsIn(t, "README.md", "Install it")
	if len(steps) != 3 {
		t.Fatalf("want three steps, to install, mesh and call: %q", steps)
	}
	ns := &namespace{t: t, name: "sample"}
	t.Cleanup(ns.remove)
	_, err := shell(steps[1])
	must(t, err)
	answer := regexp.MustCompile(`(?m)^(web-\S+) answered ` + ns.identity() + `$`)
	eventually(t, "twelve replies over mutual TLS from several pods, and an explanation", func() error {
		output, err := shell(steps[2])
		replies, pods := answer.FindAllStringSubmatch(output, -1), map[string]bool{}
		for _, reply := range replies {
			pods[reply[1]] = true
		}
		if err == nil && (len(replies) != 12 || len(pods) < 2 || !strings.Contains(output, "sample/web:80")) {
			return fmt.Errorf("got %s", output)
		}
		return err
	})
}

// releaseCanary needs the Gateway API's CRDs.
func releaseCanary(t *testing.T) {
	t.Parallel()
	steps := stepsIn(t, "docs/canary.md", "With kubectl")
	if len(steps) != 4 {
		t.Fatalf("want four steps, to split, call, shift and finish: %q", steps)
	}
	split, call, shift, finish := steps[0], steps[1], steps[2], steps[3]
	ns := &namespace{t: t, name: "sample"}
	t.Cleanup(ns.remove)
	answer := regexp.MustCompile(`(?m)^web-\S+ answered ` + ns.identity() + `$`)
	for _, stage := range []struct {
		step string
		// The canary answers between least and most of twelve requests.
		least, most int
	}{
		{stepsIn(t, "README.md", "Install it")[1], 0, 0},
		{split, 1, 4},
		{shift, 12, 12},
		{finish, 0, 0},
	} {
		_, err := shell(stage.step)
		must(t, err)
		eventually(t, fmt.Sprintf("the canary to answer %d to %d of twelve requests", stage.least, stage.most), func() error {
			output, err := shell(call)
			canary := strings.Count(output, "web-canary-")
			if err == nil && (len(answer.FindAllString(output, -1)) != 12 || canary < stage.least || canary > stage.most) {
				return fmt.Errorf("got %s", output)
			}
			return err
		})
	}
}
