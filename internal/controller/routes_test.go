package controller_test

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/xds"
)

func TestAStockGRPCClientFollowsRoutes(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	manifests, caDir := t.TempDir(), t.TempDir()
	names := map[int]string{}
	mesh := "{kind: Pod, metadata: {name: client}}\n---\n{kind: Service, metadata: {name: web}, spec: {clusterIP: 10.96.0.1, ports: [{port: 80}]}}"
	for _, name := range []string{"stable", "canary"} {
		port := startBackend(t)
		names[port] = name
		mesh += fmt.Sprintf("\n---\n{kind: Service, metadata: {name: %s}, spec: {clusterIP: 10.96.1.%d, ports: [{port: 80}]}}"+
			"\n---\n{kind: EndpointSlice, metadata: {name: %[1]s}, ports: [{port: %[3]d}], endpoints: [{addresses: [127.0.0.1]}]}", name, len(names), port)
	}
	write(t, filepath.Join(manifests, "mesh.yaml"), []byte(mesh))
	publish := func(kind, rules string) {
		write(t, filepath.Join(manifests, "route.yaml"), fmt.Appendf(nil,
			`{kind: %s, metadata: {name: web}, spec: {parentRefs: [{group: "", kind: Service, name: web}], rules: [%s]}}`, kind, rules))
	}
	publish("GRPCRoute", `
		{matches: [{method: {service: grpc.health.v1.Health}}], backendRefs: [{name: stable, port: 80, weight: 80}, {name: canary, port: 80, weight: 20}]},
		{matches: [{method: {service: grpc.health.v1.Health}, headers: [{name: to, value: canary}]}], backendRefs: [{name: canary, port: 80}]},
		{matches: [{method: {service: grpc.health.v1.Health, method: Check}, headers: [{name: to, value: gone}]}], backendRefs: [{name: gone, port: 80}]}`)
	controller := run(t, "--manifests", manifests, "--ca-dir", caDir)
	resolver, err := xds.NewXDSResolverWithConfigForTesting(bootstrap(ctx, t, controller.XDSAddress().String(), caDir))
	check(t, err)
	conn, err := grpc.NewClient("xds:///web.default.svc.cluster.local:80", grpc.WithResolvers(resolver), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	defer conn.Close()

	// call counts the calls by the backend that answered, or by their error's code.
	call := func(calls int, to string) map[string]int {
		answers := map[string]int{}
		for range calls {
			var backend peer.Peer
			_, err := grpc_health_v1.NewHealthClient(conn).Check(metadata.AppendToOutgoingContext(ctx, "to", to), &grpc_health_v1.HealthCheckRequest{}, grpc.Peer(&backend))
			check(t, ctx.Err())
			if err != nil {
				answers[status.Code(err).String()]++
			} else {
				answers[names[backend.Addr.(*net.TCPAddr).Port]]++
			}
		}
		return answers
	}
	if got := call(1000, "any"); got["canary"] < 120 || got["canary"] > 280 || got["canary"]+got["stable"] != 1000 {
		t.Errorf("a split of 80 to 20 gave %v", got)
	}
	for to, want := range map[string]string{"canary": "canary", "gone": codes.Unavailable.String()} {
		if got := call(20, to); got[want] != 20 {
			t.Errorf("calls for %s gave %v", to, got)
		}
	}

	// The client would refuse all of this if one field were not to its liking.
	publish("HTTPRoute", `
		{matches: [{path: {value: /grpc.health.v1.Health}, method: POST}], backendRefs: [{name: canary, port: 80}], timeouts: {request: 1m}, retry: {attempts: 0}},
		{matches: [{path: {value: /old}}], filters: [{type: RequestRedirect, requestRedirect: {}}]},
		{matches: [{queryParams: [{name: a, value: b}]}], backendRefs: [{name: stable, port: 80}]},
		{backendRefs: [{name: stable, port: 80}], retry: {codes: [503], backoff: 0s}}`)
	for got := map[string]int(nil); got["canary"] != 50; {
		got = call(50, "any")
		if got["canary"]+got["stable"] != 50 {
			t.Fatalf("while the route changed: %v", got)
		}
	}
	if metrics := get(t, controller, "/metrics"); !strings.Contains(metrics, `nacks_total{type="route"} 0`) {
		t.Error("the client refused a route configuration")
	}
}
