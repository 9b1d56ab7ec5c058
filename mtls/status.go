package mtls

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
)

// Status describes Credentials to an operator. It holds no key.
type Status struct {
	Source   string
	Identity string
	// Chain starts with the sidecar's own certificate. It is empty until one has arrived.
	Chain []Certificate
	Roots []Certificate
	// RenewAt is zero if the source decides when to renew.
	RenewAt time.Time
	// Renewals counts certificates after the first, and Failures the attempts to get one that failed.
	Renewals uint64
	Failures uint64
	// Error is what is now wrong with the source, even if the certificate in hand is still good.
	Error string
}

// Certificate describes one certificate.
type Certificate struct {
	Subject   string
	Issuer    string
	Serial    string
	SHA256    string
	NotBefore time.Time
	NotAfter  time.Time
	PEM       string
}

// Status returns the current state.
func (c *Credentials) Status() Status {
	s := c.current.Load()
	status := Status{
		Source: c.source.String(), Identity: s.id.String(),
		Chain: describe(s.chain), Roots: describe(s.roots),
		RenewAt: s.renewAt, Renewals: s.renewals, Failures: s.failures,
	}
	if err := s.lastError(); err != nil {
		status.Error = err.Error()
	}
	return status
}

func describe(certificates []*x509.Certificate) []Certificate {
	described := make([]Certificate, len(certificates))
	for i, certificate := range certificates {
		sum := sha256.Sum256(certificate.Raw)
		described[i] = Certificate{
			Subject: certificate.Subject.String(), Issuer: certificate.Issuer.String(),
			Serial: certificate.SerialNumber.Text(16), SHA256: hex.EncodeToString(sum[:]),
			NotBefore: certificate.NotBefore, NotAfter: certificate.NotAfter,
			PEM: string(pki.EncodeCertificates(certificate)),
		}
	}
	return described
}
