package token

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/controller/ca"
)

func run(args ...string) (string, error) {
	var out strings.Builder
	command := New()
	command.SetArgs(args)
	command.SetOut(&out)
	command.SetErr(io.Discard)
	err := command.Execute()
	return out.String(), err
}

func TestThePrintedTokenIsAcceptedByWhoeverOpensTheFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "ca")
	printed, err := run("--ca-dir", dir, "shop/web-0.a")
	if err != nil {
		t.Fatal(err)
	}
	folder, err := ca.OpenFolder(dir)
	if err != nil {
		t.Fatal(err)
	}
	claims, err := folder.Tokens().Verify(t.Context(), strings.TrimSuffix(printed, "\n"))
	if err != nil || claims.Namespace != "shop" || claims.Pod != "web-0.a" {
		t.Errorf("got %+v, %v", claims, err)
	}
}

func TestABadNameIsExplainedAndCreatesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "ca")
	for _, name := range []string{"web-0", "shop/", "/web-0", "shop/web/0", "Shop/web-0"} {
		if _, err := run("--ca-dir", dir, name); err == nil || !strings.Contains(err.Error(), "NAMESPACE/POD") {
			t.Errorf("%q: got %v", name, err)
		}
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("the folder was created")
	}
}
