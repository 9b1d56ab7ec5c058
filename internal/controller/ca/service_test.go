package ca

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/outrigger-mesh/outrigger/internal/identity/certrpc"
	"github.com/outrigger-mesh/outrigger/internal/identity/enroll"
	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
	"github.com/outrigger-mesh/outrigger/internal/identity/token"
	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
	"github.com/outrigger-mesh/outrigger/mtls"
)

const web, db = "spiffe://cluster.local/ns/shop/sa/web", "spiffe://cluster.local/ns/shop/sa/db"

func twoPods(namespace, name string) (uid, account string, found bool) {
	account, found = map[string]string{"shop/web-0": "web", "shop/db-0": "db", "shop/odd": "web/x"}[namespace+"/"+name]
	if found {
		uid = "uid-" + name
	}
	return uid, account, found
}

type controller struct {
	*Authority
	t       *testing.T
	folder  *Folder
	address string
	client  enroll.Config
}

// serve runs an authority from dir behind config, or behind its own configuration if that is nil.
func serve(t *testing.T, dir string, config *tls.Config) *controller {
	c := &controller{t: t, folder: must(OpenFolder(dir))}
	c.Authority = must(New(t.Context(), c.folder, Options{}))
	if config == nil {
		config = c.ServerConfig("controller.example", "127.0.0.1")
	}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(config)))
	NewAuthenticator(c.Authority, c.folder.Tokens(), twoPods).Register(server, nil)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var running sync.WaitGroup
	running.Go(func() { server.Serve(listener) })
	running.Go(func() { c.Run(t.Context()) })
	t.Cleanup(func() {
		server.Stop()
		running.Wait()
	})
	c.address = listener.Addr().String()
	c.client = enroll.Config{CAFile: filepath.Join(dir, "ca.crt"), TokenFile: filepath.Join(t.TempDir(), "token")}
	c.become("web-0")
	return c
}

func (c *controller) become(pod string) {
	pkitest.WriteFile(c.t, c.client.TokenFile, []byte(must(c.folder.Tokens().Mint("shop", pod, 0))+"\r\n"))
}

func (c *controller) sign(request []byte, options ...grpc.DialOption) ([]*x509.Certificate, error) {
	if options == nil {
		options = c.client.DialOptions()
	}
	conn := must(grpc.NewClient(c.address, options...))
	defer conn.Close()
	return certrpc.Sign(c.t.Context(), conn, request)
}

func requestFor(key crypto.Signer, template x509.CertificateRequest) []byte {
	return must(x509.CreateCertificateRequest(rand.Reader, &template, key))
}

func plainRequest(t *testing.T) []byte {
	return requestFor(pkitest.NewKey(t), x509.CertificateRequest{})
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func TestTheIdentityComesFromTheTokenWhateverTheRequestClaims(t *testing.T) {
	c := serve(t, t.TempDir(), nil)
	greedy := requestFor(pkitest.NewKey(t), x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "db"}, URIs: []*url.URL{must(url.Parse(db))}, DNSNames: []string{"controller.example"},
		ExtraExtensions: []pkix.Extension{{Id: []int{2, 5, 29, 19}, Value: []byte{0x30, 3, 1, 1, 0xff}}}, // CA:TRUE
	})
	leaf := must(c.sign(greedy))[0]
	if len(leaf.URIs) != 1 || leaf.URIs[0].String() != web || leaf.IsCA || leaf.DNSNames != nil || leaf.Subject.String() != "" {
		t.Errorf("signed for %v %v %q, CA %t", leaf.URIs, leaf.DNSNames, leaf.Subject, leaf.IsCA)
	}
	if got := leaf.NotAfter.Sub(leaf.NotBefore); got != DefaultLifetime+backdate {
		t.Errorf("valid for %s", got)
	}
}

func TestTheTokenFileIsReadForEachCall(t *testing.T) {
	c := serve(t, t.TempDir(), nil)
	conn := must(grpc.NewClient(c.address, c.client.DialOptions()...))
	defer conn.Close()
	for pod, want := range map[string]string{"web-0": web, "db-0": db} {
		c.become(pod)
		if got := must(certrpc.Sign(t.Context(), conn, plainRequest(t)))[0].URIs[0].String(); got != want {
			t.Errorf("%s got %s", pod, got)
		}
	}
}

