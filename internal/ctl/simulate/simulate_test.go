package simulate

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func simulate(args ...string) (string, error) {
	var out strings.Builder
	command := New()
	command.SetOut(&out)
	command.SetErr(&out)
	command.SetArgs(append([]string{"--callers=6", "--backends=30", "--warmup=0s", "--duration=1s"}, args...))
	err := command.Execute()
	return out.String(), err
}

func TestTableShowsThePolicyAndEachChange(t *testing.T) {
	out, err := simulate("--set", "Outrigger.dev/Window = 5", "--compare", "window=off", "--baselines", " Envoy,", "--load", "20")
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`20% load`, `(?m)^outrigger +([\d.]+ +){4}30 `, `(?m)^outrigger window=off +([\d.]+ +){4}1\d\d `, `(?m)^envoy `} {
		if !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("no %s in\n%s", want, out)
		}
	}
}

func TestPageHasAFiniteCurveForEachRule(t *testing.T) {
	for _, failing := range []string{"--failing=0", "--failing=30"} {
		path := filepath.Join(t.TempDir(), "plots.html")
		if _, err := simulate("--html", path, "--baselines=oracle,c3", failing); err != nil {
			t.Fatal(err)
		}
		page, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if curves := strings.Count(string(page), "<polyline"); curves != 6 || regexp.MustCompile(`NaN|Inf|Zgotmpl`).Match(page) {
			t.Errorf("%s: %d curves in\n%s", failing, curves, page)
		}
	}
}

func TestPageShowsFailuresAndTellsEveryLineApart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "plots.html")
	if _, err := simulate("--html", path, "--failing=9", "--compare=eject-after=off"); err != nil {
		t.Fatal(err)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	page := string(content)
	if !strings.Contains(page, "<h2>Failed requests</h2>") || !regexp.MustCompile(`class="failing" style="width: 100%;.*% failed`).MatchString(page) {
		t.Errorf("failures are not shown in\n%s", page)
	}
	firstPlot, _, _ := strings.Cut(page, "</svg>")
	curves := regexp.MustCompile(`<polyline .* stroke="(#\w+)".*<title>(.*)</title>`).FindAllStringSubmatch(firstPlot, -1)
	colours := map[string]bool{}
	for _, curve := range curves {
		colours[curve[1]] = true
	}
	if top := curves[len(curves)-1][2]; len(curves) < 14 || len(colours) != len(curves) || top != "outrigger eject-after=off" {
		t.Errorf("%d lines have %d colours, and %s is on top", len(curves), len(colours), top)
	}
}

func TestRegretListsTheWorstScenarios(t *testing.T) {
	var out strings.Builder
	command := New()
	command.SetOut(&out)
	command.SetArgs([]string{"--regret=6", "--seed=40"})
	if err := command.Execute(); err != nil {
		t.Fatal(err)
	}
	if rows := regexp.MustCompile(`(?m)^4\d +[-+].* within +\d+ callers`).FindAllString(out.String(), -1); len(rows) != 5 {
		t.Errorf("%d scenarios are listed in\n%s", len(rows), &out)
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	for arg, want := range map[string]string{
		"--set=window":               "name=value",
		"--set=timeout=1s":           `not "timeout"`,
		"--compare=balancer=p2":      "p2c",
		"--baselines=nginx":          "envoy",
		"--load=0.8":                 "0.8% or 80%",
		"--load=high":                "as in 80%",
		"--regret=0":                 "from 1 to",
		"--regret=3":                 "has no effect",
		"--seeds=0":                  "--seeds",
		"--dead=31":                  "from 0 to 30",
		"--html=/no/such/plots.html": "/no/such",
	} {
		if _, err := simulate(arg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", arg, err, want)
		}
	}
}
