package pki

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"fmt"
)

// Pair is a certificate, the intermediates above it, and its key.
type Pair struct {
	Chain []*x509.Certificate
	Key   crypto.Signer
}

// ParsePair reads the contents of ChainName and KeyName, and checks that they belong together.
func ParsePair(chainText, keyText []byte) (Pair, error) {
	chain, err := ParseCertificates(chainText)
	if err != nil {
		return Pair{}, fmt.Errorf("%s: %w", ChainName, err)
	}
	if bytes.Contains(keyText, []byte("BEGIN ENCRYPTED")) || bytes.Contains(keyText, []byte("4,ENCRYPTED")) {
		return Pair{}, fmt.Errorf("%s is protected by a passphrase; store it decrypted", KeyName)
	}
	parsed, err := tls.X509KeyPair(EncodeCertificates(chain[0]), Normalize(keyText))
	if err != nil {
		return Pair{}, fmt.Errorf("%s is not the key of the first certificate in %s: %w", KeyName, ChainName, err)
	}
	key, ok := parsed.PrivateKey.(crypto.Signer)
	if !ok {
		return Pair{}, fmt.Errorf("%s holds a key that cannot sign", KeyName)
	}
	return Pair{Chain: chain, Key: key}, nil
}

// TLS returns the pair as crypto/tls takes it.
func (p Pair) TLS() *tls.Certificate {
	certificate := &tls.Certificate{PrivateKey: p.Key, Leaf: p.Chain[0]}
	for _, link := range p.Chain {
		certificate.Certificate = append(certificate.Certificate, link.Raw)
	}
	return certificate
}
