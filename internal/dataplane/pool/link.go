package pool

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/h2"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/handshake"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

const (
	// maxRedials bounds the dials that follow one which the application answered. That happens if our
	// ClientHello is so late that the peer's sidecar takes us for a client that waits to be greeted.
	maxRedials = 2
	// certificatePoll is how often a sidecar that has just started looks for its first certificate.
	certificatePoll = 50 * time.Millisecond
)

var errNotALink = errors.New("the peer did not agree on " + link.ALPN)

func (p *Pool) dialLink(redials int) {
	d := p.set.dialer
	config, err := d.TLS.ClientConfig(p.key.Identity)
	switch {
	case err == nil:
	case !errors.Is(err, handshake.ErrNoCredentials) && !d.hadCertificate && d.Loop.Now().Before(d.CertificateDeadline):
		d.Loop.After(&p.redial, certificatePoll, func() { p.dialLink(redials) })
		return
	default:
		p.dialFailed(failure.Failure{Reason: failure.NoCertificate, Detail: err.Error()})
		return
	}
	d.hadCertificate = true
	socket, why := p.dial(config, func(result dialed) { p.onLinkDialed(result, redials) })
	if socket == nil {
		p.dialFailed(why)
	}
}

func (p *Pool) onLinkDialed(result dialed, redials int) {
	if result.connectErr != nil {
		p.dialFailed(p.connectFailure(result.connectErr))
		return
	}
	err := result.handshakeErr
	if err == nil && result.tls.NegotiatedProtocol != link.ALPN {
		result.socket.Reset()
		err = errNotALink
	}
	switch d := p.set.dialer; {
	case err == nil:
		p.openLink(result.socket, result.tls.PeerCertificates)
	case redials < maxRedials && answeredByApplication(err):
		p.dialLink(redials + 1)
	default:
		d.TLS.Report(d.Loop.Now(), report.Outbound, p.key.Address, err)
		p.dialFailed(p.handshakeFailure(err))
	}
}

// answeredByApplication reports whether it was the application, and not its sidecar, that answered or hung up.
func answeredByApplication(err error) bool {
	var notTLS tls.RecordHeaderError
	return errors.As(err, &notTLS) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, unix.ECONNRESET)
}

// openLink waits for the peer's SETTINGS. In TLS 1.3 a client finishes first, so only they show that
// our certificate was accepted, and until then a failure leaves every request unsent.
func (p *Pool) openLink(socket *loop.Socket, chain []*x509.Certificate) {
	d := p.set.dialer
	c, ready := &sharedConn{chain: chain}, false
	c.Conn = h2.Connect(socket, &link.Dialect{}, h2.Owner{
		Ready: func() {
			ready = true
			if len(chain) > 0 {
				d.TLS.Report(d.Loop.Now(), report.Outbound, p.key.Address, nil)
				d.Loop.After(&c.expiry, chain[0].NotAfter.Sub(d.Loop.Now()), c.Shutdown)
			}
			p.dialSucceeded(c)
		},
		Closed: func(why failure.Failure) {
			p.removeShared(c)
			if !ready {
				d.Observer.Handshake(report.Outbound, handshake.RefusedByPeer)
				p.dialFailed(p.handshakeFailure(errors.New(why.Detail)))
			}
		},
	})
}

// linkToOwnSidecar needs no TLS, since the link never leaves the process.
func (p *Pool) linkToOwnSidecar() {
	d := p.set.dialer
	near, far, err := d.Loop.Pair()
	if err != nil {
		p.dialFailed(p.connectFailure(err))
		return
	}
	p.count(near)
	d.ServeOwn(far, p.key)
	p.openLink(near, nil)
}
