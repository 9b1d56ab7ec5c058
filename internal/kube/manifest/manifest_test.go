package manifest

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	asYAML = `apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    window: "4"
    note: "a/b 🚣"
spec:
  publishNotReadyAddresses: true
  ports:
  - port: 80
    targetPort: http
`
	asJSON = `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "creationTimestamp": null,
	"annotations": {"window": "4", "note": "a\/b \ud83d\udea3"}},
	"spec": {"publishNotReadyAddresses": true, "ports": [{"port": 80, "targetPort": "http"}]}}`
)

func services(file, text string) ([]corev1.Service, error) {
	objects, err := Parse(file, []byte(text))
	var services []corev1.Service
	for _, object := range objects {
		if object.Is("", "Service") {
			var service corev1.Service
			err = errors.Join(err, object.Decode(&service))
			service.TypeMeta = metav1.TypeMeta{}
			services = append(services, service)
		}
	}
	return services, err
}

func TestEverySpellingGivesTheSameObject(t *testing.T) {
	want := corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{"window": "4", "note": "a/b 🚣"}},
		Spec:       corev1.ServiceSpec{PublishNotReadyAddresses: true, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromString("http")}}},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(asYAML)
	if err != nil {
		t.Fatal(err)
	}
	indented := "\n- " + strings.ReplaceAll(asYAML, "\n", "\n  ")
	for name, text := range map[string]string{
		"YAML":                 asYAML,
		"JSON":                 asJSON,
		"CRLF and a BOM":       "\uFEFF" + strings.ReplaceAll(asYAML, "\n", "\r\n"),
		"JSON with a BOM":      "\uFEFF" + asJSON,
		"UTF-16":               utf16,
		"joined with cat":      "kind: ConfigMap\n---\n\uFEFF" + asYAML,
		"comments and empties": "# head\n---\n---\n# nothing\n--- # next\n" + asYAML + "...\n---\n",
		"among other kinds":    "apiVersion: serving.knative.dev/v1\nkind: Service\n---\n" + asYAML,
		"a List":               "kind: List\nitems:" + indented,
		"a bare list":          indented,
		"nested Lists":         `{"kind": "List", "items": [{"kind": "List", "items": null}, {"kind": "List", "items": [` + asJSON + `]}]}`,
		"a typed List":         `{"apiVersion": "v1", "kind": "ServiceList", "items": [` + strings.Replace(asJSON, `"apiVersion": "v1", "kind": "Service", `, "", 1) + `]}`,
		"a stream of JSON":     `{"kind": "ConfigMap"}` + "\n" + asJSON,
		"no quotes":            strings.NewReplacer(`"4"`, "4", "true", "yes").Replace(asYAML),
		"unknown fields":       asYAML + "  later: {a: [1]}\n",
		"anchors and merges":   "x: &port {port: 1, targetPort: http}\n" + strings.Replace(asYAML, "port: 80\n    targetPort: http", "{port: 80, <<: *port}", 1),
	} {
		got, err := services("a.yaml", text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if diff := cmp.Diff([]corev1.Service{want}, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestErrorsNameTheFileAndLine(t *testing.T) {
	bomb := "kind: Service\na0: &a0 [x, x, x, x, x, x, x, x]\n"
	for level := '1'; level <= '9'; level++ {
		bomb += "a" + string(level) + ": &a" + string(level) + " [" + strings.Repeat("*a"+string(level-1)+", ", 8) + "]\n"
	}
	for _, c := range []struct{ file, text, want string }{
		{"a.yaml", strings.Replace(asYAML, "80", "eighty", 1), `a.yaml:11: port must be a whole number, not "eighty"`},
		{"a.yaml", "kind: Pod\n---\n" + strings.Replace(asYAML, "- port", "  port", 1), "a.yaml:13: ports must be a list, not a mapping"},
		{"a.yaml", strings.Replace(asYAML, "  name", "\tname", 1), "a.yaml:4: the line is indented with a tab"},
		{"a.yaml", strings.Replace(asYAML, "http", "[1]", 1), "a.yaml:12: targetPort"},
		{"a.yaml", strings.Replace(asYAML, "web", "w\xe9b", 1), "a.yaml:4: byte 0xe9 is not UTF-8"},
		{"a.yaml", asYAML + asYAML, `a.yaml:13: "apiVersion" appears twice`},
		{"a.yaml", asYAML + "---\napiVersion: v1\n", "a.yaml:14: the object has no kind"},
		{"a.yaml", asYAML + "---\napiVer", `a.yaml:14: want a Kubernetes object, found "apiVer"`},
		{"a.yaml", "kind: Service\nspec: &self\n  <<: *self\n", "a.yaml:1: the document is nested too deeply"},
		{"a.yaml", bomb, "a.yaml:1: the document is nested too deeply, or its aliases"},
		{"a.json", asJSON[:len(asJSON)-10], "a.json:3: the JSON ends too soon"},
		{"a.json", strings.Replace(asJSON, "80", "80.5", 1), "a.json:3: port must be a whole number"},
		{"a.json", strings.Replace(asJSON, `"4",`, `"4"`, 1), "a.json:2: invalid character"},
	} {
		_, err := services(c.file, c.text)
		if _, positioned := errors.AsType[*Error](err); !positioned || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestLineFallsBackToTheNearestAncestor(t *testing.T) {
	objects, err := Parse("a.yaml", []byte(asYAML))
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]int{"spec ports 0 targetPort": 12, "spec ports 1 port": 10, "metadata name x": 4, "status": 1} {
		if got := objects[0].Line(strings.Fields(path)...); got != want {
			t.Errorf("%s is at line %d, want %d", path, got, want)
		}
	}
}

func TestWhatEditorsLeaveIsNoManifest(t *testing.T) {
	for name, want := range map[string]bool{
		"dir/a.yaml": true, "A.YML": true, "a.json": true,
		"dir/.a.yaml.swp": false, "a.yaml~": false, "#a.yaml#": false, "dir/.#a.yaml": false, "a.yaml.tmp": false, "4913": false, "README.md": false,
	} {
		if IsManifest(name) != want {
			t.Errorf("IsManifest(%q) is %v", name, !want)
		}
	}
}

func FuzzAnyInputGivesObjectsOrAPositionedError(f *testing.F) {
	f.Add(asYAML)
	f.Add(asJSON)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := services("a.yaml", text); err != nil {
			if positioned, ok := errors.AsType[*Error](err); !ok || positioned.Line < 1 {
				t.Fatalf("%v has no position", err)
			}
		}
	})
}
