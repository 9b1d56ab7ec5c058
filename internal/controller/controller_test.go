package controller_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/xds"

	"github.com/outrigger-mesh/outrigger/internal/controller"
	"github.com/outrigger-mesh/outrigger/internal/controller/ca"
	"github.com/outrigger-mesh/outrigger/internal/identity/certrpc"
	"github.com/outrigger-mesh/outrigger/internal/identity/enroll"
)

func TestMain(m *testing.M) {
	// grpc-go starts this when it parses a bootstrap file, and offers no way to stop it.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("google.golang.org/grpc/credentials/tls/certprovider/pemfile.(*watcher).run"))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path string, content []byte) string {
	t.Helper()
	check(t, os.WriteFile(path+".new", content, 0o600))
	check(t, os.Rename(path+".new", path))
	return path
}

func newController(t *testing.T, args ...string) (*controller.Controller, error) {
	var config controller.Config
	flags := pflag.NewFlagSet("controller", pflag.ContinueOnError)
	config.AddFlags(flags)
	check(t, flags.Parse(append([]string{"--xds-listen=127.0.0.1:0", "--webhook-listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"}, args...)))
	return controller.New(t.Context(), config, zap.NewNop())
}

func run(t *testing.T, args ...string) *controller.Controller {
	controller, err := newController(t, args...)
	check(t, err)
	done := make(chan error)
	go func() { done <- controller.Run(t.Context()) }()
	t.Cleanup(func() { check(t, <-done) })
	return controller
}

func get(t *testing.T, controller *controller.Controller, path string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + controller.MetricsAddress().String() + path)
	check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	return string(body)
}

// bootstrap has the controller sign a certificate for the pod default/client, and returns gRPC's configuration.
func bootstrap(ctx context.Context, t *testing.T, address, caDir string) []byte {
	dir, roots := t.TempDir(), filepath.Join(caDir, "ca.crt")
	folder, err := ca.OpenFolder(caDir)
	check(t, err)
	token, err := folder.Tokens().Mint("default", "client", time.Hour)
	check(t, err)
	conn, err := grpc.NewClient(address, enroll.Config{CAFile: roots, TokenFile: write(t, filepath.Join(dir, "token"), []byte(token))}.DialOptions()...)
	check(t, err)
	defer conn.Close()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	check(t, err)
	chain, err := certrpc.Sign(ctx, conn, request)
	check(t, err)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	return fmt.Appendf(nil, `{"node": {"id": "stock"}, "xds_servers": [{"server_uri": %q, "server_features": ["xds_v3"],
		"channel_creds": [{"type": "tls", "config": {"ca_certificate_file": %q, "certificate_file": %q, "private_key_file": %q}}]}]}`,
		address, roots,
		write(t, filepath.Join(dir, "tls.crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: chain[0].Raw})),
		write(t, filepath.Join(dir, "tls.key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes})))
}

func startBackend(t *testing.T) (port int) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(listener) })
	t.Cleanup(func() { server.Stop(); serving.Wait() })
	return listener.Addr().(*net.TCPAddr).Port
}

func TestAStockGRPCClientBalancesOverAService(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	manifests, caDir := t.TempDir(), t.TempDir()
	ports := []int{startBackend(t), startBackend(t), startBackend(t)}
	publish := func(ports ...int) {
		text := "{kind: Pod, metadata: {name: client}}\n---\n{kind: Service, metadata: {name: web}, spec: {clusterIP: 10.96.0.1, ports: [{port: 80}]}}"
		for i, port := range ports {
			text += fmt.Sprintf("\n---\n{kind: EndpointSlice, metadata: {name: web-%d, labels: {kubernetes.io/service-name: web}},"+
				" ports: [{port: %d}], endpoints: [{addresses: [127.0.0.1], zone: zone-%d}]}", i, port, i%2)
		}
		write(t, filepath.Join(manifests, "mesh.yaml"), []byte(text))
	}
	publish(ports...)
	controller := run(t, "--manifests", manifests, "--ca-dir", caDir)
	resolver, err := xds.NewXDSResolverWithConfigForTesting(bootstrap(ctx, t, controller.XDSAddress().String(), caDir))
	check(t, err)
	conn, err := grpc.NewClient("xds:///web.default.svc.cluster.local:80", grpc.WithResolvers(resolver), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	defer conn.Close()

	// call returns the number of calls that each backend answered.
	call := func(calls int) (map[int]int, error) {
		answered := map[int]int{}
		for range calls {
			var backend peer.Peer
			if _, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.Peer(&backend)); err != nil {
				return nil, err
			}
			answered[backend.Addr.(*net.TCPAddr).Port]++
		}
		return answered, nil
	}
	awaitBackends := func(count int) {
		for answered := map[int]int(nil); len(answered) != count; {
			answered, err = call(60)
			check(t, err)
		}
	}
	awaitBackends(3)
	// Zones are drawn at random. A backend alone in its zone would get 750 if they weighed the same.
	answered, err := call(1500)
	check(t, err)
	for _, port := range ports {
		if answered[port] < 380 || answered[port] > 620 {
			t.Errorf("1500 calls were shared out as %v", answered)
		}
	}
	publish(ports[0], ports[2])
	awaitBackends(2)
	publish()
	for err == nil {
		_, err = call(1)
	}
	check(t, ctx.Err())

	metrics := get(t, controller, "/metrics")
	for _, want := range []string{`sidecars{version="other"} 1`, `certificate_requests_total{code="OK"} 1`, `objects{kind="Service"} 1`,
		`nacks_total{type="listener"} 0`, `nacks_total{type="route"} 0`, `nacks_total{type="cluster"} 0`, `nacks_total{type="assignment"} 0`} {
		if !strings.Contains(metrics, "\noutrigger_controller_"+want+"\n") {
			t.Errorf("the metrics lack %s", want)
		}
	}
}

func TestMistakesOnTheCommandLineAreNamed(t *testing.T) {
	dir := t.TempDir()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	folder := []string{"--manifests", dir, "--ca-dir", t.TempDir()}
	for want, args := range map[string][]string{
		"--manifests needs --ca-dir": {"--manifests", dir},
		"--ca-dir needs --manifests": {"--ca-dir", dir},
		"choose one":                 append([]string{"--kubeconfig", "x"}, folder...),
		"absent: no such file":       {"--manifests", filepath.Join(dir, "absent"), "--ca-dir", dir},
		"read kubeconfig":            {"--kubeconfig", filepath.Join(dir, "absent")},
		"--cluster-cidrs":            append([]string{"--cluster-cidrs", "10.0.0.0/33"}, folder...),
		"--metrics-listen":           append([]string{"--metrics-listen", taken.Addr().String()}, folder...),
	} {
		if _, err := newController(t, args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", args, err, want)
		}
	}
}
