package interception

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/intercept"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

// connect is what `nc -z` does: it connects, and closes without a word.
func connect(t *testing.T, from *harness.Pod, address string) error {
	conn, err := from.DialContext(harness.Context(t), "tcp", address)
	if err == nil {
		conn.Close()
	}
	return err
}

func expectRefused(t *testing.T, from *harness.Pod, address string) {
	t.Helper()
	if err := connect(t, from, address); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("%s connected to %s and got %v, want a refusal", from.Name, address, err)
	}
}

// expectStillRefused goes on for longer than the kernel remembers a refusal that is not renewed.
func expectStillRefused(t *testing.T, from *harness.Pod, addresses ...string) {
	t.Helper()
	for end := time.Now().Add(intercept.RefusalLifetime + time.Second); time.Now().Before(end) && !t.Failed(); time.Sleep(100 * time.Millisecond) {
		for _, address := range addresses {
			expectRefused(t, from, address)
		}
	}
}

func awaitRefused(t *testing.T, from *harness.Pod, address string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if err := connect(t, from, address); !errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("%s connected to %s and got %w, want a refusal", from.Name, address, err)
		}
		return nil
	})
}

func awaitGreeting(t *testing.T, from *harness.Pod, address, want string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if got, err := greeting(t.Context(), from, address); got != want {
			return fmt.Errorf("%s dialled %s and heard %q: %w", from.Name, address, got, err)
		}
		return nil
	})
}

func TestAWaitForAServiceLastsUntilItHasAnEndpoint(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	db := l.Pod(harness.PodSpec{Name: "db", Stack: harness.DualStack, Annotations: strict})
	db.ServeTCP(5432, nil)
	service := l.Service(harness.ServiceSpec{Name: "db", Stack: harness.DualStack, Ports: harness.Ports("", 5432, 5432)})
	caller := l.Pod(harness.PodSpec{Name: "caller", Stack: harness.DualStack})
	addresses := []string{at(service.IPs[0], 5432), at(service.IPs[1], 5432)}
	expectStillRefused(t, caller, addresses...)

	// The sidecar sees none of those attempts, and must still be able to say why they fail.
	harness.Eventually(t, func() error {
		if status := caller.Status(); !hasFinding(status, api.NoEndpoints, "") {
			return fmt.Errorf("status finds %v", status.Findings)
		}
		return nil
	})
	if steps := strings.Join(caller.Explain(addresses[0]).Steps, "\n"); !strings.Contains(steps, "A new connection is refused: it has no endpoints") {
		t.Errorf("explain says:\n%s", steps)
	}

	service.SetBackends(db)
	for _, address := range addresses {
		// The pod is strict, so a greeting came over mutual TLS.
		awaitGreeting(t, caller, address, db.Name)
	}
	service.SetBackends()
	awaitRefused(t, caller, addresses[0])
}

func TestAPortOnWhichTheApplicationDoesNotListenRefuses(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "app", Stack: harness.DualStack}, harness.PodSpec{Name: "plain", Stack: harness.DualStack, Unmeshed: true})
	app, plain := pods[0], pods[1]
	app.Listen("127.0.0.1:5433")
	app.Listen("[::1]:5433")
	for _, ip := range app.IPs {
		expectRefused(t, plain, at(ip, 5432))
		expectRefused(t, plain, at(ip, 5433))
	}
	listener := app.Listen(":5432")
	for _, ip := range app.IPs {
		harness.Must(t, connect(t, plain, at(ip, 5432)))
	}
	listener.Close()
	expectRefused(t, plain, app.Addr(5432))
}

// libpq tries the next host only if connect fails: a reset after that is final.
func TestAClientWithAListOfHostsGetsPastOneThatIsDown(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "a"}, harness.PodSpec{Name: "b"}, harness.PodSpec{Name: "meshed"}, harness.PodSpec{Name: "plain", Unmeshed: true})
	a, b, meshed, plain := pods[0], pods[1], pods[2], pods[3]
	b.ServeTCP(5432, nil)
	session := func(from *harness.Pod) (name string) {
		for _, host := range []*harness.Pod{a, b} {
			conn, err := from.DialContext(harness.Context(t), "tcp", host.Addr(5432))
			if errors.Is(err, syscall.ECONNREFUSED) {
				continue
			}
			if err == nil {
				conn.Write([]byte{0, 0, 0, 8, 4, 210, 22, 47}) // SSLRequest
				fmt.Fscanln(conn, &name)
				conn.Close()
			}
			break
		}
		return name
	}
	if got := session(plain); got != b.Name {
		t.Errorf("an unmeshed client reached %q", got)
	}
	session(meshed)
	if got := session(meshed); got != b.Name {
		t.Errorf("at its second try, a meshed client reached %q", got)
	}
}

