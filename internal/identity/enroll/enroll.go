// Package enroll is the sidecar's side of its trust in the controller: how it recognises the controller,
// proves which pod it is, and asks for a certificate.
package enroll

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/outrigger-mesh/outrigger/internal/identity/certrpc"
	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
	"github.com/outrigger-mesh/outrigger/internal/process/follow"
	"github.com/outrigger-mesh/outrigger/mtls"
)

// Config says whom to trust and what to show them. Both files are read each time they are needed, so
// they may be replaced, or appear late.
type Config struct {
	CAFile, TokenFile string
	// TrustDomain, if set, is the only one in which a controller is accepted. It matters where meshes share a root.
	TrustDomain string
}

// DialOptions returns the credentials for a connection to the controller, at whatever address.
func (c Config) DialOptions() []grpc.DialOption {
	check := &controllerCheck{config: c}
	return []grpc.DialOption{
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{
			MinVersion:         tls.VersionTLS13,
			InsecureSkipVerify: true, // VerifyConnection checks the chain, and a SPIFFE ID in place of a host name.
			VerifyConnection:   check.verify,
		})),
		grpc.WithPerRPCCredentials(tokenFile(c.TokenFile)),
	}
}

// Source returns the source of certificates signed by the controller at target. Each request has a
// connection of its own: they are hours apart, and none then inherits a dead connection or gRPC's backoff.
// Extra options, such as a dialer, apply to those connections.
func (c Config) Source(target string, extra ...grpc.DialOption) mtls.Source {
	options := append(append(c.DialOptions(), grpc.WithNoProxy(), grpc.WithDisableServiceConfig()), extra...)
	return mtls.FromSigner(func(ctx context.Context, request []byte) ([]*x509.Certificate, error) {
		conn, err := grpc.NewClient(target, options...)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		chain, err := certrpc.Sign(ctx, conn, request)
		if err != nil {
			return nil, fmt.Errorf("the controller at %s did not sign: %s", target, status.Convert(err).Message())
		}
		return chain, nil
	}, c.CAFile)
}

type controllerCheck struct {
	config   Config
	lastGood atomic.Pointer[x509.CertPool]
}

func (c *controllerCheck) verify(state tls.ConnectionState) error {
	roots, err := c.roots()
	if err != nil {
		return err
	}
	id, err := pki.Verify(state.PeerCertificates, roots, time.Now())
	switch {
	case err != nil:
		return fmt.Errorf("checking the controller against %s: %w", c.config.CAFile, err)
	case id.Path() != pki.ControllerPath:
		return fmt.Errorf("the server is %s, not the controller", id)
	case c.config.TrustDomain != "" && id.TrustDomain().Name() != c.config.TrustDomain:
		return fmt.Errorf("the controller is %s, outside the trust domain %s", id, c.config.TrustDomain)
	}
	return nil
}

// roots returns the file's roots or, while it is missing or damaged, those that it last held.
func (c *controllerCheck) roots() (*x509.CertPool, error) {
	text, err := follow.ReadFile(c.config.CAFile)
	if err == nil {
		var roots []*x509.Certificate
		roots, err = pki.ParseCertificates(text)
		if err == nil {
			c.lastGood.Store(pki.Pool(roots))
		}
	}
	if pool := c.lastGood.Load(); pool != nil {
		return pool, nil
	}
	return nil, fmt.Errorf("reading the roots in %s: %w", c.config.CAFile, err)
}

type tokenFile string

func (tokenFile) RequireTransportSecurity() bool { return true }

func (path tokenFile) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	text, err := follow.ReadFile(string(path))
	if err != nil {
		return nil, fmt.Errorf("reading the token: %w", err)
	}
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
	if len(text) == 0 || bytes.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New(string(path) + " does not hold a token: it should be one line of ASCII")
	}
	return map[string]string{"authorization": "Bearer " + string(text)}, nil
}
