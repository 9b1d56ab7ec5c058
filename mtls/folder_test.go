package mtls

import (
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

func expectLeaf(t *testing.T, c *Credentials, want *pkitest.Certificate) {
	t.Helper()
	if config, err := c.ServerConfig(); err != nil || !config.Certificates[0].Leaf.Equal(want.Chain[0]) {
		t.Fatalf("not serving the expected certificate: %v; status error %q", err, c.Status().Error)
	}
}

func TestAMountedSecretIsFollowedThroughTheKubeletsSymlinkSwap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, root := t.TempDir(), pkitest.NewRoot(t)
		for _, name := range []string{"tls.crt", "tls.key", "ca.crt"} {
			os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name))
		}
		c := start(t, FromFolder(dir), Options{})
		synctest.Wait()
		expectError(t, c.Ready(), "no certificate yet", "tls.crt")
		for range 2 {
			leaf, version := root.Intermediate().Leaf(web), t.TempDir()
			leaf.WriteFolder(version, root)
			os.Symlink(version, filepath.Join(dir, "..data_tmp"))
			os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data"))
			pass(2 * time.Second)
			expectLeaf(t, c, leaf)
		}
		if status := c.Status(); status.Identity != web || len(status.Chain) != 2 || status.Renewals != 1 || status.Error != "" {
			t.Errorf("status %+v", status)
		}
	})
}

func TestAHalfReplacedFolderKeepsTheLastGoodCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, root := t.TempDir(), pkitest.NewRoot(t)
		first, second := root.Leaf(web), root.Leaf(web)
		first.WriteFolder(dir, root)
		c := start(t, FromFolder(dir), Options{})
		synctest.Wait()

		pkitest.WriteFile(t, filepath.Join(dir, "tls.crt"), second.PEM())
		pass(2 * time.Second)
		expectLeaf(t, c, first)
		expectError(t, errors.New(c.Status().Error), "tls.key is not the key")

		pkitest.WriteFile(t, filepath.Join(dir, "tls.key"), second.KeyPEM())
		pass(2 * time.Second)
		expectLeaf(t, c, second)
	})
}

func TestAFolderThatPeersWouldRefuseSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := pkitest.NewRoot(t)
		for want, leaf := range map[string]*pkitest.Certificate{
			"not a valid SPIFFE leaf": root.Leaf("https://web.example"),
			"trusted root":            pkitest.NewRoot(t).Leaf(web),
			"certificate expired":     root.Leaf(web, pkitest.Expired),
		} {
			dir := t.TempDir()
			leaf.WriteFolder(dir, root)
			c := start(t, FromFolder(dir), Options{})
			synctest.Wait()
			expectError(t, c.Ready(), want)
		}
	})
}

func TestPuttingTheRootsBackUndoesAMistake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, root := t.TempDir(), pkitest.NewRoot(t)
		leaf := root.Leaf(web)
		leaf.WriteFolder(dir, root)
		c := start(t, FromFolder(dir), Options{})
		synctest.Wait()

		pkitest.WriteFile(t, filepath.Join(dir, "ca.crt"), pkitest.NewRoot(t).PEM())
		pass(2 * time.Second)
		expectError(t, c.Ready(), "trusted root")

		pkitest.WriteFile(t, filepath.Join(dir, "ca.crt"), pkitest.Bundle(root))
		pass(2 * time.Second)
		expectLeaf(t, c, leaf)
	})
}

func TestARenewalFromAClockThatIsAheadWaitsUntilItIsValid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, root := t.TempDir(), pkitest.NewRoot(t)
		first := root.Leaf(web)
		first.WriteFolder(dir, root)
		c := start(t, FromFolder(dir), Options{})
		synctest.Wait()

		second := root.Leaf(web, func(c *x509.Certificate) { c.NotBefore = time.Now().Add(5 * time.Second) })
		second.WriteFolder(dir, root)
		stayReady(t, c, 3*time.Second)
		expectLeaf(t, c, first)
		stayReady(t, c, 4*time.Second)
		expectLeaf(t, c, second)
	})
}
