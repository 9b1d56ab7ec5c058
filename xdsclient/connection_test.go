package xdsclient

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/outrigger-mesh/outrigger/internal/testkit/pkitest"
	"github.com/outrigger-mesh/outrigger/internal/testkit/xdstest"
)

// impatient makes stalls quick to test. A busy machine may add false ones, which those tests tolerate.
const impatient = 300 * time.Millisecond

func (r *running) awaitNotReady(want string) {
	r.t.Helper()
	r.eventually("not ready: "+want, func() bool { return strings.Contains(r.Status().NotReady, want) })
}

func intercept(check func(grpc.ServerStream, *grpc.StreamServerInfo) error) grpc.ServerOption {
	return grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		if err := check(stream, info); err != nil {
			return err
		}
		return next(service, stream)
	})
}

func TestAClientSaysWhyItIsNotReady(t *testing.T) {
	t.Parallel()
	server, endOutage := serveLater(t)
	r := start(t, xdstest.Bootstrap(server.Address, ""))
	r.awaitNotReady("no configuration from the xDS server at " + server.Address + ": ")
	endOutage()
	r.awaitNotReady(`has sent no listeners for node "test" yet`)
	server.Set()
	r.eventually("it is ready", func() bool { return r.Status().NotReady == "" })
	server.Stop()
	r.eventually("it is disconnected", func() bool { return !r.Status().Connected })

	r.mu.Lock()
	defer r.mu.Unlock()
	if status := r.Status(); status.NotReady != "" || status.LastHeard.IsZero() || r.connected || r.self.Caller.ID != "shop/caller" {
		t.Errorf("status %+v, connected %v, self %+v", status, r.connected, r.self)
	}
}

func TestCachedAnswersAreGivenWhileTheServerIsDown(t *testing.T) {
	t.Parallel()
	server := serve(t)
	server.Set(xdstest.Service("web", web, backendA)...)
	r := start(t, xdstest.Bootstrap(server.Address, ""))
	r.watch(web)
	r.await(web, backendA)
	server.Stop()
	r.eventually("it is disconnected", func() bool { return !r.Status().Connected })
	r.watch("192.0.2.1:80")
	r.await("192.0.2.1:80", "unowned")
	r.wantHistory(web, backendA)
}

func TestAStalledConnectionIsReplaced(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		freezer := &xdstest.Freezer{Listener: listen(t, "127.0.0.1:0")}
		server := xdstest.Serve(t, freezer)
		server.Set(xdstest.Service("web", web, backendA)...)
		r := startWith(t, Options{Bootstrap: writeFile(t, xdstest.Bootstrap(server.Address, features))}, impatient)
		r.watch(web)
		r.await(web, backendA)
		freezer.Freeze()
		server.Set(xdstest.Service("web", web, backendB)...)
		r.await(web, backendB)
		r.wantHistory(web, backendA, backendB)
		if status := r.Status(); status.Stalls == 0 || !strings.Contains(status.LastError, "stopped answering") {
			t.Errorf("status is %+v", status)
		}
	})
}

func TestAControllerThatAnswersOnlyAtTheTransportIsStalled(t *testing.T) {
	t.Parallel()
	server := xdstest.Serve(t, listen(t, "127.0.0.1:0"), intercept(func(stream grpc.ServerStream, _ *grpc.StreamServerInfo) error {
		<-stream.Context().Done()
		return stream.Context().Err()
	}))
	plaintext := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
	r := startWith(t, Options{Address: server.Address, DialOptions: plaintext, Pod: "shop/caller"}, impatient)
	r.awaitNotReady("no configuration from the controller at " + server.Address + ": the server stopped answering")
	r.eventually("it subscribes again", func() bool { return r.Status().Streams >= 2 })
}

func TestTheOtherVariantIsTriedIfAServerLacksOne(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		server := xdstest.Serve(t, listen(t, "127.0.0.1:0"), intercept(func(_ grpc.ServerStream, info *grpc.StreamServerInfo) error {
			if strings.Contains(info.FullMethod, "Delta") == (features != "") {
				return status.Error(codes.Unimplemented, "not here")
			}
			return nil
		}))
		server.Set(xdstest.Service("web", web, backendA)...)
		r := start(t, xdstest.Bootstrap(server.Address, features))
		r.watch(web)
		r.await(web, backendA)
	})
}

func twoServers(first, second *xdstest.Server, features string) string {
	return fmt.Sprintf(`{"xds_servers": [%s, %s]}`, xdstest.PlaintextServer(first.Address, features), xdstest.PlaintextServer(second.Address, features))
}

