package kubelet

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/probe"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const probePath = probe.PathPrefix + "app/readiness"

func listen(t *testing.T, address string) (net.Listener, uint16) {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener, portOf(listener)
}

func portOf(listener net.Listener) uint16 { return uint16(listener.Addr().(*net.TCPAddr).Port) }

// ask calls a server with these options as the kubelet would. No reply at all is status 0.
func ask(t *testing.T, options Options, path string, header http.Header) (status int, body string) {
	t.Helper()
	options.Log = zap.NewNop()
	options.Metrics = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "up 1\n") })
	server := httptest.NewServer(New(options))
	defer server.Close()
	request, _ := http.NewRequest(http.MethodGet, server.URL+path, nil)
	request.Header = header
	response, err := server.Client().Do(request)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func TestOwnRoutesSayWhy(t *testing.T) {
	well := Options{Blockers: func() []string { return nil }, Live: func(context.Context) error { return nil }}
	ill := Options{
		Blockers: func() []string { return []string{"certificate: expired", "redirects: missing"} },
		Live:     func(context.Context) error { return errors.New("the loop is stuck") },
	}
	for _, c := range []struct {
		options Options
		path    string
		status  int
		body    string
	}{
		{well, probe.ReadyPath, 200, "ready\n"},
		{ill, probe.ReadyPath, 503, "certificate: expired\nredirects: missing\n"},
		{ill, probe.FeaturesPath, 200, "routes\n"},
		{well, probe.LivePath, 200, "live\n"},
		{ill, probe.LivePath, 503, "the loop is stuck\n"},
		{ill, probe.MetricsPath, 200, "up 1\n"},
		{well, probePath, 404, "404 page not found\n"},
	} {
		if status, body := ask(t, c.options, c.path, nil); status != c.status || body != c.body {
			t.Errorf("%s: %d %q, want %d %q", c.path, status, body, c.status, c.body)
		}
	}
}

func application(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/ok":
		io.WriteString(w, "a secret")
	case "/moved":
		http.Redirect(w, r, "/broken", http.StatusFound)
	case "/away":
		http.Redirect(w, r, "http://localhost:1/", http.StatusFound)
	case "/loop":
		http.Redirect(w, r, "/loop", http.StatusFound)
	case "/cut":
		w.Header().Set("Content-Length", "10")
	case "/hang":
		<-r.Context().Done()
	case "/anonymous":
		if r.Header.Get("Authorization") != "" {
			w.WriteHeader(http.StatusForbidden)
		}
	default:
		http.Error(w, "a stack trace", http.StatusInternalServerError)
	}
}

