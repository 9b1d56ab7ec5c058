package check

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/outrigger-mesh/outrigger/internal/ctl/input"
	"github.com/outrigger-mesh/outrigger/internal/kube/manifest"
)

// manifestsIn returns name itself, or the manifests at any depth of a folder.
func (r *report) manifestsIn(name string) []string {
	if info, err := os.Stat(name); name == input.Stdin || err != nil || !info.IsDir() {
		return []string{name}
	}
	var files []string
	charts := 0
	kustomizeInputs := map[string]bool{}
	// Through os.DirFS, name itself may be a symbolic link.
	err := fs.WalkDir(os.DirFS(name), ".", func(path string, entry fs.DirEntry, err error) error {
		file := filepath.Join(name, path)
		switch {
		case err != nil:
			r.fail(name, err.Error())
		case entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case entry.IsDir() && isChart(file):
			charts++
			r.fail(file, "this is a Helm chart, so "+renderFirst(file))
			return fs.SkipDir
		case entry.IsDir():
		case strings.EqualFold(stem(file), "kustomization"):
			for _, other := range inputsOf(file) {
				kustomizeInputs[other] = true
			}
		case manifest.IsManifest(file) && stem(file) != "Chart" && stem(file) != "values":
			files = append(files, file)
		}
		return nil
	})
	if err != nil || len(files)+charts == 0 {
		r.fail(name, "the folder holds no .yaml, .yml or .json file")
	}
	return slices.DeleteFunc(files, func(file string) bool { return kustomizeInputs[file] })
}

func stem(file string) string { return strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)) }

// helmAction matches how a chart's templates begin their actions. A bare {{ would also match the Prometheus
// and Argo templates that ordinary manifests hold in strings.
var helmAction = regexp.MustCompile(`\{\{(-\s|\s*(\$?\.(Values|Release|Chart|Capabilities|Files)|include|template|toYaml|tpl)\b)`)

func renderFirst(chart string) string {
	return "render it first: helm template " + chart + " | outrigger check -"
}

// isChart reports whether a folder is a Helm chart that has to be rendered. One with no template action can be checked as it is.
func isChart(folder string) bool {
	if _, err := os.Stat(filepath.Join(folder, "Chart.yaml")); err != nil {
		return false
	}
	files, templated := os.DirFS(folder), false
	// What cannot be read is reported by the walk that looks for manifests.
	_ = fs.WalkDir(files, ".", func(path string, _ fs.DirEntry, _ error) error {
		data, _ := fs.ReadFile(files, path)
		templated = templated || helmAction.Match(data)
		return nil
	})
	return templated
}

// kustomization holds the fields of a kustomization file that can name files other than manifests.
type kustomization struct {
	Patches        []fileReference `yaml:"patches"`
	JSONPatches    []fileReference `yaml:"patchesJson6902"`
	Replacements   []fileReference `yaml:"replacements"`
	OpenAPI        fileReference   `yaml:"openapi"`
	Configurations []string        `yaml:"configurations"`
	CRDs           []string        `yaml:"crds"`
	ConfigMaps     []generator     `yaml:"configMapGenerator"`
	Secrets        []generator     `yaml:"secretGenerator"`
	HelmCharts     []struct {
		ValuesFile  string   `yaml:"valuesFile"`
		ValuesFiles []string `yaml:"additionalValuesFiles"`
	} `yaml:"helmCharts"`
}

type fileReference struct {
	Path string `yaml:"path"`
}

type generator struct {
	// Each is PATH or KEY=PATH.
	Files []string `yaml:"files"`
}

// inputsOf returns the files that a kustomization names and that hold no Kubernetes objects. It is for kustomize to
// judge the kustomization, so one that cannot be read names none.
func inputsOf(file string) (inputs []string) {
	var k kustomization
	if readYAML(file, &k) != nil {
		return nil
	}
	folder := filepath.Dir(file)
	names := slices.Concat(k.Configurations, k.CRDs, []string{k.OpenAPI.Path})
	for _, reference := range slices.Concat(k.JSONPatches, k.Replacements) {
		names = append(names, reference.Path)
	}
	for _, patch := range k.Patches {
		// A JSON patch is a list. A strategic merge patch is part of an object, and may set our annotations.
		if readYAML(filepath.Join(folder, patch.Path), new([]yaml.Node)) == nil {
			names = append(names, patch.Path)
		}
	}
	for _, g := range slices.Concat(k.ConfigMaps, k.Secrets) {
		for _, source := range g.Files {
			names = append(names, source[strings.Index(source, "=")+1:])
		}
	}
	for _, chart := range k.HelmCharts {
		names = append(append(names, chart.ValuesFile), chart.ValuesFiles...)
	}
	for _, name := range names {
		inputs = append(inputs, filepath.Join(folder, name))
	}
	return inputs
}

func readYAML[T any](file string, into *T) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return yaml.Unmarshal(data, into)
}
