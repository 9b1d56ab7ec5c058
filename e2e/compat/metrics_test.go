//go:build compat

package compat

import (
	"go/ast"
	"go/types"
	"regexp"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

var (
	controllerMetric = regexp.MustCompile(`^outrigger_controller_\w+$`)
	labelName        = regexp.MustCompile(`[{,](\w+)="`)
)

// declaredMetrics lists the metrics in a version's source, which include those that only a rare event makes appear.
func declaredMetrics(t *testing.T, v *version) (names []string) {
	source := v.read(t)
	// The sidecar's catalog is calls of define(name, kind, labels, help).
	for _, call := range nodes[*ast.CallExpr](source.named(t, "telemetry", "metrics")) {
		if types.ExprString(call.Fun) == "define" {
			name := "outrigger_" + text(call.Args[0])
			names = append(names, name+" as a "+strings.TrimSuffix(types.ExprString(call.Args[1]), "Kind"))
			for label := range strings.FieldsSeq(text(call.Args[2])) {
				names = append(names, "the label "+label+" of "+name)
			}
		}
	}
	for _, literal := range texts(source.packages...) {
		if controllerMetric.MatchString(literal) {
			names = append(names, literal)
		}
	}
	return names
}

// scrapedMetrics lists the metrics, with their types and labels, that the programs export after a few calls.
func scrapedMetrics(t *testing.T, v *version) (names []string) {
	s := newScene(t, v)
	controller, err := s.lab.Node.Fetch(harness.Context(t), controllerURL+"/metrics")
	harness.Must(t, err)
	for program, scrape := range map[string]string{"sidecar": s.caller.Admin("/metrics") + s.backend.Admin("/metrics"), "controller": string(controller)} {
		for line := range strings.Lines(scrape) {
			if nameAndType, ok := strings.CutPrefix(strings.TrimSpace(line), "# TYPE "); ok {
				names = append(names, "the "+program+"'s "+nameAndType)
			} else if !strings.HasPrefix(line, "#") {
				metric, _, _ := strings.Cut(line, "{")
				for _, label := range labelName.FindAllStringSubmatch(line, -1) {
					names = append(names, "the label "+label[1]+" of the "+program+"'s "+metric)
				}
			}
		}
	}
	return names
}
