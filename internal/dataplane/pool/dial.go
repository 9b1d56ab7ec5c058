package pool

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/handshake"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/transparency"
)

const dialTimeout = 10 * time.Second

// Dialer makes the connections of a set's pools.
type Dialer struct {
	Loop     *loop.Loop
	Observer report.Observer
	TLS      handshake.TLS
	// CertificateDeadline is the time until which a dial waits for the sidecar's first certificate.
	CertificateDeadline time.Time
	// MaxLinks is the number of links beyond which a backend gets only those that it needs.
	MaxLinks int
	// ServeOwn takes the far end of a link to OwnSidecar. Such a call would never meet the inbound redirect.
	ServeOwn func(far *loop.Socket, key Key)

	hadCertificate bool
	onLink         func(peer netip.Addr, change int)
}

// WatchLinks has onLink called with +1 when a link to another pod is dialled, and with -1 when it closes.
func (s *Set) WatchLinks(onLink func(peer netip.Addr, change int)) { s.dialer.onLink = onLink }

func (d *Dialer) noteLink(key Key, change int) {
	if key.Kind == Meshed && d.onLink != nil {
		d.onLink(key.Address.Addr(), change)
	}
}

// connect starts a TCP connection. Unless it returns an error, it calls done later.
func (d *Dialer) connect(key Key, done func(error)) (*loop.Socket, error) {
	switch key.Kind {
	case Application:
		return d.Loop.DialOwn(transparency.Source(key.Caller, key.Address.Addr()), key.Address, dialTimeout, done)
	case Passthrough:
		return d.Loop.Dial(key.Address, 0, done) // the application's own timeout decides
	default:
		return d.Loop.Dial(key.Address, dialTimeout, done)
	}
}

// ConnectFailure describes an error from making a connection, and counts it if descriptors have run out.
func ConnectFailure(observer report.Observer, err error) failure.Failure {
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		observer.Limit(report.LimitDescriptors)
		return failure.Failure{Reason: failure.Overloaded, Detail: err.Error()}
	}
	return failure.Failure{Reason: failure.ConnectFailed, Detail: err.Error()}
}

func (p *Pool) connectFailure(err error) failure.Failure {
	why := ConnectFailure(p.set.dialer.Observer, err)
	why.Detail = fmt.Sprintf("connect to %s: %v", p.key.Address, err)
	why.Stalled = errors.Is(err, unix.ETIMEDOUT)
	if why.Reason == failure.ConnectFailed && p.key.Kind == Application {
		why.Reason = failure.NotListening
	}
	return why
}

func (p *Pool) handshakeFailure(err error) failure.Failure {
	return failure.Failure{
		Reason: failure.HandshakeFailed, Stalled: errors.Is(err, os.ErrDeadlineExceeded),
		Detail: fmt.Sprintf("TLS with %s: %v", p.key.Address, err),
	}
}

// dialed is the result of a dial. At most one of its errors is set.
type dialed struct {
	socket                   *loop.Socket
	tls                      tls.ConnectionState
	connectErr, handshakeErr error
}

// dial connects, and then shakes hands unless config is nil. It either returns a failure, or calls done later.
func (p *Pool) dial(config *tls.Config, done func(dialed)) (*loop.Socket, failure.Failure) {
	var socket *loop.Socket
	socket, err := p.set.dialer.connect(p.key, func(err error) {
		if err != nil || config == nil {
			done(dialed{socket: socket, connectErr: err})
			return
		}
		socket.StartTLS(tls.Client, config, message.HeadTimeout, func(state tls.ConnectionState, err error) {
			done(dialed{socket: socket, tls: state, handshakeErr: err})
		})
	})
	if err != nil {
		return nil, p.connectFailure(err)
	}
	p.count(socket)
	return socket, failure.Failure{}
}

// dialUnmeshed is dial for a peer that is no sidecar, with TLS if xDS asks for it.
func (p *Pool) dialUnmeshed(alpn string, done func(*loop.Socket, failure.Failure)) (*loop.Socket, failure.Failure) {
	var config *tls.Config
	if p.TLS != nil {
		base, err := p.TLS()
		if err != nil {
			return nil, failure.Failure{Reason: failure.NoCertificate, Detail: err.Error()}
		}
		config = base.Clone()
		if len(config.NextProtos) == 0 && alpn != "" {
			config.NextProtos = []string{alpn}
		}
	}
	return p.dial(config, func(result dialed) {
		var why failure.Failure
		if result.connectErr != nil {
			why = p.connectFailure(result.connectErr)
		} else if result.handshakeErr != nil {
			why = p.handshakeFailure(result.handshakeErr)
		} else if p.Preamble != nil {
			result.socket.Write(p.Preamble)
		}
		done(result.socket, why)
	})
}
