package ca

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/outrigger-mesh/outrigger/internal/identity/token"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestOpenersThatRaceAllGetOneAuthority(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "ca")
	roots, tokens := make([][]byte, 8), make([]string, 8)
	var racing sync.WaitGroup
	for i := range roots {
		racing.Go(func() {
			folder := must(OpenFolder(dir))
			roots[i] = must(New(t.Context(), folder, Options{})).Roots()
			tokens[i] = must(folder.Tokens().Mint("shop", "web-0", 0))
		})
	}
	racing.Wait()
	for i := range roots {
		if _, err := must(OpenFolder(dir)).Tokens().Verify(t.Context(), tokens[i]); err != nil {
			t.Errorf("token %d: %v", i, err)
		}
		if !bytes.Equal(roots[i], must(os.ReadFile(filepath.Join(dir, "ca.crt")))) {
			t.Errorf("opener %d has a root of its own", i)
		}
	}
	var listing []string
	for _, entry := range must(os.ReadDir(dir)) {
		listing = append(listing, entry.Name()+" "+must(entry.Info()).Mode().String())
	}
	const want = "ca.crt -rw-r--r--, tls.crt -rw-r--r--, tls.key -rw-------, token.key -rw-------, version -rw-r--r--"
	if got := strings.Join(listing, ", "); got != want {
		t.Errorf("the folder holds %s", got)
	}
}

func TestAFolderOfTheFirstFormatStillOpens(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/folder-v1")); err != nil {
		t.Fatal(err)
	}
	folder := must(OpenFolder(dir))
	made := pkitest.Load(t, dir).Chain[0].NotBefore
	a := must(New(t.Context(), folder, Options{Now: func() time.Time { return made.Add(time.Hour) }}))
	if !bytes.Equal(a.Roots(), must(os.ReadFile("testdata/folder-v1/ca.crt"))) {
		t.Error("the root was replaced")
	}
	claims, err := folder.Tokens().Verify(t.Context(), string(bytes.TrimSpace(must(os.ReadFile("testdata/token-v1")))))
	if err != nil || claims != (token.Claims{Namespace: "shop", Pod: "web-0"}) {
		t.Errorf("got %+v, %v", claims, err)
	}
}

func TestAUsersFilesAreNeverOverwritten(t *testing.T) {
	for name, want := range map[string]string{"tls.key": "lacks tls.crt and ca.crt", "ca.crt": "lacks tls.crt and tls.key", "version": `format "2"`} {
		dir := t.TempDir()
		pkitest.WriteFile(t, filepath.Join(dir, name), []byte("2\n"))
		_, err := OpenFolder(dir)
		expectError(t, err, want)
		if len(must(os.ReadDir(dir))) != 1 || string(must(os.ReadFile(filepath.Join(dir, name)))) != "2\n" {
			t.Errorf("a folder with only %s was changed", name)
		}
	}
}

func TestAFillThatWasInterruptedIsDoneAgain(t *testing.T) {
	dir := t.TempDir()
	pkitest.WriteFile(t, filepath.Join(dir, unfinishedName), nil)
	pkitest.WriteFile(t, filepath.Join(dir, "tls.key"), pkitest.NewRoot(t).KeyPEM())
	if _, err := New(t.Context(), must(OpenFolder(dir)), Options{}); err != nil {
		t.Error(err)
	}
}

func TestAnAuthorityThatCouldNotSignIsRefusedAtStart(t *testing.T) {
	root, narrow := pkitest.NewRoot(t), pkitest.NewRoot(t, func(c *x509.Certificate) { c.MaxPathLenZero = true })
	for _, test := range []struct {
		want   string
		signer *pkitest.Certificate
	}{
		{"may not sign certificates", root.Leaf("spiffe://cluster.local/x")},
		{"does not lead to a root in ca.crt", pkitest.NewRoot(t).Intermediate()},
		{"expired", root.Intermediate(pkitest.Expired)},
		{"path length", narrow.Intermediate()},
		{"cannot sign for the trust domain", root.Intermediate(func(c *x509.Certificate) { c.PermittedURIDomains = []string{"other.example"} })},
	} {
		dir := t.TempDir()
		test.signer.WriteFolder(dir, root, narrow)
		_, err := New(t.Context(), must(OpenFolder(dir)), Options{})
		expectError(t, err, test.want)
		expectError(t, err, dir)
	}
}

func TestBadOptionsAreExplained(t *testing.T) {
	folder := must(OpenFolder(t.TempDir()))
	for want, options := range map[string]Options{
		"the least is 10s":                     {Lifetime: 9 * time.Second},
		`"Cluster" is not a trust domain`:      {TrustDomain: "Cluster"},
		`"spiffe://a.b" is not a trust domain`: {TrustDomain: "spiffe://a.b"},
	} {
		_, err := New(t.Context(), folder, options)
		expectError(t, err, want)
	}
}
