package xds

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

// discoveryWait is the least that a call takes if it waits for its address to become known.
const discoveryWait = 2 * time.Second

var strict = harness.Annotations{"mtls": "strict"}

// withRanges makes a lab whose sidecars know which addresses pods and Services are given.
func withRanges(t *testing.T) *harness.Lab {
	t.Helper()
	return harness.NewWith(t, harness.Options{ControllerArgs: []string{"--cluster-cidrs", "10.244.0.0/16,10.96.0.0/16"}})
}

// wantNoWait calls each URL on a new connection. A loaded machine may delay some calls, but a wait delays them all.
func wantNoWait(t *testing.T, caller, server *harness.Pod, urls ...string) {
	t.Helper()
	fastest := harness.Patience
	for _, url := range urls {
		began := time.Now()
		wantServedBy(t, caller.Get(url), server)
		fastest = min(fastest, time.Since(began))
	}
	if fastest >= discoveryWait {
		t.Errorf("every call of %s to %v waited; the fastest took %v", caller.Name, urls, fastest)
	}
}

var threePorts = []harness.Port{{Name: "http", Port: 80, Target: 8080}, {Name: "http-b", Port: 81, Target: 8080}, {Name: "http-c", Port: 82, Target: 8080}}

func urlsOf(host netip.Addr, ports ...uint16) (urls []string) {
	for _, port := range ports {
		urls = append(urls, "http://"+netip.AddrPortFrom(host, port).String())
	}
	return urls
}

func TestFirstCallsWhileTheControllerIsDown(t *testing.T) {
	t.Parallel()
	l := withRanges(t)
	pods := l.PodsOf(harness.PodSpec{Name: "permissive"}, harness.PodSpec{Name: "strict", Annotations: strict}, harness.PodSpec{Name: "web"})
	permissive, strictCaller, web := pods[0], pods[1], pods[2]
	web.ServeWeb(8080)
	service := l.Service(harness.ServiceSpec{Name: "web", Ports: threePorts}, web)
	killController(t, l, permissive, strictCaller)

	wantNoWait(t, permissive, web, urlsOf(service.IPs[0], 80, 81, 82)...)
	reply := strictCaller.Get(service.URL("/"))
	if reply.Status != http.StatusServiceUnavailable || reply.Header.Get("Outrigger-Error") != "controller-unreachable" {
		t.Errorf("the strict caller got %+v", reply)
	}
}

func TestAddressesInTheClustersRangesThatAreNoPods(t *testing.T) {
	t.Parallel()
	l := withRanges(t)
	host := func(name string) harness.PodSpec { return harness.PodSpec{Name: name, Unmeshed: true, Unlisted: true} }
	pods := l.PodsOf(harness.PodSpec{Name: "permissive"}, harness.PodSpec{Name: "strict", Annotations: strict},
		host("node"), host("database"), host("unlisted"), harness.PodSpec{Name: "web", Unmeshed: true})
	permissive, strictCaller, node, database, unlisted, web := pods[0], pods[1], pods[2], pods[3], pods[4], pods[5]
	for _, server := range pods[2:] {
		for port := range uint16(3) {
			server.ServeWeb(8080 + port)
		}
	}
	l.WriteManifest("hosts.yaml", fmt.Sprintf(`{kind: Node, apiVersion: v1, metadata: {name: other}, status: {addresses: [{type: InternalIP, address: %s}]}}
---
{kind: EndpointSlice, apiVersion: discovery.k8s.io/v1, metadata: {name: database}, addressType: IPv4, endpoints: [{addresses: [%s]}]}`, node.IP(), database.IP()))
	service := l.Service(harness.ServiceSpec{Name: "web", Ports: threePorts}, web)
	service.Edit(func(s *corev1.Service) {
		s.Labels = map[string]string{"service.kubernetes.io/service-proxy-name": "other"}
	})

	for _, caller := range []*harness.Pod{permissive, strictCaller} {
		wantNoWait(t, caller, node, urlsOf(node.IP(), 8080, 8081, 8082)...)
		wantNoWait(t, caller, database, urlsOf(database.IP(), 8080, 8081, 8082)...)
		wantNoWait(t, caller, web, urlsOf(service.IPs[0], 80, 81, 82)...)
	}

	// Nothing says what this one is. It may be a meshed pod that has not been reported.
	wantServedBy(t, permissive.Get(unlisted.URL(8080, "/")), unlisted)
	wantNoWait(t, permissive, unlisted, urlsOf(unlisted.IP(), 8080, 8080, 8080)...)
	if reply := strictCaller.Get(unlisted.URL(8080, "/")); reply.Header.Get("Outrigger-Error") != "unknown-address" {
		t.Errorf("the strict caller got %+v", reply)
	}
}

