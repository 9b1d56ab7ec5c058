package inject

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/outrigger-mesh/outrigger/internal/kube/inject"
)

func injected(text string, flags ...string) (out, notes string, err error) {
	var stdout, stderr strings.Builder
	cmd := New()
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetArgs(append(flags, "-"))
	cmd.SetIn(strings.NewReader(text))
	cmd.SetOut(&stdout)
	cmd.SetErr(&stderr)
	err = cmd.Execute()
	return stdout.String(), stderr.String(), err
}

func mustInject(t *testing.T, text string) string {
	t.Helper()
	out, _, err := injected(text)
	if err != nil {
		t.Fatal(err)
	}
	if again, _, err := injected(out); err != nil || again != out {
		t.Errorf("a second run changed the file: %v\n%s", err, cmp.Diff(out, again))
	}
	return out
}

func shop(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("testdata/shop.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestOnlyProbeLinesAndEmptyListsChange(t *testing.T) {
	in := shop(t)
	rest := mustInject(t, in)
	var changed []string
	for line := range strings.Lines(in) {
		if _, after, kept := strings.Cut("\n"+rest, "\n"+line); kept {
			rest = after
		} else {
			changed = append(changed, strings.TrimSpace(line))
		}
	}
	want := []string{
		`path: "/healthz"  # cheap`, "port: http", "httpHeaders:", "- name: X-Probe", `value: "1"`,
		"livenessProbe: *probe", "tcpSocket:", "port: 8080", "volumes: []  # none yet",
	}
	if diff := cmp.Diff(want, changed); diff != "" {
		t.Error(diff)
	}
}

func TestWindowsFileStaysOne(t *testing.T) {
	windows := func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") }
	if diff := cmp.Diff(windows(mustInject(t, shop(t))), mustInject(t, windows(shop(t)))); diff != "" {
		t.Error(diff)
	}
}

func TestJSONGivesTheSameObjectAsYAML(t *testing.T) {
	_, deployment, _ := strings.Cut(shop(t), "---\n")
	compact, _ := yaml.YAMLToJSON([]byte(deployment))
	pretty, _ := json.MarshalIndent(json.RawMessage(compact), "", "    ")
	var want any
	if err := yaml.Unmarshal([]byte(mustInject(t, deployment)), &want); err != nil {
		t.Fatal(err)
	}
	for _, in := range [][]byte{compact, pretty} {
		out := mustInject(t, string(in))
		var got any
		err := json.Unmarshal([]byte(out), &got)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%v\n%s", err, diff)
		}
		formatted, _ := json.Marshal(json.RawMessage(out))
		if strings.Contains(string(in), "\n") {
			formatted, _ = json.MarshalIndent(json.RawMessage(out), "", "    ")
		}
		if diff := cmp.Diff(string(formatted), out); diff != "" {
			t.Errorf("the layout changed:\n%s", diff)
		}
	}
}

const template = "{spec: {containers: [{name: app}]}}"

func TestEveryWorkloadKind(t *testing.T) {
	const inSpec = "spec: {template: " + template + "}"
	for _, object := range []string{
		"apiVersion: v1, kind: Pod, spec: {containers: [{name: app}]}",
		"apiVersion: v1, kind: PodTemplate, template: " + template,
		"apiVersion: v1, kind: ReplicationController, " + inSpec,
		"apiVersion: apps/v1, kind: Deployment, " + inSpec,
		"apiVersion: apps/v1, kind: StatefulSet, " + inSpec,
		"apiVersion: apps/v1, kind: DaemonSet, " + inSpec,
		"apiVersion: apps/v1, kind: ReplicaSet, " + inSpec,
		"apiVersion: batch/v1, kind: Job, " + inSpec,
		"apiVersion: batch/v1, kind: CronJob, spec: {jobTemplate: {" + inSpec + "}}",
		"apiVersion: argoproj.io/v1alpha1, kind: Rollout, " + inSpec,
		"apiVersion: v1, kind: List, items: [{kind: ConfigMap}, {apiVersion: batch/v1, kind: JobList, items: [{" + inSpec + "}]}]",
	} {
		if out := mustInject(t, "{"+object+"}\n"); strings.Count(out, inject.SidecarName) != 1 {
			t.Errorf("%s gives %s", object, out)
		}
	}
}

func TestWhatIsNotInjectedComesOutAsItWentIn(t *testing.T) {
	const disabled = "labels: {outrigger.dev/inject: disabled}"
	for in, note := range map[string]string{
		"":                                 "found no workload",
		"{kind: Job, metadata: {name: j}}": "Job j: not injected: it has no spec.template",
		"# just a comment":                 "found no workload",
		"{apiVersion: serving.knative.dev/v1, kind: Service, spec: {template: " + template + "}}":                                   "found no workload",
		"{kind: Job, metadata: {name: j}, spec: {template: {metadata: {" + disabled + "}, spec: {containers: [{name: a}]}}}}":       "Job j: not injected: labelled",
		"{kind: Job, metadata: {name: j, " + disabled + "}, spec: {template: " + template + "}}":                                    "Job j: not injected: labelled",
		"{kind: Namespace, metadata: {name: ns, " + disabled + "}}\n---\n{kind: Pod, metadata: {name: p, namespace: ns}, spec: {}}": "Pod ns/p: not injected: labelled",
		"{kind: Pod, metadata: {name: p}, spec: {hostNetwork: true, containers: [{name: a}]}}":                                      "Pod p: not injected: the pod uses hostNetwork",
	} {
		if out, notes, err := injected(in); err != nil || out != in || !strings.Contains(notes, note) {
			t.Errorf("%q gives %q, %q, %v", in, out, notes, err)
		}
	}
}

func TestRefusalNamesItsLineAndPrintsNoManifest(t *testing.T) {
	for want, in := range map[string]string{
		"<stdin>:22: Deployment web: unknown annotation":                  strings.Replace(shop(t), "skip-outbound-ports", "skip-outbond-ports", 1),
		`<stdin>:18: Deployment web: container "migrate"`:                 strings.Replace(shop(t), "      initContainers:", "      securityContext: {runAsUser: 21337}\n      initContainers:", 1),
		`<stdin>:10: unknown kind "deployment": did you mean Deployment?`: strings.Replace(shop(t), "Deployment", "deployment", 1),
		`did you mean "disabled"?`:                                        strings.Replace(shop(t), "  name: 'web'", "  labels: {outrigger.dev/inject: disable}\n  name: web", 1),
		"<stdin>:39: containerPort must be a whole number":                strings.Replace(shop(t), "containerPort: 8080", "containerPort: $PORT", 1),
	} {
		if out, _, err := injected(in); err == nil || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("got %v and %d bytes, want %s", err, len(out), want)
		}
	}
}

func TestFlagsReachTheSidecar(t *testing.T) {
	out, _, err := injected(shop(t), "--sidecar-image=r.example/s:2", "--init-image=r.example/i:2", "--image-pull-policy=never", "--xds-address=c.mesh.svc:1", "--trust-domain=shop.example")
	for _, want := range []string{"image: r.example/s:2", "image: r.example/i:2", "imagePullPolicy: Never", "value: c.mesh.svc:1", "value: shop.example"} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q: %v", want, err)
		}
	}
}
