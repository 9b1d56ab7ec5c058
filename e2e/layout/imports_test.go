// Package layout tests which parts of the project may depend on which.
package layout

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/outrigger-mesh/outrigger/"
	root   = "../.."
)

func under(pkg, prefix string) bool { return pkg == prefix || strings.HasPrefix(pkg, prefix+"/") }

// mustExist fails if a rule names a folder of ours that has no Go code, since that rule could never fail.
func mustExist(t *testing.T, folder string) {
	t.Helper()
	found := false
	filepath.WalkDir(filepath.Join(root, folder), func(file string, _ fs.DirEntry, err error) error {
		found = found || err == nil && strings.HasSuffix(file, ".go")
		return err
	})
	if !found {
		t.Errorf("a rule names %s, which does not exist", folder)
	}
}

func TestPackagesLinkOnlyWhatTheirJobNeeds(t *testing.T) {
	envoy := []string{"github.com/envoyproxy", "github.com/cncf/xds"}
	kubernetes := []string{"k8s.io", "sigs.k8s.io"}
	for _, rule := range []struct {
		pkg, why  string
		forbidden []string
	}{
		{"cmd/sidecar", "a sidecar's memory is paid in every pod", append([]string{module + "internal/controller", module + "internal/lab"}, kubernetes...)},
		{"cmd/init", "it only runs iptables", slices.Concat(kubernetes, envoy, []string{"google.golang.org/grpc"})},
		{"internal/dataplane", "it takes validated structs", slices.Concat(envoy, kubernetes, []string{module + "xdsclient"})},
		{"lb", "it knows no protocol", slices.Concat(envoy, []string{"net/http", "google.golang.org", "golang.org/x/net", module + "internal/contract/message"})},
		{"intercept", "it stands alone", []string{module + "internal"}},
	} {
		cmd := exec.Command("go", "list", "-deps", module+rule.pkg)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Errorf("%s: %v\n%s", cmd, err, output)
		}
		for _, prefix := range rule.forbidden {
			if folder, ours := strings.CutPrefix(prefix, module); ours {
				mustExist(t, folder)
			}
			if i := slices.IndexFunc(strings.Fields(string(output)), func(pkg string) bool { return under(pkg, prefix) }); i >= 0 {
				t.Errorf("%s links %s, but %s", rule.pkg, strings.Fields(string(output))[i], rule.why)
			}
		}
	}
}

// importers lists, for each imported package, the folders whose code (tests aside) imports it.
func importers(t *testing.T) map[string][]string {
	found := map[string][]string{}
	err := filepath.WalkDir(root, func(file string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
			return err
		}
		source, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		dir := path.Dir(strings.TrimPrefix(file, root+"/"))
		for _, spec := range source.Imports {
			if pkg := strings.Trim(spec.Path.Value, `"`); !slices.Contains(found[pkg], dir) {
				found[pkg] = append(found[pkg], dir)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func TestSomePackagesHaveOnlyCertainImporters(t *testing.T) {
	found := importers(t)
	for pkg, allowed := range map[string][]string{
		"golang.org/x/net/http2": {"internal/dataplane/codec/h2"},
		"github.com/coreos":      {"intercept"},
		module + "e2e":           {"e2e"},
		module + "internal/lab":  {"e2e", "bench", "internal/ctl/demo"},
	} {
		for _, folder := range allowed {
			mustExist(t, folder)
		}
		used := false
		for imported, dirs := range found {
			if !under(imported, pkg) {
				continue
			}
			used = true
			for _, dir := range dirs {
				if !slices.ContainsFunc(allowed, func(prefix string) bool { return under(dir, prefix) }) {
					t.Errorf("%s imports %s, which is for %v only", dir, imported, allowed)
				}
			}
		}
		if !used {
			t.Errorf("nothing imports %s, so its rule checks nothing", pkg)
		}
	}
}

func TestUserTrafficNeverMeetsNetHTTP(t *testing.T) {
	dataPath := []string{"internal/dataplane/loop", "internal/dataplane/codec/http1", "internal/dataplane/codec/h2", "internal/dataplane/codec/link", "internal/dataplane"}
	for _, folder := range dataPath {
		mustExist(t, folder)
	}
	for _, dir := range importers(t)["net/http"] {
		if slices.Contains(dataPath, dir) {
			t.Errorf("%s imports net/http, which alters what it carries", dir)
		}
	}
}
