package edit

import (
	"encoding/json"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/kube/jsonpatch"
	"github.com/outrigger-mesh/outrigger/internal/kube/manifest"
)

// FuzzApply looks for text that makes the editor panic or hang. Apply itself refuses a wrong result.
func FuzzApply(f *testing.F) {
	for _, seed := range []string{
		"kind: K\na: &x\n  b: |+\n    c\n\nl:\n# c\n- *x\n- <<: *x\n",
		"{kind: K, a: {b: , 'c': !!str d}, l: [e: f, ]}",
		"{\"kind\": \"K\",\r\n \"a\": {\"b\": null, \"c\": 1}, \"l\": []}",
	} {
		f.Add([]byte(seed))
	}
	value := json.RawMessage(`{"k":["v"]}`)
	patch := jsonpatch.Patch{
		{Verb: jsonpatch.Add, Path: jsonpatch.Path{"a", "new"}, Value: value},
		{Verb: jsonpatch.Remove, Path: jsonpatch.Path{"a", "b"}},
		{Verb: jsonpatch.Add, Path: jsonpatch.Path{"l", "0"}, Value: value},
		{Verb: jsonpatch.Add, Path: jsonpatch.Path{"l", "-"}, Value: value},
		{Verb: jsonpatch.Add, Path: jsonpatch.Path{"z"}, Value: value},
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		objects, err := manifest.Parse("in.yaml", data)
		if err != nil || len(objects) == 0 {
			return
		}
		patches := make([]jsonpatch.Patch, len(objects))
		patches[0] = patch
		out, err := Apply(data, objects, patches)
		if err != nil {
			return
		}
		if again, err := manifest.Parse("out.yaml", out); err != nil || again[0].Text("z", "k", "0") != "v" {
			t.Errorf("%q became %q: %v", data, out, err)
		}
	})
}
