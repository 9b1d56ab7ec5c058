package admin_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func monitoringFile(t *testing.T, name string) []byte {
	text, err := os.ReadFile(filepath.Join(harness.Root(), "deploy/chart/monitoring", name))
	harness.Must(t, err)
	return text
}

// promtool runs in a folder that holds files.
func promtool(t *testing.T, files map[string][]byte, input string, args ...string) {
	t.Helper()
	harness.Need(t, "promtool")
	command := exec.CommandContext(harness.Context(t), "promtool", args...)
	command.Dir, command.Stdin = t.TempDir(), strings.NewReader(input)
	for name, text := range files {
		harness.Must(t, os.WriteFile(filepath.Join(command.Dir, name), text, 0o644))
	}
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", args, err, output)
	}
}

// dashboardRules turns each of the dashboard's queries into a recording rule named for its panel.
func dashboardRules(t *testing.T) []byte {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ RefID, Expr string }
		}
	}
	harness.Must(t, json.Unmarshal(monitoringFile(t, "dashboard.json"), &dashboard))
	variables := strings.NewReplacer("$__rate_interval", "5m", "$namespace", ".*", "$destination", ".*")
	rules := []byte("groups:\n- name: dashboard\n  rules:\n")
	for _, panel := range dashboard.Panels {
		name := regexp.MustCompile(`\W+`).ReplaceAllString(strings.ToLower(panel.Title), "_")
		for _, target := range panel.Targets {
			rules = fmt.Appendf(rules, "  - {record: 'panel:%s:%s', expr: %q}\n", name, target.RefID, variables.Replace(target.Expr))
		}
	}
	return rules
}

func TestPromtoolAcceptsTheMetricsAndTheyCoverTheDashboardAndRules(t *testing.T) {
	t.Parallel()
	s := newShop(t, harness.Options{}, 2)
	// Some series appear with the first hand-back, error and limit.
	// A port that is closed refuses a new link, so open one first.
	harness.Count(t, 1, s.web.HTTP1Caller(s.backends[0].URL(8080, "/")))
	s.backends[0].App.Close()
	call := s.web.HTTP1Caller(s.cart.URL("/"))
	harness.Eventually(t, func() error {
		harness.Count(t, 1, call)
		return containsAll(s.web.Admin("/metrics"), "outrigger_hand_backs_total")
	})
	s.cart.Annotate("timeout", "50ms")
	s.web.AwaitSetting(s.cart.Addr(), "timeout", "50ms")
	s.web.Get(s.cart.URL("/?delay=1m"))
	send(t, s.web, s.cart.Addr(), "/", strings.Repeat("A: b\r\n", 300)+"A: b")

	var scraped string
	for _, address := range []string{s.web.Addr(15021), s.backends[1].Addr(15021), "127.0.0.1:15014"} {
		text, err := s.lab.Node.Fetch(harness.Context(t), "http://"+address+"/metrics")
		harness.Must(t, err)
		promtool(t, nil, string(text), "check", "metrics")
		scraped += string(text)
	}
	for _, file := range []string{"dashboard.json", "rules.yaml"} {
		for _, name := range regexp.MustCompile(`outrigger_\w+`).FindAllString(string(monitoringFile(t, file)), -1) {
			if !strings.Contains(scraped, "\n"+name+"{") && !strings.Contains(scraped, "\n"+name+" ") {
				t.Errorf("%s names %s, which nothing serves", file, name)
			}
		}
	}
	harness.Must(t, containsAll(scraped, `outrigger_service_info{member_of="shop/cart"} 1`))
}

func TestAlertsFireAndTheDashboardComputesWhatItSays(t *testing.T) {
	t.Parallel()
	scenarios, err := os.ReadFile(filepath.Join(harness.Root(), "e2e/admin/testdata/scenarios.yaml"))
	harness.Must(t, err)
	files := map[string][]byte{"rules.yaml": monitoringFile(t, "rules.yaml"), "dashboard.yaml": dashboardRules(t), "scenarios.yaml": scenarios}
	promtool(t, files, "", "check", "rules", "rules.yaml", "dashboard.yaml")
	promtool(t, files, "", "test", "rules", "scenarios.yaml")

	manual, err := os.ReadFile(filepath.Join(harness.Root(), "docs/metrics.md"))
	harness.Must(t, err)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(string(files["rules.yaml"]), -1) {
		if !strings.Contains(string(manual), alert[1]) || !strings.Contains(string(scenarios), alert[1]) {
			t.Errorf("%s needs a line in docs/metrics.md, and a scenario", alert[1])
		}
	}
}

func TestTheChartShipsTheRulesAndDashboardOnRequest(t *testing.T) {
	t.Parallel()
	harness.Need(t, "helm")
	render := func(values string) (kinds []string, rules, dashboard []byte) {
		helm := exec.CommandContext(harness.Context(t), "helm", "template", filepath.Join(harness.Root(), "deploy/chart"), "--values=-")
		helm.Stdin = strings.NewReader(values)
		output, err := helm.Output()
		harness.Must(t, err)
		for document := range strings.SplitSeq(string(output), "\n---\n") {
			var object struct {
				Kind     string
				Metadata struct{ Labels map[string]string }
				Spec     json.RawMessage
				Data     map[string]string
			}
			if !strings.Contains(document, "templates/monitoring.yaml") {
				continue
			}
			harness.Must(t, yaml.Unmarshal([]byte(document), &object))
			kinds = append(kinds, object.Kind+":"+object.Metadata.Labels["release"])
			if object.Kind == "PrometheusRule" {
				rules = object.Spec
			}
			dashboard = append(dashboard, object.Data["outrigger.json"]...)
		}
		return kinds, rules, dashboard
	}
	if kinds, _, _ := render(""); len(kinds) != 0 {
		t.Errorf("by default there are %s", kinds)
	}
	kinds, rules, dashboard := render("monitoring: {podMonitor: {enabled: true, labels: {release: a}}, rules: {enabled: true, labels: {release: b}}, dashboard: {enabled: true}}")
	if got := strings.Join(kinds, " "); got != "ConfigMap: PodMonitor:a PodMonitor:a PrometheusRule:b" {
		t.Errorf("got %s", got)
	}
	wantRules, err := yaml.YAMLToJSON(monitoringFile(t, "rules.yaml"))
	harness.Must(t, err)
	if string(rules) != string(wantRules) || strings.TrimSpace(string(dashboard)) != strings.TrimSpace(string(monitoringFile(t, "dashboard.json"))) {
		t.Errorf("the chart changed the files:\n%s\n%s", rules, dashboard)
	}
}
