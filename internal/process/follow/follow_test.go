package follow

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

func TestAFileCaughtWhileBeingWrittenReadsAsItWasBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "ca.crt")
		files := NewFiles(path)
		expect := func(want string) {
			t.Helper()
			if got, err := files.Read(t.Context()); err != nil || string(got[0]) != want {
				t.Fatalf("got %q, %v; want %q", got, err, want)
			}
		}
		pkitest.WriteFile(t, path, []byte("A"))
		expect("A")
		pkitest.WriteFile(t, path, []byte("B"))
		time.AfterFunc(settleTime/2, func() { pkitest.WriteFile(t, path, []byte("BA")) })
		expect("A")
		expect("BA")
	})
}
