// Package pkitest makes certificates for tests, good and bad, without the code under test.
package pkitest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// Certificate is a certificate with its key.
type Certificate struct {
	t testing.TB
	// Chain starts with the certificate, and stops short of the root unless it is the root.
	Chain []*x509.Certificate
	Key   crypto.Signer
	root  bool
}

// Change alters a certificate before it is signed.
type Change func(*x509.Certificate)

// Expired makes a certificate that ran out a minute ago.
func Expired(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }

// Lasting sets how long from now a certificate is valid.
func Lasting(d time.Duration) Change {
	return func(c *x509.Certificate) { c.NotAfter = time.Now().Add(d) }
}

// NewRoot makes a self-signed authority.
func NewRoot(t testing.TB, changes ...Change) *Certificate {
	key := NewKey(t)
	template := authorityTemplate(changes)
	return &Certificate{t: t, Chain: []*x509.Certificate{sign(t, template, template, key.Public(), key)}, Key: key, root: true}
}

// Load reads tls.crt and tls.key from dir.
func Load(t testing.TB, dir string) *Certificate {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	check(t, err)
	chain, err := x509.ParseCertificates(slices.Concat(pair.Certificate...))
	check(t, err)
	return &Certificate{t: t, Chain: chain, Key: pair.PrivateKey.(crypto.Signer), root: chain[0].CheckSignatureFrom(chain[0]) == nil}
}

// Intermediate makes an authority below c.
func (c *Certificate) Intermediate(changes ...Change) *Certificate {
	key := NewKey(c.t)
	return &Certificate{t: c.t, Chain: c.certify(authorityTemplate(changes), key.Public()), Key: key}
}

// Leaf makes a certificate for a SPIFFE ID.
func (c *Certificate) Leaf(identity string, changes ...Change) *Certificate {
	key := NewKey(c.t)
	return &Certificate{t: c.t, Chain: c.Certify(key.Public(), identity, changes...), Key: key}
}

// Certify is Leaf for someone else's key.
func (c *Certificate) Certify(key crypto.PublicKey, identity string, changes ...Change) []*x509.Certificate {
	id, err := url.Parse(identity)
	check(c.t, err)
	template := &x509.Certificate{
		URIs:      []*url.URL{id},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	for _, change := range changes {
		change(template)
	}
	return c.certify(template, key)
}

// PEM returns the chain as PEM.
func (c *Certificate) PEM() []byte {
	var text []byte
	for _, link := range c.Chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: link.Raw})...)
	}
	return text
}

// KeyDER returns the key as PKCS #8.
func (c *Certificate) KeyDER() []byte {
	der, err := x509.MarshalPKCS8PrivateKey(c.Key)
	check(c.t, err)
	return der
}

// KeyPEM returns the key as PEM.
func (c *Certificate) KeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: c.KeyDER()})
}

// TLS returns the certificate as crypto/tls takes it.
func (c *Certificate) TLS() tls.Certificate {
	pair, err := tls.X509KeyPair(c.PEM(), c.KeyPEM())
	check(c.t, err)
	return pair
}

// WriteFolder puts c in dir as tls.crt and tls.key, and roots as ca.crt.
func (c *Certificate) WriteFolder(dir string, roots ...*Certificate) {
	WriteFile(c.t, filepath.Join(dir, "tls.key"), c.KeyPEM())
	WriteFile(c.t, filepath.Join(dir, "tls.crt"), c.PEM())
	WriteFile(c.t, filepath.Join(dir, "ca.crt"), Bundle(roots...))
}

// Bundle returns roots as one PEM text.
func Bundle(roots ...*Certificate) []byte {
	var text []byte
	for _, root := range roots {
		text = append(text, root.PEM()...)
	}
	return text
}

// WriteFile replaces a file in one step. Any user may read it.
func WriteFile(t testing.TB, path string, content []byte) {
	t.Helper()
	check(t, os.WriteFile(path+".new", content, 0o644))
	check(t, os.Chmod(path+".new", 0o644))
	check(t, os.Rename(path+".new", path))
}

// NewKey makes a P-256 key.
func NewKey(t testing.TB) crypto.Signer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	return key
}

func (c *Certificate) certify(template *x509.Certificate, key crypto.PublicKey) []*x509.Certificate {
	chain := []*x509.Certificate{sign(c.t, template, c.Chain[0], key, c.Key)}
	if c.root {
		return chain
	}
	return append(chain, c.Chain...)
}

func authorityTemplate(changes []Change) *x509.Certificate {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "test authority " + rand.Text()[:6]},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(365 * 24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	for _, change := range changes {
		change(template)
	}
	return template
}

func sign(t testing.TB, template, parent *x509.Certificate, key crypto.PublicKey, parentKey crypto.Signer) *x509.Certificate {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key, parentKey)
	check(t, err)
	certificate, err := x509.ParseCertificate(der)
	check(t, err)
	return certificate
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
