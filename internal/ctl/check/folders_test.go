package check

import "testing"

func TestTheLastOfARepeatedKeyCounts(t *testing.T) {
	expect(t, []string{"-"}, `apiVersion: v1
kind: Service
metadata: {name: old, annotations: {outrigger.dev/balancer: bad}}
metadata: {name: web, annotations: {outrigger.dev/window: 4}}
`, 0,
		`<stdin>:4: warning: "metadata" appears twice, and only the last counts`,
		`<stdin>:4: warning: Service web: outrigger.dev/window: Kubernetes takes only a string here`,
		"1 object checked: 0 errors")
}

func TestAKustomizeFolderIsCheckedWithoutItsJSONPatchesAndGeneratorInputs(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "app/prod/kustomization.yaml", `
resources: [../base]
patches:
- {path: a-json-patch.yaml, target: {kind: Service}}
- {path: merge.yaml}
- {patch: "[]"}
patchesJson6902: [{path: ../common/old.json}]
configMapGenerator: [{name: settings, files: [settings.yaml, other.json=./more.json]}]
helmCharts: [{name: db, valuesFile: db.yaml}]
`)
	write(t, "app/base/web.yaml", "{kind: Service, metadata: {name: web}}")
	write(t, "app/prod/a-json-patch.yaml", "- {op: add, path: /spec/type, value: NodePort}")
	write(t, "app/common/old.json", `[{"op": "remove", "path": "/spec/type"}]`)
	write(t, "app/prod/merge.yaml", "{kind: Service, metadata: {name: web, annotations: {outrigger.dev/timeout: soon}}}")
	for _, file := range []string{"settings.yaml", "more.json", "db.yaml", "stray.yaml"} {
		write(t, "app/prod/"+file, `{"debug": true}`)
	}
	expect(t, []string{"app"}, "", 1,
		"app/prod/stray.yaml:1: error: the object has no kind",
		"app/prod/merge.yaml:1: error: Service web: outrigger.dev/timeout",
		"2 objects checked: 2 errors, 0 warnings")
}

func TestAnUnrenderedChartGetsOneMessageThatNamesHelmTemplate(t *testing.T) {
	t.Chdir(t.TempDir())
	const service = "{kind: Service, metadata: {name: web}}"
	write(t, "deploy/web/Chart.yaml", "name: web")
	write(t, "deploy/web/values-prod.yaml", "replicas: 3")
	write(t, "deploy/web/templates/a.yaml", "kind: Service\nmetadata:\n  name: {{ .Release.Name }}\n")
	write(t, "deploy/web/templates/b.yaml", "{{- if .Values.b }}\nkind: Service\n{{- end }}\n")
	write(t, "deploy/plain/Chart.yaml", "name: plain")
	write(t, "deploy/plain/templates/a.yaml", service)
	const advice = "deploy/web: error: this is a Helm chart, so render it first: helm template deploy/web | outrigger check -"
	expect(t, []string{"deploy"}, "", 1, advice, "1 object checked: 1 error")
	expect(t, []string{"deploy/web"}, "", 1, advice, "0 objects checked: 1 error")
	expect(t, []string{"deploy/web/templates"}, "", 1,
		"deploy/web/templates/a.yaml:3: error: name must be a string, not a mapping; if this is a chart's template, render it first: helm template",
		"deploy/web/templates/b.yaml:1: error: did not find expected node content; if this is a chart's template, render it first: helm template",
		"0 objects checked: 2 errors")
}