func TestNothingIsSignedWithoutAGoodTokenAndRequest(t *testing.T) {
	dir := t.TempDir()
	c := serve(t, dir, nil)
	expect := func(name string, want codes.Code, request []byte, options ...grpc.DialOption) {
		t.Helper()
		if _, err := c.sign(request, options...); status.Code(err) != want {
			t.Errorf("%s: got %v, want %s", name, err, want)
		}
	}
	badSignature := plainRequest(t)
	badSignature[len(badSignature)-1]++
	expect("not a request", codes.InvalidArgument, []byte("hello"))
	expect("no proof of the key", codes.InvalidArgument, badSignature)
	expect("weak key", codes.InvalidArgument, requestFor(must(rsa.GenerateKey(rand.Reader, 1024)), x509.CertificateRequest{}))

	byName := &tls.Config{RootCAs: pki.Pool(must(pki.ParseCertificates(c.Roots())))}
	expect("anonymous", codes.Unauthenticated, plainRequest(t), grpc.WithTransportCredentials(credentials.NewTLS(byName)))
	byName.ServerName, byName.Certificates = "controller.example", []tls.Certificate{pkitest.Load(t, dir).Leaf(web).TLS()}
	expect("only a certificate", codes.Unauthenticated, plainRequest(t), grpc.WithTransportCredentials(credentials.NewTLS(byName)))

	c.become("gone-0")
	expect("unknown pod", codes.Unavailable, plainRequest(t))
	c.become("odd")
	expect("account that is not a name", codes.FailedPrecondition, plainRequest(t))
	c.folder = must(OpenFolder(t.TempDir()))
	c.become("web-0")
	expect("another authority's token", codes.Unauthenticated, plainRequest(t))
}

func TestASidecarTalksOnlyToAController(t *testing.T) {
	root := pkitest.NewRoot(t)
	for want, server := range map[string]*pkitest.Certificate{
		"not the controller":       root.Leaf("spiffe://cluster.local/ns/outrigger/sa/controller"),
		"trusted root":             pkitest.NewRoot(t).Leaf("spiffe://cluster.local/outrigger/controller"),
		"outside the trust domain": root.Leaf("spiffe://other.example/outrigger/controller"),
	} {
		dir := t.TempDir()
		root.WriteFolder(dir, root)
		c := serve(t, dir, &tls.Config{Certificates: []tls.Certificate{server.TLS()}})
		c.client.TrustDomain = "cluster.local"
		_, err := c.sign(plainRequest(t))
		expectError(t, err, want)
	}
}

func TestAUsersIntermediateSignsNoFurtherThanItsOwnExpiry(t *testing.T) {
	dir, root := t.TempDir(), pkitest.NewRoot(t)
	intermediate := root.Intermediate(pkitest.Lasting(time.Hour)).Intermediate()
	intermediate.Chain = append(intermediate.Chain, root.Chain...)
	intermediate.WriteFolder(dir, root)
	c := serve(t, dir, nil)
	sidecar := mtls.New(c.client.Source(c.address), mtls.Options{})
	var running sync.WaitGroup
	running.Go(func() { sidecar.Run(t.Context()) })
	t.Cleanup(running.Wait)
	eventually(t, sidecar.Ready)
	if chain := sidecar.Status().Chain; len(chain) != 3 || !chain[0].NotAfter.Equal(intermediate.Chain[1].NotAfter) {
		t.Errorf("got a chain of %d that expires at %s", len(chain), chain[0].NotAfter)
	}
}

func TestSidecarsReachAControllerWhoseIntermediateForbidsSomeOfItsNames(t *testing.T) {
	dir, root := t.TempDir(), pkitest.NewRoot(t)
	root.Intermediate(func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"corp.example"} }).WriteFolder(dir, root)
	c := serve(t, dir, nil)
	if _, err := c.sign(plainRequest(t)); err != nil {
		t.Error(err)
	}
	leaf := must(c.ServerConfig("localhost", "xds.corp.example", "b\u00fcro.corp.example").GetCertificate(nil)).Leaf
	if len(leaf.DNSNames) != 1 || leaf.DNSNames[0] != "xds.corp.example" {
		t.Errorf("the certificate names %q", leaf.DNSNames)
	}
}

