package webhookcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// The certificate is pinned in the caBundle, so a short life would add nothing. A long one lets a cluster
	// that was switched off start again.
	lifetime    = 10 * 365 * 24 * time.Hour
	renewBefore = lifetime / 3
	clockSkew   = 24 * time.Hour

	// bundleKey holds the certificate and the one before it, which another replica may still be serving.
	bundleKey = "ca.crt"
)

// material is the Secret's data.
type material map[string][]byte

// usable returns the certificate, unless it is missing, damaged, near its end or not for every host.
func (m material) usable(hosts []string, now time.Time) (*tls.Certificate, bool) {
	pair, err := tls.X509KeyPair(m[corev1.TLSCertKey], m[corev1.TLSPrivateKeyKey])
	if err != nil || pair.Leaf.NotAfter.Sub(now) < renewBefore {
		return nil, false
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(m[bundleKey])
	return &pair, !slices.ContainsFunc(hosts, func(host string) bool {
		_, err := pair.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots, CurrentTime: now})
		return err != nil
	})
}

// issue makes a self-signed certificate. The bundle also holds previous, unless that is nil.
func issue(hosts []string, previous *x509.Certificate, now time.Time) (material, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: secretName},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	m := material{
		corev1.TLSCertKey:       encodeCertificate(der),
		corev1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		bundleKey:               encodeCertificate(der),
	}
	if previous != nil {
		m[bundleKey] = append(m[bundleKey], encodeCertificate(previous.Raw)...)
	}
	return m, nil
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
