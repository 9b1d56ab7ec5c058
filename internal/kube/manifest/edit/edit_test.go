package edit

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/outrigger-mesh/outrigger/internal/kube/jsonpatch"
	"github.com/outrigger-mesh/outrigger/internal/kube/manifest"
)

// patched applies operations, each written as "a/b JSON" to add or "a/b" to remove, to the text's last object.
func patched(t *testing.T, text string, operations ...string) (string, error) {
	t.Helper()
	objects, err := manifest.Parse("in.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	patches := make([]jsonpatch.Patch, len(objects))
	for _, written := range operations {
		path, value, adds := strings.Cut(written, " ")
		operation := jsonpatch.Operation{Verb: jsonpatch.Remove, Path: strings.Split(path, "/")}
		if adds {
			operation.Verb, operation.Value = jsonpatch.Add, json.RawMessage(value)
		}
		patches[len(objects)-1] = append(patches[len(objects)-1], operation)
	}
	out, err := Apply([]byte(text), objects, patches)
	return string(out), err
}

func TestOnlyWhatIsPatchedChanges(t *testing.T) {
	const kind = "kind: K\n"
	for _, c := range []struct {
		name, in   string
		operations []string
		want       string
	}{
		{"entry after a deeper comment and before an outer one", "a:\n  b: 1 # one\n    # deep\n\n# outer\nz: 2\n", []string{`a/c 2`},
			"a:\n  b: 1 # one\n    # deep\n  c: 2\n\n# outer\nz: 2\n"},
		{"inner and outer entries at one offset", "a:\n  b: 1\n", []string{`z 3`, `a/c 2`}, "a:\n  b: 1\n  c: 2\nz: 3\n"},
		{"no final line break", "a: 1", []string{`b 2`}, "a: 1\nb: 2"},
		{"block scalar with a comment in it", "a: |\n  x\n\n  # y\n\n", []string{`b 2`}, "a: |\n  x\n\n  # y\nb: 2\n\n"},
		{"block scalar that keeps blank lines", "a: |+\n  x\n\n\n", []string{`b 2`}, "a: |+\n  x\n\n\nb: 2\n"},
		{"block scalar that ends the file", "a: |\n  x", []string{`b 2`}, "a: |-\n  x\nb: 2"},
		{"folded and plain scalars over lines", "a: >-\n  x\n  y\nb: p\n  q\n", []string{`c 2`}, "a: >-\n  x\n  y\nb: p\n  q\nc: 2\n"},
		{"quoted scalar over lines", "a: 'it''s\n  # so'\n", []string{`b 2`}, "a: 'it''s\n  # so'\nb: 2\n"},
		{"flow list over lines", "a: [\n  x, # ]\n]\n", []string{`b 2`}, "a: [\n  x, # ]\n]\nb: 2\n"},
		{"omitted value", "a: # none\nb: 1\n", []string{`a {"x":1}`}, "a: # none\n  x: 1\nb: 1\n"},
		{"omitted last value", "a:\n  b:\n# c\n", []string{`a/c 1`}, "a:\n  b:\n  c: 1\n# c\n"},
		{"null and empty values", "a: null\nb: {} # c\n", []string{`a [1]`, `b/x 1`}, "a:\n  - 1\nb: # c\n  x: 1\n"},
		{"quotes stay", "a: 'x' # c\nb: \"x\"\n", []string{`a "y"`, `b 1`}, "a: 'y' # c\nb: 1\n"},
		{"words that YAML 1.1 takes for other things", "a: 1\n", []string{`b "on"`, `c "2"`, `y "a\nb"`}, "a: 1\nb: \"on\"\nc: \"2\"\n\"y\": \"a\\nb\"\n"},
		{"flush lists", "a:\n# first\n- x\n", []string{`a/0 {"l":[1]}`, `a/- 2`}, "a:\n- l:\n  - 1\n# first\n- x\n- 2\n"},
		{"four spaces", "a:\n    b: 1\n", []string{`c {"d":1}`}, "a:\n    b: 1\nc:\n    d: 1\n"},
		{"removal", "a:\n  b:\n  - 1\n  c: 2\n", []string{`a/b`}, "a:\n  c: 2\n"},
		{"removal after a dash", "a:\n- b: 1\n  c: 2\n", []string{`a/0/b`}, "a:\n- \n  c: 2\n"},
		{"one entry for another", "a:\n  b: {p: 1}\n  c: 2\n", []string{`a/b`, `a/d {"p":2}`}, "a:\n  d:\n    p: 2\n  c: 2\n"},
		{"flow collections", "a: {b: 1, c: [x], d: 2}\n", []string{`a/b`, `a/c/0 "p,q"`, `a/c/- {"k":1}`}, "a: {c: ['p,q', x, {k: 1}], d: 2}\n"},
		{"last entry of a flow mapping", "a: {b: 1, c: 2}\n", []string{`a/c`}, "a: {b: 1}\n"},
		{"wide characters before the edit", "a: {é😀: 1, b: 2}\n", []string{`a/b 3`}, "a: {é😀: 1, b: 3}\n"},
		{"tags", "a: !!str 1\nb: !!map\n  c: !!str &x 2\n", []string{`b/d 1`}, "a: !!str 1\nb: !!map\n  c: !!str &x 2\n  d: 1\n"},
		{"alias is written out when it alone changes", "a: &x\n  p: 1\nb: *x\n", []string{`b/q 2`}, "a: &x\n  p: 1\nb:\n  p: 1\n  q: 2\n"},
		{"alias keeps its value when its anchor changes", "a: &x\n  p: 1\nb: *x\n", []string{`a/q 2`}, "a: &x\n  p: 1\n  q: 2\nb:\n  p: 1\n"},
		{"alias stays when both change alike", "a: &x\n  p: 1\nb: *x\n", []string{`a/q 2`, `b/q 2`}, "a: &x\n  p: 1\n  q: 2\nb: *x\n"},
		{"alias outlives its anchor", "a: &x 80\nb:\n- *x\n", []string{`a 1`}, "a: 1\nb:\n- 80\n"},
		{"merged key is overridden", "a: &x\n  p: {r: 1}\nb:\n  <<: *x\n", []string{`b/p/r 2`}, "a: &x\n  p: {r: 1}\nb:\n  <<: *x\n  p:\n    r: 2\n"},
		{"merged key is removed", "a: &x {p: 1, q: 2}\nb:\n- <<: [*x]\n  r: 3\n", []string{`b/0/p`}, "a: &x {p: 1, q: 2}\nb:\n- q: 2\n  r: 3\n"},
		{"files joined with cat", "\uFEFF---\nkind: L\na: 1\n", []string{`a 2`}, "\uFEFF---\nkind: L\na: 2\n"},
	} {
		for _, newline := range []string{"\n", "\r\n"} {
			got, err := patched(t, strings.ReplaceAll(kind+c.in, "\n", newline), c.operations...)
			if diff := cmp.Diff(strings.ReplaceAll(kind+c.want, "\n", newline), got); err != nil || diff != "" {
				t.Errorf("%s, with %q: %v\n%s", c.name, newline, err, diff)
			}
		}
	}
}

func TestJSONStaysJSON(t *testing.T) {
	for in, want := range map[string]string{
		`{"kind":"K","a":[1],"b":null}`:                                  `{"kind":"K","a":[{"k":"<"},1],"b":[2],"c":"on"}`,
		`{"kind":"\ud83d\ude00"} {"kind": "K", "a": [1], "b": []}`:       `{"kind":"\ud83d\ude00"} {"kind": "K", "a": [{"k": "<"}, 1], "b": [2], "c": "on"}`,
		"kind: L\n---\n{\"kind\":\"K\",\"a\":[1],\"b\":{}}":              "kind: L\n---\n{\"kind\":\"K\",\"a\":[{\"k\":\"<\"},1],\"b\":[2],\"c\":\"on\"}",
		"{\n\t\"kind\": \"K\",\n\t\"a\": [\n\t\t1\n\t],\n\t\"b\": []\n}": "{\n\t\"kind\": \"K\",\n\t\"a\": [\n\t\t{\n\t\t\t\"k\": \"<\"\n\t\t},\n\t\t1\n\t],\n\t\"b\": [\n\t\t2\n\t],\n\t\"c\": \"on\"\n}",
	} {
		got, err := patched(t, in, `a/0 {"k":"<"}`, `b [2]`, `c "on"`)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", in, err, diff)
		}
	}
}

func TestEncodingIsKept(t *testing.T) {
	for _, charset := range []encoding.Encoding{
		unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		in, _ := charset.NewEncoder().String("a: é\nkind: K\n")
		want, _ := charset.NewEncoder().String("a: ü\nkind: K\n")
		if got, err := patched(t, in, `a "ü"`); err != nil || got != want {
			t.Errorf("%v: got %q, %v", charset, got, err)
		}
	}
}

func TestEditThatWouldChangeTheMeaningIsRefused(t *testing.T) {
	// The pair in this list has no braces, so an entry that is added to it would become another item.
	got, err := patched(t, "kind: K\na: [b: 1]\n", `a/0/c 2`)
	if err == nil || !strings.Contains(err.Error(), "in.yaml:1: this cannot be edited safely") {
		t.Errorf("got %q, %v", got, err)
	}
}
