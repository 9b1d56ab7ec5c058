package programs

import (
	"fmt"
	"strings"
	"testing"
)

// startNginx runs the given server blocks, of which one must listen on port.
func (h *host) startNginx(port uint16, servers string) {
	h.t.Helper()
	config := "daemon off; pid nginx.pid; events {}\nhttp {\naccess_log off;\n"
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		config += fmt.Sprintf("%s_temp_path %[1]s;\n", kind)
	}
	h.serve(port, "nginx", "-p", h.dir, "-e", "stderr", "-c", h.write("nginx.conf", config+servers+"\n}\n"))
}

func curl(args ...string) []string {
	return append([]string{"curl", "--silent", "--show-error", "--fail"}, args...)
}

func TestNginxAllowsAndLimitsByAddress(t *testing.T) {
	compare(t, []string{"nginx", "curl"}, func(t *testing.T, s *setup) {
		web, listed, stranger := s.server("web"), s.client("listed"), s.client("stranger")
		web.write("page", "page")
		locations := fmt.Sprintf(`root %s;
			location = /who      { return 200 "$remote_addr $server_addr"; }
			location = /listed   { allow %s; deny all; try_files /page =404; }
			location = /internal { allow 127.0.0.0/8; allow %s; deny all; try_files /page =404; }
			location = /once     { limit_req zone=callers; limit_req_status 429; try_files /page =404; }`, web.dir, listed.ip(), web.ip())
		web.startNginx(8082, fmt.Sprintf(`limit_req_zone $binary_remote_addr$http_host zone=callers:1m rate=1r/m;
			server { listen 8080; listen 8081; listen 8082 http2; %s }`, locations))

		for _, target := range []string{
			"http://" + s.service(web, "http", 8080) + ":8080",
			"http://" + web.Addr(8081),
			"--http2-prior-knowledge http://" + s.service(web, "http2", 8082) + ":8082",
		} {
			get := func(path string) []string { return curl(strings.Fields(target + path)...) }
			// The callers take turns, so a connection to nginx that they shared would show.
			for _, caller := range []*host{listed, stranger, listed} {
				caller.expect(caller.ip()+" "+web.ip(), get("/who")...)
			}
			listed.expect("page", get("/listed")...)
			stranger.expectRefusal("403", get("/listed")...)
			stranger.expectRefusal("403", get("/internal")...)
			listed.expect("page", get("/once")...)
			stranger.expect("page", get("/once")...)
			stranger.expectRefusal("429", get("/once")...)
		}
	})
}

// ingress-nginx declares its ports as HTTP, and behind a cloud's load balancer expects the PROXY protocol on them.
func TestNginxReadsThePROXYProtocolOnAPortNamedHTTP(t *testing.T) {
	compare(t, []string{"nginx", "curl"}, func(t *testing.T, s *setup) {
		web, callers := s.server("web"), []*host{s.client("one"), s.client("two")}
		web.startNginx(8080, `server { listen 8080 proxy_protocol; return 200 "$proxy_protocol_addr "; }`)
		url := "http://" + s.service(web, "http", 8080) + ":8080"
		for _, caller := range append(callers, callers...) {
			caller.expect(caller.ip()+" "+caller.ip(), curl("--haproxy-protocol", url, url)...)
		}
	})
}
