package ca

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
)

// ServerConfig returns the TLS configuration of a controller's port. Its certificate renews itself,
// and holds the controller's SPIFFE ID and, for clients that check names, the DNS names and IP
// addresses in hosts that the authority may sign. A client's certificate is asked for, and left
// for Authenticator to judge.
func (a *Authority) ServerConfig(hosts ...string) *tls.Config {
	serving := &servingCertificate{authority: a, hosts: hosts}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		GetCertificate:         serving.get,
		ClientAuth:             tls.RequestClientCert,
		SessionTicketsDisabled: true,
	}
}

type servingCertificate struct {
	authority *Authority
	hosts     []string

	mu          sync.Mutex // guards the rest
	signedBy    *signer
	renewAt     time.Time
	certificate *tls.Certificate
}

func (s *servingCertificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	current, now := s.authority.signer.Load(), s.authority.now()
	if current == s.signedBy && now.Before(s.renewAt) {
		return s.certificate, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	chain, err := current.issue(key.Public(), s.authority.controller, s.permitted(current, key.Public(), now), now, s.authority.lifetime)
	if err != nil {
		return nil, err
	}
	s.signedBy, s.renewAt = current, now.Add(chain[0].NotAfter.Sub(now)/2)
	s.certificate = pki.Pair{Chain: chain, Key: key}.TLS()
	return s.certificate, nil
}

// permitted leaves out the hosts that a name constraint forbids. One of them would make the whole certificate
// invalid, also for sidecars, which look at none.
func (s *servingCertificate) permitted(by *signer, key crypto.PublicKey, now time.Time) []string {
	var permitted, refused []string
	for _, host := range s.hosts {
		if by.try(key, s.authority.controller, []string{host}, now) == nil {
			permitted = append(permitted, host)
		} else {
			refused = append(refused, host)
		}
	}
	if len(refused) > 0 && now.Before(by.expiry) {
		s.authority.log.Warn("the authority cannot sign these names, so the controller's certificate lacks them; sidecars need none",
			zap.Strings("names", refused))
	}
	return permitted
}
