package policy

import (
	"flag"
	"os"
	"strings"
	"testing"
	"text/template"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "write docs/annotations.md instead of checking it")

func TestReferencePageIsCurrent(t *testing.T) {
	const page = "../../../docs/annotations.md"
	groups := map[Group][]Definition{}
	var closed []Setting
	for _, d := range table {
		groups[d.Group] = append(groups[d.Group], d)
		if d.failClosed != "" {
			closed = append(closed, Setting{Name: d.Name, Value: d.failClosed})
		}
	}
	describeDefault := func(d Definition) string {
		if d.unset {
			return d.Default
		}
		return "`" + d.Default + "`"
	}
	var want strings.Builder
	layout := template.Must(template.New("annotations.md.tmpl").Funcs(template.FuncMap{"default": describeDefault}).ParseGlob("testdata/*.tmpl"))
	err := layout.Execute(&want, struct {
		Call, Receiving, Fixed []Definition
		Closed                 []Setting
	}{groups[CallGroup], groups[ReceivingGroup], groups[FixedGroup], closed})
	if err == nil && *update {
		err = os.WriteFile(page, []byte(want.String()), 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile(page)
	if diff := cmp.Diff(string(got), want.String()); err != nil || diff != "" {
		t.Errorf("%s is out of date; run `make annotations-page`: %v\n%s", page, err, diff)
	}
}