func TestAnyDestinationRefusesFromTheSecondAttemptUntilItIsBack(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "caller", Stack: harness.DualStack}, harness.PodSpec{Name: "meshed", Annotations: strict},
		harness.PodSpec{Name: "plain", Unmeshed: true}, harness.PodSpec{Name: "host", Stack: harness.DualStack, Outside: true},
		harness.PodSpec{Name: "far", Namespace: "other"})
	caller, meshed, plain, host, far := pods[0], pods[1], pods[2], pods[3], pods[4]
	// Conntrack remembers a first attempt that was reset, and would pass a later one that drew the same source port.
	harness.Must(t, caller.Sysctl("netfilter/nf_conntrack_tcp_timeout_close", "0"))
	deaf := l.Service(harness.ServiceSpec{Name: "deaf", Ports: harness.Ports("tcp", 7000, 7000)}, meshed)
	empty := l.Service(harness.ServiceSpec{Name: "empty", Namespace: "other", Ports: harness.Ports("tcp", 7000, 7000)})
	servers := map[string]*harness.Pod{
		meshed.Addr(7000): meshed, plain.Addr(7000): plain, at(host.IPs[0], 7000): host, at(host.IPs[1], 7000): host,
		deaf.Addr(): meshed, empty.Addr(): far,
	}
	var addresses []string
	for address := range servers {
		// On a busy machine a first call can outlast the wait for the controller, and go to kube-proxy.
		harness.Eventually(t, func() error {
			if caller.Explain(address).Destination.Kind == "unknown" {
				return fmt.Errorf("the controller has not described %s", address)
			}
			return nil
		})
		if _, err := greeting(t.Context(), caller, address); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the first attempt at %s got %v", address, err)
		}
		expectRefused(t, caller, address)
		addresses = append(addresses, address)
	}
	expectStillRefused(t, caller, addresses...)
	if steps := strings.Join(caller.Explain(host.Addr(7000)).Steps, "\n"); !strings.Contains(steps, "A new connection is refused: connect to "+host.Addr(7000)) {
		t.Errorf("explain says:\n%s", steps)
	}
	if status := caller.Status(); !hasFinding(status, api.ConnectionsRefused, host.Addr(7000)) {
		t.Errorf("status finds %v", status.Findings)
	}

	// Only the port that is down is refused.
	host.ServeTCP(7001, nil)
	if got, err := greeting(t.Context(), caller, host.Addr(7001)); got != host.Name {
		t.Errorf("another port said %q: %v", got, err)
	}
	for _, pod := range pods[1:] {
		pod.ServeTCP(7000, nil)
	}
	empty.SetBackends(far)
	for address, server := range servers {
		awaitGreeting(t, caller, address, server.Name)
	}
}

