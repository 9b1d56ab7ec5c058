package mtls

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
	"github.com/outrigger-mesh/outrigger/internal/process/follow"
)

const (
	// signTimeout bounds one request, so that a stalled authority is asked again.
	signTimeout = 10 * time.Second
	// A failed request is repeated after a delay that doubles from firstRetry. It stays below urgentRetry
	// while the pod has no usable certificate, and below relaxedRetry while it has.
	firstRetry   = 100 * time.Millisecond
	urgentRetry  = 2 * time.Second
	relaxedRetry = time.Minute
	// clockCheck bounds a wait for renewal, since timers stand still while a machine is suspended.
	clockCheck = time.Minute
)

// Signer sends a DER certificate request to an authority, and returns the certificate followed by its
// intermediates. The authority chooses the identity.
type Signer func(ctx context.Context, request []byte) ([]*x509.Certificate, error)

// FromSigner returns a source that makes a key in memory for each certificate, has sign certify it, and
// renews at about half its lifetime. It follows rootsFile for the roots.
func FromSigner(sign Signer, rootsFile string) Source {
	return &signerSource{sign: sign, rootsFile: rootsFile, random: rand.Float64}
}

type signerSource struct {
	sign      Signer
	rootsFile string
	random    func() float64
}

func (*signerSource) String() string { return "controller" }

func (s *signerSource) run(ctx context.Context, c *Credentials) {
	rootsChanged := make(chan struct{}, 1)
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { s.followRoots(ctx, c, rootsChanged) })

	var retry time.Duration
	var rotating rotation
	for {
		wait := clockCheck
		if current := c.current.Load(); current.roots != nil {
			wait = min(wait, time.Until(current.renewAt))
		}
		select {
		case <-ctx.Done():
			return
		case <-rootsChanged:
			rotating.rootsChanged(c.current.Load().roots, time.Now())
			if c.current.Load().certificate == nil {
				c.restore()
			}
			if c.Ready() == nil {
				s.renewEarly(c, &rotating)
				continue
			}
		case <-time.After(wait):
			if current := c.current.Load(); current.roots == nil || time.Now().Before(current.renewAt) {
				continue
			}
		}
		err := s.renew(ctx, c)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			retry = 0
			s.renewEarly(c, &rotating)
			continue
		}
		retry = min(max(2*retry, firstRetry), c.current.Load().longestRetry(time.Now()))
		c.update(func(next *snapshot) { next.renewAt = time.Now().Add(s.between(retry/2, retry)) })
		c.report(err)
	}
}

// renewEarly brings the next renewal forward while a rotation is under way.
func (s *signerSource) renewEarly(c *Credentials, rotating *rotation) {
	now, current := time.Now(), c.current.Load()
	interval, underWay := rotating.renewWithin(current.chain[0], now)
	if !underWay {
		return
	}
	if soon := now.Add(s.between(interval/2, interval)); soon.Before(current.renewAt) {
		c.update(func(next *snapshot) { next.renewAt = soon })
	}
}

// longestRetry leaves room for several more attempts before the certificate expires.
func (s *snapshot) longestRetry(now time.Time) time.Duration {
	if s.usable(now) != nil {
		return urgentRetry
	}
	return min(max(s.chain[0].NotAfter.Sub(now)/8, firstRetry), relaxedRetry)
}

func (s *signerSource) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.random()*float64(most-least))
}

func (s *signerSource) followRoots(ctx context.Context, c *Credentials, changed chan<- struct{}) {
	use := func(contents [][]byte) error {
		roots, err := pki.ParseCertificates(contents[0])
		if err != nil {
			return fmt.Errorf("%s: %w", s.rootsFile, err)
		}
		c.update(func(next *snapshot) { next.setRoots(roots) })
		select {
		case changed <- struct{}{}:
		default:
		}
		return nil
	}
	follow.NewFiles(s.rootsFile).Follow(ctx, use, func(err error) {
		if err != nil {
			c.options.Log.Warn("cannot read the roots; keeping any that were read before", zap.Error(err))
		}
		c.update(func(next *snapshot) { next.rootsFailed = err })
	})
}

func (s *signerSource) renew(ctx context.Context, c *Credentials) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	if err != nil {
		return err
	}
	request, err := x509.CreateCertificateRequest(cryptorand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return err
	}
	timeout, current := signTimeout, c.current.Load()
	if now := time.Now(); current.usable(now) == nil {
		timeout = min(timeout, max(current.chain[0].NotAfter.Sub(now)/2, time.Second))
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	chain, err := s.sign(ctx, request)
	if err != nil {
		return err
	}
	now := time.Now()
	id, err := pki.Verify(chain, c.current.Load().pool, now)
	if err != nil {
		return fmt.Errorf("the authority's answer is unusable: %w", err)
	}
	if !key.PublicKey.Equal(chain[0].PublicKey) {
		return errors.New("the authority certified a key other than ours")
	}
	// Measured from now, because authorities backdate. The spread keeps pods that started together from renewing together.
	left := chain[0].NotAfter.Sub(now)
	pair := pki.Pair{Chain: chain, Key: key}
	c.store(pair)
	c.update(func(next *snapshot) {
		next.setCertificate(id, pair)
		next.renewAt = now.Add(max(s.between(left/5*2, left/5*3), firstRetry))
	})
	return nil
}
