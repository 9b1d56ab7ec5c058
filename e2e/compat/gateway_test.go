//go:build compat

package compat

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

// httpRoute returns a route for the Service web. Each rule is the inside of a mapping.
func httpRoute(name string, rules ...string) string {
	return `{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: ` + name + `},
  spec: {parentRefs: [{group: "", kind: Service, name: web}], rules: [{` + strings.Join(rules, "}, {") + "}]}}"
}

func TestAReleasedSidecarFollowsARouteOrFailsWhatItCannot(t *testing.T) {
	t.Parallel()
	l := newLab(t, today)
	pods := l.PodsOf(released.pod("old"), today.pod("new"), released.pod("web"), today.pod("canary"), today.pod("shadow"))
	old, current := pods[0], pods[1]
	var copies atomic.Int64
	pods[2].ServeWeb(httpPort)
	pods[2].ServeTCP(tcpPort, nil)
	pods[3].ServeWeb(httpPort)
	pods[4].ServeHandler(httpPort, func(http.ResponseWriter, *http.Request) { copies.Add(1) })
	// The route governs both ports, since nothing says that the second is not HTTP.
	web := inTurn(l, "web", []harness.Port{{Name: "http", Port: httpPort}, {Name: "other", Port: tcpPort}}, pods[2])
	inTurn(l, "canary", harness.Ports("http", httpPort, httpPort), pods[3])
	inTurn(l, "shadow", harness.Ports("http", httpPort, httpPort), pods[4])

	to := func(service string) string { return fmt.Sprintf("{name: %s, port: %d}", service, httpPort) }
	on := func(path string) string { return "matches: [{path: {value: " + path + "}}], " }
	rules := []string{
		on("/seen") + "backendRefs: [" + to("canary") + "], filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: share, value: 5%}]}}]",
		on("/split") + "backendRefs: [" + to("web") + ", " + to("canary") + "]",
		on("/rewrite") + "backendRefs: [" + to("canary") + "], filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: /seen}}}]",
		on("/redirect") + "filters: [{type: RequestRedirect, requestRedirect: {hostname: example.test}}]",
		on("/mirror") + "backendRefs: [" + to("web") + "], filters: [{type: RequestMirror, requestMirror: {backendRef: " + to("shadow") + "}}]",
		on("/gone") + "backendRefs: [" + to("gone") + "]",
	}
	l.WriteManifest("route.yaml", httpRoute("web", rules...))

	status := func(caller *harness.Pod, path string) int {
		conn := caller.Dial(web.Addr())
		defer conn.Close()
		fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: web\r\n\r\n", path)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		harness.Must(t, err)
		return response.StatusCode
	}
	for path, want := range map[string][2]int{
		"/rewrite": {503, 200}, "/redirect": {503, 302}, "/mirror": {200, 200}, "/gone": {503, 500}, "/splitting": {404, 404},
	} {
		if got := [2]int{status(old, path), status(current, path)}; got != want {
			t.Errorf("%s: the released sidecar and today's answered %v, want %v", path, got, want)
		}
	}
	harness.Eventually(t, func() error {
		if got := copies.Load(); got != 1 {
			return fmt.Errorf("%d requests were mirrored, want that of today's sidecar", got)
		}
		return nil
	})
	if log := l.Controller.Log(); !strings.Contains(log, "too old for a route") || !strings.Contains(log, "redirect and rewrite and mirror") {
		t.Error("the controller did not warn of the released sidecar")
	}
	for _, caller := range []*harness.Pod{old, current} {
		var seen testapp.Seen
		harness.Must(t, json.Unmarshal([]byte(caller.Get(web.URL("/seen")).Body), &seen))
		if seen.App != "canary" || seen.Header.Get("share") != "5%" {
			t.Errorf("from %s: %+v", caller.Name, seen)
		}
		if got := harness.Count(t, 60, caller.HTTP1Caller(web.URL("/split"))); got["web"] == 0 || got["canary"] == 0 {
			t.Errorf("from %s, an even split gave %v", caller.Name, got)
		}
	}

	// A rule for all requests must not take the connections that are not HTTP.
	l.WriteManifest("route.yaml", httpRoute("web", append(rules, "backendRefs: ["+to("canary")+"]")...))
	for _, caller := range []*harness.Pod{old, current} {
		harness.Eventually(t, func() error {
			if reply := caller.Get(web.URL("/splitting")); reply.Header.Get(testapp.NameHeader) != "canary" {
				return fmt.Errorf("%s does not follow the new rule: %+v", caller.Name, reply)
			}
			return nil
		})
		conn := caller.Dial(fmt.Sprint(web.IPs[0], ":", tcpPort))
		io.WriteString(conn, "\x00\x01")
		conn.CloseWrite()
		if reply, err := io.ReadAll(conn); string(reply) != "web\n\x00\x01" {
			t.Errorf("%s sent bytes that are not HTTP, and got %q, %v", caller.Name, reply, err)
		}
	}
	if refused := l.ControllerMetrics().Sum("outrigger_controller_nacks_total"); refused != 0 {
		t.Errorf("the sidecars refused %v responses", refused)
	}
}
