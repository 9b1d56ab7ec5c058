package token

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

func newKey(t *testing.T, now *time.Time) *Key {
	t.Helper()
	key, err := ParseKey(GenerateKey(), func() time.Time { return *now })
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func TestATokenProvesItsPodForItsLifetime(t *testing.T) {
	now := time.Now()
	key := newKey(t, &now)
	brief, _ := key.Mint("shop", "web-0", time.Hour)
	lasting, _ := key.Mint("shop", "web-0", 0)
	if got, err := key.Verify(t.Context(), brief); err != nil || got != (Claims{Namespace: "shop", Pod: "web-0"}) {
		t.Fatalf("got %+v, %v", got, err)
	}
	now = now.Add(2 * time.Hour)
	if _, err := key.Verify(t.Context(), brief); !errors.Is(err, ErrInvalid) {
		t.Errorf("after its lifetime: %v", err)
	}
	if _, err := key.Verify(t.Context(), lasting); err != nil {
		t.Errorf("with no lifetime: %v", err)
	}
}

func TestOtherTokensAreInvalid(t *testing.T) {
	now := time.Now()
	key := newKey(t, &now)
	web, _ := key.Mint("shop", "web-0", 0)
	db, _ := key.Mint("shop", "db-0", 0)
	foreign, _ := newKey(t, &now).Mint("shop", "web-0", 0)
	signed := func(audience string, version int) string {
		signer, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: key.secret}, nil)
		token, _ := jwt.Signed(signer).Claims(payload{Claims: jwt.Claims{Audience: jwt.Audience{audience}}, Version: version}).Serialize()
		return token
	}
	for name, token := range map[string]string{
		"empty":               "",
		"another key's":       foreign,
		"another's signature": db[:strings.LastIndex(db, ".")] + web[strings.LastIndex(web, "."):],
		"unsigned":            "eyJhbGciOiJub25lIn0." + strings.Split(web, ".")[1] + ".",
		"another audience":    signed("api", formatVersion),
		"a later format":      signed(Audience, formatVersion+1),
	} {
		if _, err := key.Verify(t.Context(), token); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