func TestTheSignerAndRootsChangeWhileServing(t *testing.T) {
	dir, b := t.TempDir(), pkitest.NewRoot(t)
	c := serve(t, dir, nil)
	a := pkitest.Load(t, dir)
	signedBy := func(root *pkitest.Certificate) error {
		chain, err := c.sign(plainRequest(t))
		if err != nil {
			return err
		}
		return chain[0].CheckSignatureFrom(root.Chain[0])
	}

	pkitest.WriteFile(t, filepath.Join(dir, "tls.key"), b.KeyPEM())
	expectError(t, c.Reload(t.Context()), "tls.key is not the key")
	if err := signedBy(a); err != nil {
		t.Fatalf("with the folder half changed: %v", err)
	}
	b.WriteFolder(dir, a, b)
	eventually(t, func() error { return signedBy(b) })
	b.WriteFolder(dir, b)
	if err := signedBy(b); err != nil {
		t.Errorf("trusting only the new root: %v", err)
	}
}

func TestASidecarKeepsItsRootsWhileTheirFileIsMissing(t *testing.T) {
	c := serve(t, t.TempDir(), nil)
	options := c.client.DialOptions()
	must(c.sign(plainRequest(t), options...))
	os.Remove(c.client.CAFile)
	if _, err := c.sign(plainRequest(t), options...); err != nil {
		t.Error(err)
	}
}

func TestTheControllersCertificateRenewsItself(t *testing.T) {
	folder, now := must(OpenFolder(t.TempDir())), time.Now()
	config := must(New(t.Context(), folder, Options{Now: func() time.Time { return now }})).ServerConfig()
	first := must(config.GetCertificate(nil))
	now = now.Add(DefaultLifetime / 4)
	if must(config.GetCertificate(nil)) != first {
		t.Error("renewed early")
	}
	now = now.Add(DefaultLifetime / 2)
	if !must(config.GetCertificate(nil)).Leaf.NotAfter.After(first.Leaf.NotAfter) {
		t.Error("not renewed")
	}
}

// reviewed stands for a cluster, whose tokens name an account and a UID.
type reviewed map[string]token.Claims

func (r reviewed) Verify(_ context.Context, bearer string) (token.Claims, error) {
	if claims, ok := r[bearer]; ok {
		return claims, nil
	}
	return token.Claims{}, errors.New("the API server is down")
}

func TestCallersAreIdentifiedByTokenOrCertificate(t *testing.T) {
	dir := t.TempDir()
	authenticator := NewAuthenticator(must(New(t.Context(), must(OpenFolder(dir)), Options{})), reviewed{
		"current":     {Namespace: "shop", Pod: "web-0", UID: "uid-web-0", Account: "web"},
		"new":         {Namespace: "shop", Pod: "web-1", UID: "uid-web-1", Account: "web"},
		"predecessor": {Namespace: "shop", Pod: "web-0", UID: "uid-earlier", Account: "web"},
	}, twoPods)
	root := pkitest.Load(t, dir)
	showing := func(leaf *pkitest.Certificate) context.Context {
		return peer.NewContext(t.Context(), &peer.Peer{AuthInfo: credentials.TLSInfo{State: tls.ConnectionState{PeerCertificates: leaf.Chain}}})
	}
	sending := func(value string) context.Context {
		return metadata.NewIncomingContext(showing(root.Leaf(db)), metadata.Pairs("authorization", value))
	}
	for name, test := range map[string]struct {
		ctx  context.Context
		want Caller
		code codes.Code
	}{
		"token":                  {ctx: sending("Bearer current"), want: Caller{web, "shop", "web", "web-0", "uid-web-0"}},
		"pod not yet reported":   {ctx: sending("bearer new"), want: Caller{web, "shop", "web", "web-1", "uid-web-1"}},
		"earlier pod, same name": {ctx: sending("Bearer predecessor"), code: codes.Unavailable},
		"token not reviewed":     {ctx: sending("Bearer other"), code: codes.Unavailable},
		"another scheme":         {ctx: sending("Basic current"), code: codes.Unauthenticated},
		"certificate":            {ctx: showing(root.Leaf(db)), want: Caller{Identity: db, Namespace: "shop", Account: "db"}},
		"expired":                {ctx: showing(root.Leaf(db, pkitest.Expired)), code: codes.Unauthenticated},
		"another root":           {ctx: showing(pkitest.NewRoot(t).Leaf(db)), code: codes.Unauthenticated},
		"another trust domain":   {ctx: showing(root.Leaf("spiffe://other.example/ns/shop/sa/db")), code: codes.Unauthenticated},
		"nothing":                {ctx: t.Context(), code: codes.Unauthenticated},
	} {
		if got, err := authenticator.Authenticate(test.ctx); got != test.want || status.Code(err) != test.code {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
