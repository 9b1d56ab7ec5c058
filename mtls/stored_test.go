package mtls

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

// storeOne runs Credentials until they have a certificate, and returns its serial and the options that find it again.
func storeOne(t *testing.T, authority *fakeAuthority) (serial string, options Options) {
	options.StateFile = filepath.Join(t.TempDir(), "certificate")
	c := New(authority.source(), options)
	ctx, stop := context.WithCancel(t.Context())
	go c.Run(ctx)
	synctest.Wait()
	stop()
	synctest.Wait()
	authority.down.Store(true)
	return c.Status().Chain[0].Serial, options
}

func TestAStoredCertificateServesUntilTheAuthorityIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := newFakeAuthority(t, time.Hour)
		serial, options := storeOne(t, authority)
		c := start(t, authority.source(), options)
		stayReady(t, c, 10*time.Second)
		if got := c.Status().Chain[0].Serial; got != serial {
			t.Errorf("the certificate is %s, want %s", got, serial)
		}
		authority.down.Store(false)
		pass(relaxedRetry)
		if c.Status().Chain[0].Serial == serial {
			t.Error("the stored certificate was not replaced")
		}
	})
}

func TestAStoredCertificateThatIsNoLongerGoodIsIgnored(t *testing.T) {
	for name, spoil := range map[string]func(*testing.T, *fakeAuthority, string){
		"expired": func(*testing.T, *fakeAuthority, string) { pass(2 * time.Hour) },
		"root withdrawn": func(t *testing.T, a *fakeAuthority, _ string) {
			pkitest.WriteFile(t, a.rootsFile, pkitest.NewRoot(t).PEM())
		},
		"cut short": func(t *testing.T, _ *fakeAuthority, path string) {
			if err := os.Truncate(path, 300); err != nil {
				t.Fatal(err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				authority := newFakeAuthority(t, time.Hour)
				_, options := storeOne(t, authority)
				spoil(t, authority, options.StateFile)
				c := start(t, authority.source(), options)
				pass(time.Second)
				expectError(t, c.Ready(), "no certificate yet")
			})
		})
	}
}