func TestAFallbackServesUntilThePrimaryIsBack(t *testing.T) {
	xdstest.InBothVariants(t, func(t *testing.T, features string) {
		primary, endOutage := serveLater(t)
		primary.Set(xdstest.Service("web", web, backendA)...)
		fallback := serve(t)
		fallback.Set(xdstest.Service("web", web, backendB)...)
		r := start(t, twoServers(primary, fallback, features))
		r.watch(web)
		r.await(web, backendB)
		endOutage()
		r.await(web, backendA)
		r.eventually("the fallback is left", func() bool { return fallback.Seen().Open == 0 })
		r.wantHistory(web, backendB, backendA)
	})
}

func TestAFallbackIsUsedOnlyForWhatTheCacheLacks(t *testing.T) {
	t.Parallel()
	const other = "10.96.0.8:80"
	var refusals atomic.Int32
	freezer := &xdstest.Freezer{Listener: listen(t, "127.0.0.1:0")}
	primary := xdstest.Serve(t, freezer, intercept(func(grpc.ServerStream, *grpc.StreamServerInfo) error {
		if refusals.Load() != 0 {
			refusals.Add(1)
			return status.Error(codes.Unavailable, "starting")
		}
		return nil
	}))
	primary.Set(slices.Concat(largeMesh(), xdstest.Service("web", web, backendA), xdstest.Service("other", other, backendA))...)
	fallback := serve(t)
	fallback.Set(append(xdstest.Service("web", web, backendB), xdstest.Service("other", other, backendB)...)...)
	r := startWith(t, Options{Bootstrap: writeFile(t, twoServers(primary, fallback, ""))}, 5*impatient)
	r.watch(web)
	r.await(web, backendA)

	refusals.Store(1)
	freezer.Freeze()
	r.eventually("the primary has refused twice", func() bool { return refusals.Load() > 2 })
	if streams := fallback.Seen().Streams; streams != 0 {
		t.Errorf("the fallback had %d streams", streams)
	}
	r.watch(other)
	r.await(other, backendB)
}

func TestTheChannelUsesMutualTLSAndAToken(t *testing.T) {
	t.Parallel()
	root, stranger, dir := pkitest.NewRoot(t), pkitest.NewRoot(t), t.TempDir()
	roots := x509.NewCertPool()
	roots.AddCert(root.Chain[0])
	certificate := root.Leaf("spiffe://test/xds", func(c *x509.Certificate) { c.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)} })
	server := xdstest.Serve(t, listen(t, "127.0.0.1:0"),
		grpc.Creds(credentials.NewTLS(&tls.Config{
			Certificates: []tls.Certificate{certificate.TLS()}, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert,
		})),
		intercept(func(stream grpc.ServerStream, _ *grpc.StreamServerInfo) error {
			if got := metadata.ValueFromIncomingContext(stream.Context(), "authorization"); len(got) != 1 || got[0] != "Bearer secret" {
				return status.Errorf(codes.Unauthenticated, "got %q", got)
			}
			return nil
		}))
	server.Set(xdstest.Service("web", web, backendA)...)
	pkitest.WriteFile(t, filepath.Join(dir, "token"), []byte("secret\n"))
	bootstrap := func(address string) string {
		return fmt.Sprintf(`{"xds_servers": [{"server_uri": "dns:///%s", "channel_creds": [{"type": "google_default"}, {"type": "tls", "config": {
			"ca_certificate_file": "%[2]s/ca.crt", "certificate_file": "%[2]s/tls.crt", "private_key_file": "%[2]s/tls.key", "refresh_interval": "0.05s"}}],
			"call_creds": [{"type": "jwt_token_file", "config": {"jwt_token_file": "%[2]s/token"}}]}]}`, address, dir)
	}

	r := start(t, bootstrap(server.Address))
	r.watch(web)
	r.awaitNotReady("no such file")
	root.Leaf("spiffe://test/caller").WriteFolder(dir, stranger)
	r.awaitNotReady("unknown authority")
	root.Leaf("spiffe://test/caller").WriteFolder(dir, root)
	r.await(web, backendA)

	start(t, bootstrap(strings.Replace(server.Address, "127.0.0.1", "localhost", 1))).awaitNotReady("wanted to match localhost")
}

func TestAServerMayBeOnAUnixSocket(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("unix", filepath.Join(pkitest.ShortTempDir(t), "xds"))
	if err != nil {
		t.Fatal(err)
	}
	server := xdstest.Serve(t, listener)
	server.Set(xdstest.Service("web", web, backendA)...)
	r := start(t, xdstest.Bootstrap("unix://"+server.Address, ""))
	r.watch(web)
	r.await(web, backendA)
}
