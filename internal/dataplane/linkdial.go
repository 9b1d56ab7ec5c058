package dataplane

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/h2"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

const (
	// maxRedials bounds the dials after a late ClientHello lost the race with a server's greeting.
	maxRedials = 2
	// certificatePoll is how often a sidecar that has just started looks for its first certificate.
	certificatePoll = 50 * time.Millisecond
)

// Results of a handshake, beside those that Credentials.Refusal names.
const (
	handshakeOK          = "ok"
	handshakeUncertified = "own-certificate-missing"
	handshakeRefused     = "refused-by-peer"
)

var errNotALink = errors.New("the peer did not agree on " + link.ALPN)

func linkConfig(base *tls.Config) *tls.Config {
	config := base.Clone()
	config.NextProtos = []string{link.ALPN}
	config.DynamicRecordSizingDisabled = true // small first records help a browser, not a link
	return config
}

func (p *Proxy) noteHandshake(direction report.Direction, peer netip.AddrPort, err error) {
	if err == nil {
		p.Observer.Handshake(direction, handshakeOK)
		return
	}
	p.Observer.Handshake(direction, p.Credentials.Refusal(err))
	p.event(report.EventHandshake, "", fmt.Sprintf("%s handshake with %s failed: %v", direction, peer.Addr(), err))
}

func (b *backend) dialLink(redials int) {
	p := b.proxy
	if b.key.uid != "" && b.key.uid == p.self.UID {
		b.linkToSelf()
		return
	}
	var config *tls.Config
	err := errNoCredentials
	if p.Credentials != nil {
		config, err = p.Credentials.ClientConfig(b.key.identity)
	}
	if err != nil {
		if p.Credentials != nil && !p.certified && p.loop.Now().Sub(p.started) < startupWait {
			p.loop.After(&b.redial, certificatePoll, func() { b.dialLink(redials) })
			return
		}
		b.dialFailed(failure.Failure{Reason: failure.NoCertificate, Detail: err.Error()})
		return
	}
	p.certified = true
	var socket *loop.Socket
	socket, why := b.dialTLS(linkConfig(config), func(state tls.ConnectionState, dialErr, err error) {
		if dialErr == nil && err == nil && state.NegotiatedProtocol != link.ALPN {
			socket.Reset()
			err = errNotALink
		}
		switch {
		case dialErr != nil:
			b.dialFailed(b.dialFailure(dialErr))
		case err == nil:
			b.openLink(socket, state.PeerCertificates)
		case redials < maxRedials && lostToGreeting(err):
			b.dialLink(redials + 1)
		default:
			p.noteHandshake(report.Outbound, b.key.address, err)
			b.dialFailed(b.handshakeFailure(err))
		}
	})
	if socket == nil {
		b.dialFailed(why)
	}
}

// lostToGreeting reports whether it was the application, and not its sidecar, that answered or hung up.
func lostToGreeting(err error) bool {
	var notTLS tls.RecordHeaderError
	return errors.As(err, &notTLS) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, unix.ECONNRESET)
}

// openLink waits for the peer's SETTINGS. In TLS 1.3 a client finishes first, so only they show that
// our certificate was accepted, and until then a failure leaves every request unsent.
func (b *backend) openLink(socket *loop.Socket, chain []*x509.Certificate) {
	p := b.proxy
	s, ready := &sharedConn{chain: chain}, false
	s.Conn = h2.Connect(socket, &link.Dialect{}, h2.Owner{
		Ready: func() {
			if ready = true; len(chain) > 0 {
				p.noteHandshake(report.Outbound, b.key.address, nil)
				p.loop.After(&s.expiry, chain[0].NotAfter.Sub(p.loop.Now()), s.Shutdown)
			}
			b.dialSucceeded(s)
		},
		Closed: func(why failure.Failure) {
			if b.removeShared(s); !ready {
				p.Observer.Handshake(report.Outbound, handshakeRefused)
				b.dialFailed(b.handshakeFailure(errors.New(why.Detail)))
			}
		},
	})
}

// linkToSelf serves a call to the pod itself, which would never meet the inbound redirect.
func (b *backend) linkToSelf() {
	p := b.proxy
	near, far, err := p.loop.Pair()
	if err != nil {
		b.dialFailed(b.dialFailure(err))
		return
	}
	b.own(near)
	p.newInboundClient(far, netip.AddrPortFrom(b.key.address.Addr(), 0), b.key.address).serveLink(b.key.identity)
	b.openLink(near, nil)
}
