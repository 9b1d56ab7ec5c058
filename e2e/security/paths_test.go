package security

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

// Each server replies with the target as it arrived, and then with each path that code on it commonly goes by, one a line.
const (
	nginxPort, goPort, nodePort = 8001, 8002, 8003

	nginxConfig = `daemon off; master_process off; pid %[1]s/nginx.pid; events {}
http {
	access_log off; client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
	server { listen 8001; location / { return 200 "$request_uri\n$uri"; } }
}`

	nodeServer = `const url = require("url"), path = require("path");
require("http").createServer((request, reply) => {
	const readings = [
		() => new URL(request.url, "http://web").pathname,
		() => new URL("http://" + request.headers.host + request.url).pathname,
		() => url.parse(request.url).pathname,
		() => path.posix.normalize(decodeURIComponent(url.parse(request.url).pathname)),
		() => path.win32.normalize(decodeURIComponent(decodeURIComponent(url.parse(request.url).pathname))).replaceAll("\\", "/"),
	].flatMap((read) => { try { return [read()]; } catch { return []; } });
	reply.end([request.url, ...readings].join("\n"));
}).listen(8003);`
)

func goServer(w http.ResponseWriter, r *http.Request) {
	cleaned := path.Clean(r.URL.Path)
	if strings.HasSuffix(r.URL.Path, "/") && cleaned != "/" {
		cleaned += "/" // as ServeMux does
	}
	fmt.Fprintf(w, "%s\n%s\n%s\n%s", r.RequestURI, r.URL.Path, cleaned, new(url.URL).ResolveReference(&url.URL{Path: r.URL.Path}).Path)
}

func startServers(t *testing.T, l *harness.Lab, pod *harness.Pod) {
	dir := filepath.Join(l.Dir, pod.Name+"-nginx")
	harness.Must(t, os.Mkdir(dir, 0o755))
	config := filepath.Join(dir, "nginx.conf")
	harness.Must(t, lab.WriteFile(config, fmt.Appendf(nil, nginxConfig, dir)))
	pod.Spawn("nginx", "-e", "stderr", "-c", config)
	pod.Spawn("node", "--no-deprecation", "-e", nodeServer)
	pod.ServeHandler(goPort, goServer)
}

// pathPieces are what targets are made of: names, and all the ways we know to make servers disagree.
var pathPieces = strings.Fields(`/ / / / public public admin metrics search a . .. .. ../ ../admin %2e %2E%2e .%2e %2f %5c \ ; ;a=b %3b // %25 %252e %252f
	%00 %09 %20 + %3f ? # %23 %c0%ae %e2%80%a5 é %73earch %70ublic SEARCH ~ : @ * http://web`)

func drawTarget(t *rapid.T) string {
	start := rapid.SampledFrom([]string{"/public/", "/public/", "/public", "/metrics", "/search", "/", ""}).Draw(t, "start")
	return start + strings.Join(rapid.SliceOfN(rapid.SampledFrom(pathPieces), 0, 6).Draw(t, "pieces"), "")
}

// readings returns what a server made of a target, or nothing if it or a sidecar refused the request.
func readings(caller *harness.Pod, address, target, host string) []string {
	text, _ := caller.Exchange(address, "GET "+target+" HTTP/1.1\r\nHost: "+host+"\r\nConnection: close\r\n\r\n") // a refusal may end in a reset
	reply, unreadable := http.ReadResponse(bufio.NewReader(strings.NewReader(text)), nil)
	if unreadable != nil || reply.StatusCode != http.StatusOK {
		return nil
	}
	body, _ := io.ReadAll(reply.Body)
	return strings.Split(string(body), "\n")
}

func isAllowedPath(path string) bool {
	return path == "/metrics" || strings.HasPrefix(path, "/public/")
}

// Run it for longer with -rapid.checks=20000.
func TestNoServerReadsAnAdmittedPathAsOneThatTheRulesKeepFromTheCaller(t *testing.T) {
	t.Parallel()
	harness.Need(t, "nginx", "node")
	l := harness.New(t)
	pods := l.PodsOf(meshed("allowed"), meshed("limited"), unmeshed("outsider"), unmeshed("bare"), harness.PodSpec{Name: "web", Annotations: harness.Annotations{
		"allow":      "[{from: [default/allowed, 0.0.0.0/0], paths: [/metrics, /public/*]}, {from: default/limited}]",
		"rate-limit": "{from: default/limited, paths: [/search], rate: 0/s}",
	}})
	allowed, limited, outsider, bare, web := pods[0], pods[1], pods[2], pods[3], pods[4]
	startServers(t, l, bare)
	startServers(t, l, web)
	ports := []uint16{nginxPort, goPort, nodePort}
	for _, port := range ports {
		// With no sidecar the same servers do leave /public/, so the property is one that could fail.
		harness.Eventually(t, func() error {
			escaping := readings(outsider, bare.Addr(port), "/public/%2e%2e/admin", "web")
			admitted := readings(allowed, web.Addr(port), "/public/a%20b", "web")
			if !slices.Contains(escaping, "/admin") || len(admitted) < 2 {
				return fmt.Errorf("port %d reads %q and %q", port, escaping, admitted)
			}
			return nil
		})
	}
	rapid.Check(t, func(t *rapid.T) {
		target, host := drawTarget(t), rapid.SampledFrom([]string{"web", "web", "web", "web/admin?", "web/search#", ""}).Draw(t, "host")
		for _, port := range ports {
			for caller, isFine := range map[*harness.Pod]func(string) bool{
				allowed: isAllowedPath, outsider: isAllowedPath, limited: func(path string) bool { return path != "/search" },
			} {
				paths := readings(caller, web.Addr(port), target, host)
				if len(paths) > 0 && (paths[0] != target || slices.ContainsFunc(paths[1:], func(p string) bool { return !isFine(p) })) {
					t.Fatalf("%s sent %q to port %d, which read %q", caller.Name, target, port, paths)
				}
			}
		}
	})
}
