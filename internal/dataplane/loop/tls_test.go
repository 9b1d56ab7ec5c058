package loop_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

func tlsConfigs() (server, client *tls.Config) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"web"}, NotAfter: time.Now().Add(time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	roots := x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(der)))
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}},
		&tls.Config{RootCAs: roots, ServerName: "web"}
}

// acceptTLS starts the server's side of a handshake, whose failure the handler records.
func acceptTLS(t *testing.T, socket *loop.Socket, handler *recorder, config *tls.Config, timeout time.Duration) {
	looptest.Do(t, socket.Loop(), func() {
		socket.StartTLS(tls.Server, config, timeout, func(_ tls.ConnectionState, err error) {
			handler.err = err
			if err == nil {
				socket.SetHandler(handler)
			}
		})
	})
}

func TestTLSCarriesBothWaysAcrossAHalfClose(t *testing.T) {
	l := looptest.Start(t)
	socket, handler, far := connect(t, l)
	server, client := tlsConfigs()
	acceptTLS(t, socket, handler, server, patience)
	conn := tls.Client(far, client)
	sent := bytes.Repeat([]byte("0123456789abcdefg"), 1<<16)
	must(conn.Write(sent))
	conn.CloseWrite()
	until(t, l, "the end arrives", func() bool { return handler.eof })
	looptest.Do(t, l, func() {
		socket.Write(handler.input)
		socket.Close()
	})
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("read %d of %d bytes and then %v", len(got), len(sent), err)
	}
	looptest.AwaitNothingHeld(t, l)
}

func TestAHandshakeThatFailsSaysWhyAndHoldsNothing(t *testing.T) {
	server, _ := tlsConfigs()
	for name, c := range map[string]struct {
		sent     string
		timeout  time.Duration
		expected func(error) bool
	}{
		"silence":   {"", time.Millisecond, func(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }},
		"cut short": {"\x16\x03\x01", patience, func(err error) bool { return errors.Is(err, io.ErrUnexpectedEOF) }},
		"not TLS":   {"220 mail\r\n", patience, func(err error) bool { return errors.As(err, &tls.RecordHeaderError{}) }},
	} {
		t.Run(name, func(t *testing.T) {
			l := looptest.Start(t)
			socket, handler, far := connect(t, l)
			acceptTLS(t, socket, handler, server, c.timeout)
			if c.sent != "" {
				far.Write([]byte(c.sent))
				far.CloseWrite()
			}
			until(t, l, "the handshake fails", func() bool { return handler.err != nil })
			if !c.expected(handler.err) {
				t.Errorf("got %v", handler.err)
			}
			looptest.AwaitNothingHeld(t, l)
		})
	}
}
