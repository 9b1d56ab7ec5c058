// Package chart_test checks what the Helm chart renders. e2e/cluster installs it.
package chart_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

func helm(t *testing.T, values string, args ...string) (string, error) {
	t.Helper()
	if _, err := exec.LookPath("helm"); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip("helm is not installed")
	}
	// go test does not see what Helm reads, and would repeat its cached result after the chart had changed.
	if err := filepath.WalkDir(".", func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "helm", append(args, ".", "--namespace=mesh", "--values=-")...)
	cmd.Stdin = strings.NewReader(values)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestChartPassesLint(t *testing.T) {
	if output, err := helm(t, "", "lint", "--strict"); err != nil {
		t.Error(output)
	}
}

func TestValuesReachTheObjects(t *testing.T) {
	for values, want := range map[string]string{
		"": `image: "localhost/outrigger/controller:`,
		"image: {registry: r.example/a/, tag: 20260101}":                                          "--sidecar-image=r.example/a/sidecar:20260101\n",
		"image: {pullSecrets: [one, two]}":                                                        "--image-pull-secrets=one,two\n",
		"clusterCIDRs: [10.0.0.0/8, 'fd00::/8']":                                                  "--cluster-cidrs=10.0.0.0/8,fd00::/8\n",
		"authority: {existingSecret: ours}":                                                       `resourceNames: ["ours"]`,
		"sidecar: {defaults: {proxy-uid: 1000000}}":                                               `"--sidecar-defaults=proxy-uid=1000000"`,
		"sidecar: {xdsBootstrap: {xds_servers: [{server_uri: 'xds:1'}]}}":                         `bootstrap.json: "{\"xds_servers\":[{\"server_uri\":\"xds:1\"}]}"`,
		"webhook: {excludedNamespaces: [cni, kube-system]}":                                       `values: ["kube-system","mesh","cni"]`,
		"controller: {podLabels: {app.kubernetes.io/component: other, team: a}, resources: null}": "app.kubernetes.io/component: controller\n        app.kubernetes.io/instance",
	} {
		t.Run(values, func(t *testing.T) {
			t.Parallel()
			if output, err := helm(t, values, "template", "outrigger"); err != nil || !strings.Contains(output, want) {
				t.Errorf("no %q in:\n%s", want, output)
			}
		})
	}
}

func TestEveryFixedAnnotationCanHaveADefault(t *testing.T) {
	t.Parallel()
	values := "sidecar:\n  defaults:\n"
	for _, d := range policy.Definitions() {
		if d.Group == policy.FixedGroup {
			values += "    " + d.Name + ": off\n" // which Helm reads as false
		}
	}
	if output, err := helm(t, values, "template", "outrigger"); err != nil || !strings.Contains(output, "=proxy-memory-limit=false") {
		t.Error(output)
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for values, name := range map[string]string{
		"controller: {replica: 3}":               "replica",
		"controller: {replicas: 0}":              "replicas",
		"image: {tag: 1.10}":                     "tag",
		"image: {registry: 'https://r.example'}": "registry",
		"trustDomain: 'spiffe://example.org'":    "trustDomain",
		"authority: {certificateLifetime: 24}":   "certificateLifetime",
		"clusterCIDRs: [10.0.0.0]":               "clusterCIDRs",
		"sidecar: {defaults: {mtls: strict}}":    "mtls",
		"sidecar: {xdsBootstrap: {node: {}}}":    "xds_servers",
	} {
		t.Run(values, func(t *testing.T) {
			t.Parallel()
			if output, err := helm(t, values, "template", "outrigger"); err == nil || !strings.Contains(output, name) {
				t.Errorf("want an error that names %s, got %v:\n%s", name, err, output)
			}
		})
	}
}

func TestClusterWithoutNativeSidecarsIsRefused(t *testing.T) {
	if output, err := helm(t, "", "template", "--kube-version=1.28.9", "outrigger"); err == nil || !strings.Contains(output, "1.29") {
		t.Errorf("got %v:\n%s", err, output)
	}
	if output, err := helm(t, "", "template", "--kube-version=1.29.4-gke.100", "outrigger"); err != nil {
		t.Errorf("a vendor's 1.29 is refused:\n%s", output)
	}
}
