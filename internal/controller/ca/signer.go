package ca

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
)

// backdate lets a node whose clock is behind the controller's accept a new certificate.
const backdate = 2 * time.Minute

// signer is Material that has been checked. It is immutable.
type signer struct {
	material Material
	pki.Pair
	roots []*x509.Certificate
	pool  *x509.CertPool
	// expiry is when the first certificate between the signer and its root expires.
	expiry time.Time
}

func newSigner(material Material, now time.Time) (*signer, error) {
	pair, err := pki.ParsePair(material.Chain, material.Key)
	if err != nil {
		return nil, err
	}
	roots, err := pki.ParseCertificates(material.Roots)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", pki.RootsName, err)
	}
	own := pair.Chain[0]
	if !own.IsCA || (own.KeyUsage != 0 && own.KeyUsage&x509.KeyUsageCertSign == 0) {
		return nil, fmt.Errorf("%s may not sign certificates: it needs CA:TRUE and keyCertSign", pki.ChainName)
	}
	s := &signer{material: material, Pair: pair, roots: roots, pool: pki.Pool(roots)}
	paths, err := own.Verify(x509.VerifyOptions{
		Roots: s.pool, Intermediates: pki.Pool(pair.Chain[1:]), CurrentTime: now,
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	if err != nil {
		return nil, fmt.Errorf("%s does not lead to a root in %s: %w", pki.ChainName, pki.RootsName, err)
	}
	for _, path := range paths {
		first := slices.MinFunc(path, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		if first.NotAfter.After(s.expiry) {
			s.expiry = first.NotAfter
		}
	}
	return s, nil
}

// issue returns a certificate for id and for the DNS names and IP addresses in hosts, followed by its intermediates.
func (s *signer) issue(key crypto.PublicKey, id spiffeid.ID, hosts []string, now time.Time, lifetime time.Duration) ([]*x509.Certificate, error) {
	if !now.Before(s.expiry) {
		return nil, fmt.Errorf("the authority's certificate expired at %s", s.expiry.UTC().Format(time.RFC3339))
	}
	template := &x509.Certificate{
		URIs:      []*url.URL{id.URL()},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(min(lifetime, s.expiry.Sub(now))),
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if address, err := netip.ParseAddr(host); err == nil {
			template.IPAddresses = append(template.IPAddresses, address.AsSlice())
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	leaf, err := create(template, s.Chain[0], key, s.Key)
	if err != nil {
		return nil, err
	}
	chain := []*x509.Certificate{leaf}
	for _, link := range s.Chain {
		if !bytes.Equal(link.RawIssuer, link.RawSubject) || link.CheckSignatureFrom(link) != nil { // Peers have the roots.
			chain = append(chain, link)
		}
	}
	return chain, nil
}

// try returns why a peer would refuse what issue makes: a path length, a name constraint or a key usage.
func (s *signer) try(key crypto.PublicKey, id spiffeid.ID, hosts []string, now time.Time) error {
	chain, err := s.issue(key, id, hosts, now, minLifetime)
	if err == nil {
		_, err = pki.Verify(chain, s.pool, now)
	}
	return err
}

func create(template, parent *x509.Certificate, key crypto.PublicKey, parentKey crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key, parentKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
