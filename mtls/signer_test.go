package mtls

import (
	"context"
	"crypto/x509"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

type fakeAuthority struct {
	rootsFile string
	lifetime  time.Duration
	root      atomic.Pointer[pkitest.Certificate]
	down      atomic.Bool
	stalled   atomic.Bool

	mu    sync.Mutex
	asked int
	keys  []string
}

func newFakeAuthority(t *testing.T, lifetime time.Duration) *fakeAuthority {
	a := &fakeAuthority{rootsFile: filepath.Join(t.TempDir(), "ca.crt"), lifetime: lifetime}
	a.root.Store(pkitest.NewRoot(t))
	pkitest.WriteFile(t, a.rootsFile, a.root.Load().PEM())
	return a
}

func (a *fakeAuthority) source() Source { return FromSigner(a.sign, a.rootsFile) }

func (a *fakeAuthority) sign(ctx context.Context, der []byte) ([]*x509.Certificate, error) {
	if a.stalled.CompareAndSwap(true, false) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.asked++
	if a.down.Load() {
		return nil, errors.New("connection refused")
	}
	request := must(x509.ParseCertificateRequest(der))
	a.keys = append(a.keys, string(request.RawSubjectPublicKeyInfo))
	return a.root.Load().Certify(request.PublicKey, web, pkitest.Lasting(a.lifetime)), nil
}

func (a *fakeAuthority) seen() (asked int, keys []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.asked, slices.Clone(a.keys)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func stayReady(t *testing.T, c *Credentials, d time.Duration) {
	t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); pass(100 * time.Millisecond) {
		synctest.Wait()
		if err := c.Ready(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestShortCertificatesAreRenewedInTimeEachWithANewKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := newFakeAuthority(t, 10*time.Second)
		c := start(t, authority.source(), Options{})
		stayReady(t, c, time.Minute)
		_, keys := authority.seen()
		if n := len(keys); n < 10 || n > 17 || c.Status().Renewals != uint64(n-1) {
			t.Errorf("%d certificates and %d renewals in a minute", n, c.Status().Renewals)
		}
		if distinct := slices.Compact(slices.Sorted(slices.Values(keys))); len(distinct) != len(keys) {
			t.Error("a key was used twice")
		}
	})
}

func TestRenewalsAreSpreadAroundHalfTheLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := newFakeAuthority(t, 100*time.Hour)
		for random, want := range map[float64]time.Duration{0: 40 * time.Hour, 0.5: 50 * time.Hour, 1: 60 * time.Hour} {
			c := start(t, &signerSource{authority.sign, authority.rootsFile, func() float64 { return random }}, Options{})
			synctest.Wait()
			if got := time.Until(c.Status().RenewAt); got != want {
				t.Errorf("at %v: renews in %s, want %s", random, got, want)
			}
		}
	})
}

func TestAnAuthorityDownPastExpiryIsReportedAndOutlasted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := newFakeAuthority(t, 10*time.Second)
		c := start(t, authority.source(), Options{})
		synctest.Wait()
		authority.down.Store(true)
		stayReady(t, c, 9*time.Second)
		pass(time.Minute)
		expectError(t, c.Ready(), "certificate expired", "connection refused")
		_, err := c.ClientConfig(db)
		expectError(t, err, "certificate expired")
		_, err = c.ServerConfig()
		expectError(t, err, "certificate expired")
		if asked, _ := authority.seen(); asked > 150 || c.Status().Failures != uint64(asked-1) {
			t.Errorf("asked %d times, counted %d failures", asked, c.Status().Failures)
		}

		authority.down.Store(false)
		pass(urgentRetry)
		stayReady(t, c, 20*time.Second)
		if status := c.Status(); status.Error != "" {
			t.Errorf("still reports %q", status.Error)
		}
	})
}

func TestAStalledRequestIsRepeatedBeforeExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := newFakeAuthority(t, 10*time.Second)
		c := start(t, authority.source(), Options{})
		synctest.Wait()
		authority.stalled.Store(true)
		stayReady(t, c, 20*time.Second)
	})
}

func TestRootsAreFollowedAndLosingOursRenewsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := newFakeAuthority(t, 24*time.Hour)
		a, b := authority.root.Load(), pkitest.NewRoot(t)
		var changes atomic.Int32
		c := start(t, authority.source(), Options{OnRootsChange: func() { changes.Add(1) }})
		trusts := func(root *pkitest.Certificate) bool {
			_, err := c.Verify(root.Leaf(db).Chain)
			return err == nil
		}
		step := func(bundle []byte, wantA, wantB bool, wantChanges int32) {
			t.Helper()
			pkitest.WriteFile(t, authority.rootsFile, bundle)
			pass(2 * time.Second)
			if trusts(a) != wantA || trusts(b) != wantB || changes.Load() != wantChanges || c.Ready() != nil {
				t.Fatalf("trusts A %t, B %t; %d changes; ready: %v", trusts(a), trusts(b), changes.Load(), c.Ready())
			}
		}
		step(a.PEM(), true, false, 0)
		both := pkitest.Bundle(a, b)
		step(both, true, true, 1)
		step(both[:len(both)-40], true, true, 1)
		expectError(t, errors.New(c.Status().Error), authority.rootsFile, "cut short")
		step(both, true, true, 1)
		if c.Status().Error != "" {
			t.Errorf("still reports %q", c.Status().Error)
		}
		authority.root.Store(b)
		step(b.PEM(), false, true, 2)
	})
}

func TestRootsMayAppearAfterTheSidecarStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := newFakeAuthority(t, time.Hour)
		late := authority.rootsFile + ".late"
		c := start(t, FromSigner(authority.sign, late), Options{})
		pass(2 * time.Minute)
		expectError(t, c.Ready(), "no certificate yet", late)
		pkitest.WriteFile(t, late, authority.root.Load().PEM())
		pass(2 * time.Second)
		stayReady(t, c, time.Second)
	})
}

func TestAnUnusableAnswerIsNotAdopted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := newFakeAuthority(t, time.Hour)
		for want, chain := range map[string][]*x509.Certificate{
			"a key other than ours": authority.root.Load().Leaf(web).Chain,
			"trusted root":          pkitest.NewRoot(t).Leaf(web).Chain,
			"no certificate":        nil,
		} {
			c := start(t, FromSigner(func(context.Context, []byte) ([]*x509.Certificate, error) { return chain, nil }, authority.rootsFile), Options{})
			synctest.Wait()
			expectError(t, c.Ready(), "no certificate yet", want)
		}
	})
}

func TestANewSignerIsNoticedWithinAsLongAsBothRootsHaveBeenTrusted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := newFakeAuthority(t, 24*time.Hour)
		a, b := authority.root.Load(), pkitest.NewRoot(t)
		earlier := start(t, authority.source(), Options{})
		synctest.Wait()
		pkitest.WriteFile(t, authority.rootsFile, pkitest.Bundle(a, b))
		meanwhile := start(t, authority.source(), Options{})
		const between = 5 * time.Minute
		pass(between)
		authority.root.Store(b)
		pass(between)
		for _, c := range []*Credentials{earlier, meanwhile} {
			status := c.Status()
			if status.Chain[0].Issuer != b.Chain[0].Subject.String() || status.Renewals > 15 || time.Until(status.RenewAt) < 9*time.Hour {
				t.Errorf("issued by %s after %d renewals; the next is in %s", status.Chain[0].Issuer, status.Renewals, time.Until(status.RenewAt))
			}
		}
	})
}
