package ca

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
	"github.com/outrigger-mesh/outrigger/internal/identity/token"
	"github.com/outrigger-mesh/outrigger/mtls"
)

// PodLookup finds a pod in the controller's model. It is called concurrently.
type PodLookup func(namespace, name string) (uid, account string, found bool)

// Caller is who a gRPC client has proved to be.
type Caller struct {
	Identity           string
	Namespace, Account string
	// Pod is the pod's name. It and UID are empty for a client that showed a certificate, which proves only an account.
	Pod, UID string
}

// Authenticator identifies the controller's gRPC clients. It is safe for concurrent use.
type Authenticator struct {
	authority *Authority
	tokens    token.Verifier
	pods      PodLookup
}

// NewAuthenticator returns an Authenticator for a server that uses authority's ServerConfig.
func NewAuthenticator(authority *Authority, tokens token.Verifier, pods PodLookup) *Authenticator {
	return &Authenticator{authority: authority, tokens: tokens, pods: pods}
}

// Authenticate identifies the client of a call or stream by its bearer token or, if it sent none, by its
// certificate. The error is a gRPC status: Unauthenticated, or Unavailable if asking again may help.
func (a *Authenticator) Authenticate(ctx context.Context) (Caller, error) {
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) > 0 {
		scheme, bearer, _ := strings.Cut(values[0], " ")
		if len(values) > 1 || !strings.EqualFold(scheme, "Bearer") {
			return Caller{}, status.Error(codes.Unauthenticated, "authorization must be one bearer token")
		}
		return a.byToken(ctx, strings.TrimSpace(bearer))
	}
	if client, ok := peer.FromContext(ctx); ok {
		if info, ok := client.AuthInfo.(credentials.TLSInfo); ok && len(info.State.PeerCertificates) > 0 {
			return a.byCertificate(info)
		}
	}
	return Caller{}, status.Error(codes.Unauthenticated, "send a bearer token or a client certificate")
}

func (a *Authenticator) byToken(ctx context.Context, bearer string) (Caller, error) {
	claims, err := a.tokens.Verify(ctx, bearer)
	if errors.Is(err, token.ErrInvalid) {
		return Caller{}, status.Error(codes.Unauthenticated, err.Error())
	} else if err != nil {
		return Caller{}, status.Errorf(codes.Unavailable, "the token cannot be checked now: %v", err)
	}
	// A token that names an account needs no help from the model, which may not have seen a new pod yet.
	uid, account, found := a.pods(claims.Namespace, claims.Pod)
	switch {
	case !found && claims.Account == "":
		return Caller{}, status.Errorf(codes.Unavailable, "the token is for pod %s/%s, which the controller does not know", claims.Namespace, claims.Pod)
	case found && claims.UID != "" && claims.UID != uid:
		return Caller{}, status.Errorf(codes.Unavailable, "the token is for pod %s/%s with UID %s, but the controller knows that name by another UID", claims.Namespace, claims.Pod, claims.UID)
	}
	account = cmp.Or(claims.Account, account, "default")
	return Caller{
		Identity:  mtls.Identity(a.authority.TrustDomain(), claims.Namespace, account),
		Namespace: claims.Namespace, Account: account, Pod: claims.Pod, UID: cmp.Or(claims.UID, uid),
	}, nil
}

func (a *Authenticator) byCertificate(info credentials.TLSInfo) (Caller, error) {
	id, err := pki.Verify(info.State.PeerCertificates, a.authority.signer.Load().pool, a.authority.now())
	if err != nil {
		return Caller{}, status.Error(codes.Unauthenticated, err.Error())
	}
	namespace, account, ok := mtls.Account(id.String())
	if !ok || !id.MemberOf(a.authority.controller.TrustDomain()) {
		return Caller{}, status.Errorf(codes.Unauthenticated, "%s is not a ServiceAccount in the trust domain %s", id, a.authority.TrustDomain())
	}
	return Caller{Identity: id.String(), Namespace: namespace, Account: account}, nil
}
