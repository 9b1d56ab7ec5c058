package pki

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

func TestABundleIsReadHoweverItWasSaved(t *testing.T) {
	a, b := pkitest.NewRoot(t), pkitest.NewRoot(t)
	first, second := string(a.PEM()), string(b.PEM())
	for name, text := range map[string]string{
		"plain":               first + second,
		"CRLF":                strings.ReplaceAll(first+second, "\n", "\r\n"),
		"CR":                  strings.ReplaceAll(first+second, "\n", "\r"),
		"byte order marks":    "\uFEFF" + first + "\uFEFF" + second,
		"no final line break": strings.TrimSpace(first) + strings.TrimSpace(second),
		"indented":            "  " + strings.ReplaceAll(first+second, "\n", " \n  "),
		"with comments":       "# old\n" + first + "\nsubject=new\n" + second,
		"with a key":          first + string(a.KeyPEM()) + second,
	} {
		got, err := ParseCertificates([]byte(text))
		if err != nil || len(got) != 2 || !got[0].Equal(a.Chain[0]) || !got[1].Equal(b.Chain[0]) {
			t.Errorf("%s: got %d certificates, %v", name, len(got), err)
		}
	}
}

func TestADamagedBundleIsNotTakenForAShorterOne(t *testing.T) {
	good := string(pkitest.NewRoot(t).PEM())
	texts := []string{"", "hello", good + strings.Replace(good, "\nM", "\n!", 1), good + strings.Replace(good, "\nM", "\nA", 1), good + good[1:]}
	for cut := 1; cut < len(good)-1; cut++ {
		texts = append(texts, good+good[:cut])
	}
	for _, text := range texts {
		if got, err := ParseCertificates([]byte(text)); err == nil {
			t.Errorf("got %d certificates from %q", len(got), text)
		}
	}
}

func TestAKeyMustBeUsableAndBelongToItsCertificate(t *testing.T) {
	own := pkitest.NewRoot(t)
	sec1, _ := x509.MarshalECPrivateKey(own.Key.(*ecdsa.PrivateKey))
	fromECParam := append(pem.EncodeToMemory(&pem.Block{Type: "EC PARAMETERS", Bytes: []byte{6, 0}}),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: sec1})...)
	for _, key := range [][]byte{own.KeyPEM(), fromECParam} {
		if _, err := ParsePair(own.PEM(), key); err != nil {
			t.Error(err)
		}
	}
	for want, key := range map[string][]byte{
		"is not the key of": pkitest.NewRoot(t).KeyPEM(),
		"passphrase":        bytes.ReplaceAll(own.KeyPEM(), []byte("PRIVATE"), []byte("ENCRYPTED PRIVATE")),
	} {
		if _, err := ParsePair(own.PEM(), key); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
