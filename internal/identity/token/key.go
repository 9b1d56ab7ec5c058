package token

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	keySize       = 32
	formatVersion = 1
)

// Key makes and verifies tokens without a cluster. They are JWTs signed with HS256.
type Key struct {
	secret []byte
	now    func() time.Time
}

type payload struct {
	jwt.Claims
	Version   int    `json:"version"`
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
}

// GenerateKey returns the text of a new key.
func GenerateKey() []byte {
	secret := make([]byte, keySize)
	_, _ = rand.Read(secret) // It never fails.
	return fmt.Appendf(nil, "%x\n", secret)
}

// ParseKey reads what GenerateKey returned.
func ParseKey(text []byte, now func() time.Time) (*Key, error) {
	secret, err := hex.DecodeString(string(bytes.TrimSpace(text)))
	if err != nil || len(secret) != keySize {
		return nil, fmt.Errorf("a token key is %d hexadecimal digits", 2*keySize)
	}
	return &Key{secret: secret, now: now}, nil
}

// Mint returns a token for a pod. With a zero lifetime it lasts as long as the key.
func (k *Key) Mint(namespace, pod string, lifetime time.Duration) (string, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: k.secret}, nil)
	if err != nil {
		return "", err
	}
	claims := payload{Claims: jwt.Claims{Audience: jwt.Audience{Audience}}, Version: formatVersion, Namespace: namespace, Pod: pod}
	if lifetime != 0 {
		claims.Expiry = jwt.NewNumericDate(k.now().Add(lifetime))
	}
	return jwt.Signed(signer).Claims(claims).Serialize()
}

// Verify implements Verifier.
func (k *Key) Verify(_ context.Context, token string) (Claims, error) {
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.HS256})
	if err != nil {
		return Claims{}, fmt.Errorf("%w: it is not one that `outrigger token` printed", ErrInvalid)
	}
	var claims payload
	if err := parsed.Claims(k.secret, &claims); err != nil {
		return Claims{}, fmt.Errorf("%w: it was not made with this controller's --ca-dir", ErrInvalid)
	}
	if claims.Version != formatVersion {
		return Claims{}, fmt.Errorf("%w: it has format %d, and this release reads %d", ErrInvalid, claims.Version, formatVersion)
	}
	if err := claims.ValidateWithLeeway(jwt.Expected{AnyAudience: jwt.Audience{Audience}, Time: k.now()}, 0); err != nil {
		return Claims{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return Claims{Namespace: claims.Namespace, Pod: claims.Pod}, nil
}
