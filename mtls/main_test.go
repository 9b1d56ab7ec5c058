package mtls

import (
	"context"
	"crypto/tls"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
)

const (
	web = "spiffe://cluster.local/ns/shop/sa/web"
	db  = "spiffe://cluster.local/ns/shop/sa/db"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// start runs Credentials until the test ends.
func start(t *testing.T, source Source, options Options) *Credentials {
	c := New(source, options)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { c.Run(ctx) })
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	return c
}

// holding returns Credentials with fixed contents.
func holding(t *testing.T, leaf *pkitest.Certificate, roots ...*pkitest.Certificate) *Credentials {
	t.Helper()
	c := New(FromFolder(""), Options{})
	give(t, c, leaf, roots...)
	return c
}

func give(t *testing.T, c *Credentials, leaf *pkitest.Certificate, roots ...*pkitest.Certificate) {
	t.Helper()
	bundle, _ := pki.ParseCertificates(pkitest.Bundle(roots...))
	if err := c.replace(pki.Pair{Chain: leaf.Chain, Key: leaf.Key}, bundle); err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

// handshake connects over loopback. The client also reads a byte, since in TLS 1.3 only that brings
// the server's verdict and its tickets.
func handshake(t *testing.T, client, server *tls.Config) (state tls.ConnectionState, clientErr, serverErr error) {
	t.Helper()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	dialled := must(net.Dial("tcp", listener.Addr().String()))
	defer dialled.Close()
	accepted := must(listener.Accept())
	defer accepted.Close()
	dialled.SetDeadline(time.Now().Add(time.Minute))
	accepted.SetDeadline(time.Now().Add(time.Minute))
	var serving sync.WaitGroup
	serving.Go(func() { _, serverErr = tls.Server(accepted, server).Write([]byte{1}) })
	conn := tls.Client(dialled, client)
	_, clientErr = conn.Read(make([]byte, 1))
	serving.Wait()
	return conn.ConnectionState(), clientErr, serverErr
}
