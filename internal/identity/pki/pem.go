// Package pki reads and writes certificates and keys as PEM, and checks those that carry a SPIFFE ID,
// in the same way for sidecars and the controller.
package pki

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
)

// The names that Kubernetes and cert-manager give to the parts of a TLS Secret.
const (
	ChainName = "tls.crt"
	KeyName   = "tls.key"
	RootsName = "ca.crt"
)

// RootsConfigMap is the ConfigMap, in each namespace, whose key RootsName holds the mesh's roots.
const RootsConfigMap = "outrigger-roots"

const certificateBlock = "CERTIFICATE"

// ParseCertificates returns the certificates in text. Unlike x509.CertPool, it fails on a damaged block,
// since skipping one would silently withdraw a root.
func ParseCertificates(text []byte) ([]*x509.Certificate, error) {
	text = Normalize(text)
	// Each block has two lines that start with a dash, and pem.Decode passes over any that it cannot read.
	markers := bytes.Count(append([]byte("\n"), text...), []byte("\n-"))
	var certificates []*x509.Certificate
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		markers -= 2
		if block.Type != certificateBlock {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d: %w", len(certificates)+1, err)
		}
		certificates = append(certificates, certificate)
	}
	switch {
	case markers > 0:
		return nil, errors.New("a PEM block is cut short or damaged")
	case len(certificates) == 0:
		return nil, errors.New("no PEM certificate found")
	}
	return certificates, nil
}

// Normalize undoes what editors and concatenation do to PEM: byte order marks, indentation, other
// line ends, and blocks joined without a line break.
func Normalize(text []byte) []byte {
	text = bytes.ReplaceAll(text, []byte("\uFEFF"), nil)
	text = bytes.ReplaceAll(text, []byte("-----BEGIN"), []byte("\n-----BEGIN"))
	var clean []byte
	for line := range bytes.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		clean = append(append(clean, bytes.TrimSpace(line)...), '\n')
	}
	return clean
}

// EncodeCertificates returns certificates as PEM.
func EncodeCertificates(certificates ...*x509.Certificate) []byte {
	var text []byte
	for _, certificate := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: certificate.Raw})...)
	}
	return text
}

// Pool returns a pool that holds certificates.
func Pool(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
