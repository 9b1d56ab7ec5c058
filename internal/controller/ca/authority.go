// Package ca is the controller's certificate authority: it keeps the signing key and roots,
// finds out who a caller is, and signs for that identity alone.
package ca

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"go.uber.org/zap"

	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
)

const (
	// DefaultTrustDomain is the trust domain unless another is chosen.
	DefaultTrustDomain = "cluster.local"
	// DefaultLifetime is how long a certificate lasts unless another time is chosen.
	DefaultLifetime = 24 * time.Hour
	// minLifetime leaves a renewal a few seconds; certificates count in whole ones.
	minLifetime = 10 * time.Second
)

// Options configures an Authority. The zero value gives the defaults.
type Options struct {
	TrustDomain string
	// Lifetime is that of each certificate signed.
	Lifetime time.Duration
	Log      *zap.Logger
	Now      func() time.Time
}

// Authority signs certificates with the Material in a Store. It is safe for concurrent use.
type Authority struct {
	store      Store
	controller spiffeid.ID
	lifetime   time.Duration
	log        *zap.Logger
	now        func() time.Time

	reloading sync.Mutex // guards store
	signer    atomic.Pointer[signer]
}

// New loads the authority from store.
func New(ctx context.Context, store Store, options Options) (*Authority, error) {
	a := &Authority{
		store:    store,
		lifetime: cmp.Or(options.Lifetime, DefaultLifetime),
		log:      cmp.Or(options.Log, zap.NewNop()),
		now:      options.Now,
	}
	if a.now == nil {
		a.now = time.Now
	}
	if a.lifetime < minLifetime {
		return nil, fmt.Errorf("a certificate lifetime of %s is too short: the least is %s", a.lifetime, minLifetime)
	}
	name := cmp.Or(options.TrustDomain, DefaultTrustDomain)
	domain, err := spiffeid.TrustDomainFromString(name)
	if err != nil || domain.Name() != name {
		return nil, fmt.Errorf("%q is not a trust domain: use lower-case letters, digits, dots, dashes and underscores, as in %s", name, DefaultTrustDomain)
	}
	a.controller = spiffeid.RequireFromPath(domain, pki.ControllerPath)
	if err := a.Reload(ctx); err != nil {
		return nil, err
	}
	return a, nil
}

// Run follows changes in the store until ctx ends, and then returns nil. Unusable material is logged,
// and the last good material stays in use.
func (a *Authority) Run(ctx context.Context) error {
	ticker := time.NewTicker(a.store.Interval())
	defer ticker.Stop()
	var logged string
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if err := a.Reload(ctx); err == nil {
			logged = ""
		} else if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			a.log.Warn("cannot reload the authority; keeping the last good one", zap.Error(err))
		}
	}
}

// Reload reads the store now. On failure the last good material stays in use.
func (a *Authority) Reload(ctx context.Context) error {
	a.reloading.Lock()
	defer a.reloading.Unlock()
	material, err := a.store.Load(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", a.store, err)
	}
	if current := a.signer.Load(); current != nil && current.material.equal(material) {
		return nil
	}
	next, err := newSigner(material, a.now())
	if err != nil {
		return fmt.Errorf("%s: %w", a.store, err)
	}
	// Sign and verify one certificate now, so that unusable material is refused here and not by every pod.
	if err := next.try(next.Key.Public(), a.controller, nil, a.now()); err != nil {
		return fmt.Errorf("%s: %s cannot sign for the trust domain %s: %w", a.store, pki.ChainName, a.TrustDomain(), err)
	}
	a.signer.Store(next)
	a.log.Info("authority loaded", zap.Stringer("from", a.store), zap.Stringer("signer", next.Chain[0].Subject),
		zap.Time("expires", next.expiry), zap.Int("roots", len(next.roots)))
	return nil
}

// TrustDomain returns the trust domain of every identity signed.
func (a *Authority) TrustDomain() string { return a.controller.TrustDomain().Name() }

// Roots returns the current roots as PEM.
func (a *Authority) Roots() []byte { return pki.EncodeCertificates(a.signer.Load().roots...) }

// Expiry returns when the signing certificate, or one above it, expires.
func (a *Authority) Expiry() time.Time { return a.signer.Load().expiry }