func TestProbesGiveTheKubeletsVerdictAndNothingMore(t *testing.T) {
	plain, secure := httptest.NewServer(http.HandlerFunc(application)), httptest.NewTLSServer(http.HandlerFunc(application))
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	web, tlsWeb := portOf(plain.Listener), portOf(secure.Listener)

	rpcListener, rpc := listen(t, "127.0.0.1:0")
	rpcServer, checks := grpc.NewServer(), grpchealth.NewServer()
	checks.SetServingStatus("down", healthpb.HealthCheckResponse_NOT_SERVING)
	healthpb.RegisterHealthServer(rpcServer, checks)
	go rpcServer.Serve(rpcListener)
	t.Cleanup(rpcServer.Stop)

	// The kubelet dials 127.0.0.1 here, where nothing listens on this port.
	_, elsewhere := listen(t, "127.0.0.2:0")

	const patient = 30
	for name, c := range map[string]struct {
		probe probe.Probe
		want  int
	}{
		"healthy":                  {probe.Probe{Protocol: probe.HTTP, Port: web, Path: "/ok", TimeoutSeconds: patient}, 200},
		"path with no slash":       {probe.Probe{Protocol: probe.HTTP, Port: web, Path: "ok?a=b", TimeoutSeconds: patient}, 200},
		"broken":                   {probe.Probe{Protocol: probe.HTTP, Port: web, Path: "/broken", TimeoutSeconds: patient}, 500},
		"redirect within the pod":  {probe.Probe{Protocol: probe.HTTP, Port: web, Path: "/moved", TimeoutSeconds: patient}, 500},
		"redirect to another host": {probe.Probe{Protocol: probe.HTTP, Port: web, Path: "/away", TimeoutSeconds: patient}, 302},
		"redirect loop":            {probe.Probe{Protocol: probe.HTTP, Port: web, Path: "/loop", TimeoutSeconds: patient}, 503},
		"cut body":                 {probe.Probe{Protocol: probe.HTTP, Port: web, Path: "/cut", TimeoutSeconds: patient}, 503},
		"no reply in time":         {probe.Probe{Protocol: probe.HTTP, Port: web, Path: "/hang"}, 503},
		"self-signed HTTPS":        {probe.Probe{Protocol: probe.HTTPS, Port: tlsWeb, Path: "/ok", TimeoutSeconds: patient}, 200},
		"HTTPS to a plain port":    {probe.Probe{Protocol: probe.HTTPS, Port: web, Path: "/ok", TimeoutSeconds: patient}, 503},
		"open TCP port":            {probe.Probe{Protocol: probe.TCP, Port: web, TimeoutSeconds: patient}, 200},
		"bound to another address": {probe.Probe{Protocol: probe.TCP, Port: elsewhere, TimeoutSeconds: patient}, 503},
		"gRPC serving":             {probe.Probe{Protocol: probe.GRPC, Port: rpc, TimeoutSeconds: patient}, 200},
		"gRPC not serving":         {probe.Probe{Protocol: probe.GRPC, Port: rpc, Service: "down", TimeoutSeconds: patient}, 503},
		"gRPC unknown service":     {probe.Probe{Protocol: probe.GRPC, Port: rpc, Service: "other", TimeoutSeconds: patient}, 503},
		"gRPC closed port":         {probe.Probe{Protocol: probe.GRPC, Port: elsewhere}, 503},
		"hook with any reply":      {probe.Probe{Protocol: probe.HTTP, Port: web, Path: "/broken", Hook: true}, 500},
		"hook with no reply":       {probe.Probe{Protocol: probe.HTTP, Port: elsewhere, Hook: true}, 0},
		"HTTPS hook falls back":    {probe.Probe{Protocol: probe.HTTPS, Port: web, Path: "/anonymous", Headers: []probe.Header{{Name: "Authorization", Value: "x"}}, Hook: true}, 200},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if status, body := ask(t, Options{Probes: probe.Probes{probePath: c.probe}}, probePath, nil); status != c.want || body != "" {
				t.Errorf("got %d %q, want %d and no body", status, body, c.want)
			}
		})
	}
}

func TestCallerCannotShapeAProbe(t *testing.T) {
	seen := make(chan *http.Request, 1)
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { seen <- r }))
	defer app.Close()
	options := Options{Probes: probe.Probes{probePath: {
		Protocol: probe.HTTP, Port: portOf(app.Listener), Path: "/up%2Fx?deep=1", TimeoutSeconds: 30,
		Headers: []probe.Header{{Name: "host", Value: "shop.example"}, {Name: "X-Tag", Value: "a"}, {Name: "X-Tag", Value: "b"}},
	}}}
	for agent, passed := range map[string]string{"kube-probe/1.34": "kube-probe/1.34", "kube-probe/1.34 and more": "kube-probe/outrigger"} {
		ask(t, options, probePath+"?deep=2", http.Header{"User-Agent": {agent}, "X-Tag": {"c"}, "Outrigger-Client-Id": {"someone"}})
		got := <-seen
		want := http.Header{"User-Agent": {passed}, "Accept": {"*/*"}, "X-Tag": {"a", "b"}, "Connection": {"close"}}
		if diff := cmp.Diff(want, got.Header); diff != "" || got.Host != "shop.example" || got.RequestURI != "/up%2Fx?deep=1" {
			t.Errorf("the application got %s%s\n%s", got.Host, got.RequestURI, diff)
		}
	}
}
