package ca

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"errors"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/outrigger-mesh/outrigger/internal/identity/certrpc"
	"github.com/outrigger-mesh/outrigger/mtls"
)

// Register serves the certificate call. The call authenticates its own clients. If set, observe is told
// how each one ended.
func (a *Authenticator) Register(server grpc.ServiceRegistrar, observe func(codes.Code)) {
	certrpc.Register(server, &service{a, observe})
}

type service struct {
	*Authenticator
	observe func(codes.Code)
}

func (s *service) Sign(ctx context.Context, request []byte) ([]*x509.Certificate, error) {
	chain, err := s.sign(ctx, request)
	if err != nil {
		s.authority.log.Warn("certificate refused", zap.String("reason", status.Convert(err).Message()))
	}
	if s.observe != nil {
		s.observe(status.Code(err))
	}
	return chain, err
}

func (s *service) sign(ctx context.Context, request []byte) ([]*x509.Certificate, error) {
	caller, err := s.Authenticate(ctx)
	if err != nil {
		return nil, err
	}
	if caller.Pod == "" { // If a certificate were enough, a stolen key could renew itself for ever.
		return nil, status.Error(codes.Unauthenticated, "a certificate is signed only for a pod's token")
	}
	key, err := requestedKey(request)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "certificate request: %v", err)
	}
	id, err := spiffeid.FromString(caller.Identity)
	if namespace, account, _ := mtls.Account(caller.Identity); err != nil || namespace != caller.Namespace || account != caller.Account {
		return nil, status.Errorf(codes.FailedPrecondition, "namespace %q and account %q do not make a SPIFFE ID", caller.Namespace, caller.Account)
	}
	a := s.authority
	chain, err := a.signer.Load().issue(key, id, nil, a.now(), a.lifetime)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	a.log.Debug("certificate signed", zap.Stringer("identity", id), zap.String("pod", caller.Pod), zap.String("serial", chain[0].SerialNumber.Text(16)))
	return chain, nil
}

// requestedKey returns the only part of a request that is used. Its names and extensions are ignored.
func requestedKey(der []byte) (crypto.PublicKey, error) {
	request, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return nil, err
	}
	var accepted bool
	switch key := request.PublicKey.(type) {
	case *ecdsa.PublicKey:
		accepted = key.Params().BitSize >= 256
	case ed25519.PublicKey:
		accepted = true
	case *rsa.PublicKey:
		accepted = key.N.BitLen() >= 2048 && key.N.BitLen() <= 8192
	}
	if !accepted {
		return nil, errors.New("the key must be ECDSA of at least 256 bits, Ed25519, or RSA of 2048 to 8192 bits")
	}
	return request.PublicKey, request.CheckSignature()
}
