package incluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/rest"

	"github.com/outrigger-mesh/outrigger/internal/identity/token"
	"github.com/outrigger-mesh/outrigger/internal/kube"
)

const (
	// reviewFreshness is how long a review is believed while the API server can be asked again, and so
	// how much longer a deleted pod's token works here than there.
	reviewFreshness = time.Minute
	// reviewTimeout leaves a sidecar time to hear the remembered answer before it gives up.
	reviewTimeout = 3 * time.Second
	// maxReviews bounds the reviews remembered. Beyond it tokens still work, while the API server does.
	maxReviews    = 200_000
	sweepInterval = 10 * time.Minute

	serviceAccountPrefix = "system:serviceaccount:"
	podNameExtra         = "authentication.kubernetes.io/pod-name"
	podUIDExtra          = "authentication.kubernetes.io/pod-uid"
)

// TokenReviewer is a token.Verifier for projected ServiceAccount tokens. While the API server cannot
// answer, a token that it accepted before is good until it expires.
type TokenReviewer struct {
	authentication rest.Interface
	now            func() time.Time

	mu       sync.Mutex // guards the rest
	accepted map[[sha256.Size]byte]review
	swept    time.Time
}

type review struct {
	claims           token.Claims
	reviewed, expiry time.Time
}

// NewTokenReviewer returns a reviewer that asks client's cluster.
func NewTokenReviewer(client *kube.Client) *TokenReviewer {
	return &TokenReviewer{authentication: client.Authentication, now: time.Now, accepted: map[[sha256.Size]byte]review{}}
}

// Verify implements token.Verifier.
func (r *TokenReviewer) Verify(ctx context.Context, bearer string) (token.Claims, error) {
	key := sha256.Sum256([]byte(bearer))
	earlier, known := r.recall(key)
	if known && r.now().Sub(earlier.reviewed) < reviewFreshness {
		return earlier.claims, nil
	}
	expiry, err := statedExpiry(bearer)
	if err != nil {
		return token.Claims{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	var answer authenticationv1.TokenReview
	err = r.authentication.Post().Resource("tokenreviews").Body(&authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: bearer, Audiences: []string{token.Audience}},
	}).Do(ctx).Into(&answer)
	if err != nil {
		if known {
			return earlier.claims, nil
		}
		return token.Claims{}, fmt.Errorf("TokenReview: %w", err)
	}
	claims, err := podClaims(answer.Status)
	if err != nil {
		r.forget(key)
		return token.Claims{}, err
	}
	r.remember(key, review{claims: claims, reviewed: r.now(), expiry: expiry})
	return claims, nil
}

// statedExpiry reads a token without verifying it. What is plainly not ours costs the API server nothing.
func statedExpiry(bearer string) (time.Time, error) {
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(bearer, []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512})
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&claims) != nil {
		return time.Time{}, fmt.Errorf("%w: it is not a ServiceAccount token", token.ErrInvalid)
	}
	if !claims.Audience.Contains(token.Audience) {
		return time.Time{}, fmt.Errorf("%w: its audience is not %s", token.ErrInvalid, token.Audience)
	}
	return claims.Expiry.Time(), nil
}

func podClaims(status authenticationv1.TokenReviewStatus) (token.Claims, error) {
	if !status.Authenticated {
		return token.Claims{}, fmt.Errorf("%w: %s", token.ErrInvalid, cmp.Or(status.Error, "the API server does not accept it"))
	}
	// An authenticator that knows nothing of audiences accepts the token and lists none.
	if !slices.Contains(status.Audiences, token.Audience) {
		return token.Claims{}, fmt.Errorf("%w: the API server did not confirm the audience %s", token.ErrInvalid, token.Audience)
	}
	name, isAccount := strings.CutPrefix(status.User.Username, serviceAccountPrefix)
	namespace, account, _ := strings.Cut(name, ":")
	if !isAccount || account == "" {
		return token.Claims{}, fmt.Errorf("%w: %s is not a ServiceAccount", token.ErrInvalid, status.User.Username)
	}
	pod, uid := status.User.Extra[podNameExtra], status.User.Extra[podUIDExtra]
	if len(pod) != 1 || len(uid) != 1 {
		return token.Claims{}, fmt.Errorf("%w: it is not bound to a pod", token.ErrInvalid)
	}
	return token.Claims{Namespace: namespace, Account: account, Pod: pod[0], UID: uid[0]}, nil
}

func (r *TokenReviewer) recall(key [sha256.Size]byte) (review, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier, known := r.accepted[key]
	return earlier, known && r.now().Before(earlier.expiry)
}

func (r *TokenReviewer) forget(key [sha256.Size]byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.accepted, key)
}

func (r *TokenReviewer) remember(key [sha256.Size]byte, latest review) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := latest.reviewed; now.Sub(r.swept) > sweepInterval {
		r.swept = now
		maps.DeleteFunc(r.accepted, func(_ [sha256.Size]byte, earlier review) bool { return now.After(earlier.expiry) })
	}
	if len(r.accepted) < maxReviews {
		r.accepted[key] = latest
	}
}
