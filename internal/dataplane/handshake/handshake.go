// Package handshake holds what the two ends of a link's TLS handshake have in common: the
// sidecar's credentials, the settings, and how a result is reported.
package handshake

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
)

// Results of a handshake, beside those that Credentials.Refusal names.
const (
	OK            = "ok"
	NoCertificate = "own-certificate-missing"
	RefusedByPeer = "refused-by-peer"
)

// ErrNoCredentials is the error of a sidecar that runs without mutual TLS.
var ErrNoCredentials = errors.New("this sidecar has no source of certificates")

// Credentials are the sidecar's certificate and roots. Its methods must not block.
type Credentials interface {
	// ClientConfig accepts only the given identity. It fails if there is no valid certificate.
	ClientConfig(peerIdentity string) (*tls.Config, error)
	// ServerConfig requires and verifies a client's certificate.
	ServerConfig() (*tls.Config, error)
	// Verify checks a chain against the present roots and time.
	Verify(chain []*x509.Certificate) (identity string, err error)
	// Refusal sorts a handshake's error into one of a few names.
	Refusal(handshakeErr error) string
}

// TLS sets up and reports the handshakes of links.
type TLS struct {
	// Credentials is nil for a sidecar without mutual TLS.
	Credentials Credentials
	Observer    report.Observer
}

// ClientConfig is for a link to a peer that must prove the given identity.
func (t TLS) ClientConfig(peerIdentity string) (*tls.Config, error) {
	if t.Credentials == nil {
		return nil, ErrNoCredentials
	}
	return forLink(t.Credentials.ClientConfig(peerIdentity))
}

// ServerConfig is for a link from any peer that the roots vouch for.
func (t TLS) ServerConfig() (*tls.Config, error) {
	if t.Credentials == nil {
		return nil, ErrNoCredentials
	}
	return forLink(t.Credentials.ServerConfig())
}

func forLink(base *tls.Config, err error) (*tls.Config, error) {
	if err != nil {
		return nil, err
	}
	config := base.Clone()
	config.NextProtos = []string{link.ALPN}
	config.DynamicRecordSizingDisabled = true // small first records help a browser, not a link
	return config, nil
}

// Distrusts reports whether a peer's chain has stopped being valid. A peer with no chain proved nothing that could.
func (t TLS) Distrusts(chain []*x509.Certificate) bool {
	if len(chain) == 0 {
		return false
	}
	_, err := t.Credentials.Verify(chain)
	return err != nil
}

// Report counts a handshake, and makes an event of one that failed.
func (t TLS) Report(now time.Time, direction report.Direction, peer netip.AddrPort, err error) {
	if err == nil {
		t.Observer.Handshake(direction, OK)
		return
	}
	t.Observer.Handshake(direction, t.Credentials.Refusal(err))
	text := fmt.Sprintf("%s handshake with %s failed: %v", direction, peer.Addr(), err)
	t.Observer.Event(report.Event{Time: now, Kind: report.EventHandshake, Message: text})
}