func TestAConnectToWhatDropsPacketsWaitsAsItDoesWithNoSidecar(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "caller", Stack: harness.DualStack}, harness.PodSpec{Name: "plain", Stack: harness.DualStack, Unmeshed: true},
		harness.PodSpec{Name: "web", Stack: harness.DualStack, Unmeshed: true})
	callers, web := pods[:2], pods[2]
	web.ServeWeb(8080)
	service := l.Service(harness.ServiceSpec{Name: "web", Stack: harness.DualStack, Ports: harness.Ports("http", 80, 8080)}, web)
	filter := func(verb string) {
		for _, program := range []string{"iptables", "ip6tables"} {
			web.Exec(program, verb, "INPUT", "-p", "tcp", "--dport", "8080", "-j", "DROP")
		}
	}
	filter("-I")
	for _, ip := range service.IPs {
		harness.Must(t, connect(t, callers[0], at(ip, 80))) // which is how the sidecar learns of it
	}
	var waits sync.WaitGroup
	for _, ip := range service.IPs {
		for _, caller := range callers {
			harness.Eventually(t, func() error {
				ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
				defer cancel()
				conn, err := caller.DialContext(ctx, "tcp", at(ip, 80))
				if err == nil {
					conn.Close()
				}
				if dial, ok := errors.AsType[net.Error](err); !ok || !dial.Timeout() {
					return fmt.Errorf("%s got %w, want its connect to time out", caller.Name, err)
				}
				return nil
			})
			waits.Go(func() {
				if got, err := caller.HTTP1Caller("http://" + at(ip, 80))(harness.Context(t)); got != web.Name {
					t.Errorf("%s began to call %s while it was silent, and heard %q: %v", caller.Name, ip, got, err)
				}
			})
		}
	}
	time.Sleep(500 * time.Millisecond) // so that the last of them has lost a SYN too
	filter("-D")
	waits.Wait()
}

// The sidecar dials an HTTP port only when a request comes, and a port check sends none.
func TestAPortCheckOfAnHTTPServiceLearnsThatItIsDown(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "web"})
	caller, web := pods[0], pods[1]
	service := l.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("http", 80, 8080)}, web)
	harness.Must(t, connect(t, caller, service.Addr()))
	harness.Eventually(t, func() error {
		if status := caller.Status(); !hasFinding(status, api.ConnectionsRefused, service.Addr()) {
			return fmt.Errorf("status finds %v", status.Findings)
		}
		return nil
	})
	expectRefused(t, caller, service.Addr())
	web.ServeWeb(8080)
	harness.Eventually(t, func() error { return connect(t, caller, service.Addr()) })
}

func TestOneStrayFailedDialClosesNothingAndProbesReachNoApplication(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "host", Outside: true})
	caller, host := pods[0], pods[1]
	var accepted atomic.Int32
	host.ServeTCP(25, func(conn *net.TCPConn) {
		accepted.Add(1)
		fmt.Fprintln(conn, host.Name)
	})
	// The first SYN of every thousand is refused.
	host.Exec("iptables", "-A", "INPUT", "-p", "tcp", "--syn", "-m", "statistic", "--mode", "nth", "--every", "1000", "--packet", "0", "-j", "REJECT", "--reject-with", "tcp-reset")
	if _, err := greeting(t.Context(), caller, host.Addr(25)); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("the dial that was to fail got %v", err)
	}
	const calls = 20
	for range calls {
		if got, err := greeting(t.Context(), caller, host.Addr(25)); got != host.Name {
			t.Fatalf("after one failed dial, the host said %q: %v", got, err)
		}
	}
	if got := accepted.Load(); got != calls {
		t.Errorf("the server accepted %d connections for %d calls", got, calls)
	}
}

func TestARequestOnAnOpenConnectionIsStillToldWhy(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "web"})
	caller, web := pods[0], pods[1]
	web.ServeWeb(8080)
	service := l.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("http", 80, 8080)}, web)
	client := caller.HTTP1()
	get := func() *http.Response {
		response, err := client.Get(service.URL("/"))
		harness.Must(t, err)
		io.Copy(io.Discard, response.Body)
		response.Body.Close()
		return response
	}
	get()
	service.SetBackends()
	awaitRefused(t, caller, service.Addr())
	if response := get(); response.StatusCode != http.StatusServiceUnavailable || response.Header.Get("Outrigger-Error") != "no-endpoints" {
		t.Errorf("got %s with %v", response.Status, response.Header)
	}
}

func TestNoServiceStaysRefusedOnTheWordOfAControllerThatIsGone(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	service := l.Service(harness.ServiceSpec{Name: "db", Ports: harness.Ports("tcp", 5432, 5432)})
	caller := l.Pod(harness.PodSpec{Name: "caller"})
	expectRefused(t, caller, service.Addr())
	l.Controller.Kill()
	harness.Eventually(t, func() error {
		if err := connect(t, caller, service.Addr()); errors.Is(err, syscall.ECONNREFUSED) {
			return err
		}
		return nil
	})
	l.StartController()
	awaitRefused(t, caller, service.Addr())
}