func TestCallsBegunWhileTheControllerIsPausedSurviveItsReturn(t *testing.T) {
	t.Parallel()
	t.Run("with the cluster's ranges", func(t *testing.T) { callAcrossAPause(t, withRanges) })
	t.Run("without", func(t *testing.T) { callAcrossAPause(t, func(t *testing.T) *harness.Lab { return harness.New(t) }) })
}

func callAcrossAPause(t *testing.T, newLab func(*testing.T) *harness.Lab) {
	t.Parallel()
	l := newLab(t)
	pods := l.PodsOf(harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "web"})
	caller, web := pods[0], pods[1]
	delivered, release := make(chan struct{}, 2), make(chan struct{})
	web.ServeHandler(8080, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			delivered <- struct{}{}
			select {
			case <-release:
			case <-r.Context().Done():
			}
		}
		web.App.ServeHTTP(w, r)
	})
	web.ServeTCP(9000, nil)
	service := l.Service(harness.ServiceSpec{Name: "web", Ports: []harness.Port{{Name: "http", Port: 80, Target: 8080}, {Name: "tcp", Port: 9000}}}, web)
	streamAddress := netip.AddrPortFrom(service.IPs[0], 9000).String()
	harness.Must(t, l.Controller.Signal(syscall.SIGSTOP))

	// Each client posts while the controller is paused, and makes its next request after it has returned.
	var clients sync.WaitGroup
	for name, client := range map[string]*http.Client{"HTTP/1": caller.HTTP1(), "HTTP/2": caller.HTTP2()} {
		clients.Go(func() {
			for _, method := range []string{http.MethodPost, http.MethodGet} {
				identity, err := identitySeen(t, client, method, service.URL("/seen"))
				if meshed := identity != ""; err != nil || meshed != (method == http.MethodGet) {
					t.Errorf("%s %s: the backend saw the identity %q, and the error is %v", name, method, identity, err)
				}
			}
		})
	}
	stream := caller.Dial(streamAddress)
	lines := bufio.NewReader(stream)
	_, err := lines.ReadString('\n')
	harness.Must(t, err)
	harness.Eventually(t, func() error {
		if len(delivered) != cap(delivered) {
			return fmt.Errorf("%d POSTs have arrived", len(delivered))
		}
		return nil
	})

	harness.Must(t, l.Controller.Signal(syscall.SIGCONT))
	caller.AwaitBackends(service.Addr(), web)
	caller.AwaitBackends(streamAddress, web)
	close(release)
	clients.Wait()
	_, _ = io.WriteString(stream, "still here\n")
	if echo, err := lines.ReadString('\n'); echo != "still here\n" {
		t.Fatalf("the TCP stream gave %q, %v", echo, err)
	}
	stream.Close()
	harness.Eventually(t, func() error {
		if n := caller.Metrics().Sum("outrigger_requests_total", `destination="passthrough-unknown"`); n != 3 {
			return fmt.Errorf("%v calls are counted as passed through, want the two POSTs and the stream", n)
		}
		return nil
	})
}

// identitySeen makes one request to testapp's /seen, and returns the caller's identity as the backend saw it.
func identitySeen(t *testing.T, client *http.Client, method, url string) (string, error) {
	request, err := http.NewRequestWithContext(harness.Context(t), method, url, strings.NewReader(""))
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "", err
	}
	var seen testapp.Seen
	if err := json.Unmarshal(body, &seen); err != nil {
		return "", fmt.Errorf("%s: %s", response.Status, body)
	}
	return seen.Header.Get("Outrigger-Client-Id"), nil
}
