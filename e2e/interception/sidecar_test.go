package interception

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/intercept"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

const clientID = "Outrigger-Client-Id"

var strict = harness.Annotations{"mtls": "strict"}

// seen asks the application at address how a request looked to it.
func seen(t *testing.T, from *harness.Pod, address string) (request testapp.Seen) {
	t.Helper()
	reply := from.Get("http://" + address + "/seen")
	if err := json.Unmarshal([]byte(reply.Body), &request); err != nil {
		t.Fatalf("%s called %s and got %+v", from.Name, address, reply)
	}
	return request
}

func TestAServerThatSpeaksFirstIsHeardWithNoAnnotation(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "plain", Unmeshed: true},
		harness.PodSpec{Name: "db"}, harness.PodSpec{Name: "host", Outside: true})
	caller, plain, db, host := pods[0], pods[1], pods[2], pods[3]
	for _, server := range pods[1:] {
		server.ServeTCP(7306, nil)
	}
	service := l.Service(harness.ServiceSpec{Name: "db", Ports: harness.Ports("", 7306, 7306)}, db)
	for _, c := range []struct {
		from, to *harness.Pod
		address  string
	}{
		{caller, db, service.Addr()}, {caller, db, db.Addr(7306)}, {caller, plain, plain.Addr(7306)},
		{caller, host, host.Addr(7306)}, {plain, db, db.Addr(7306)},
	} {
		// A stall for protocol detection would hold up every connection, and a busy
		// machine only some. So one prompt greeting shows that there is none.
		harness.Eventually(t, func() error {
			start := time.Now()
			got, err := greeting(t.Context(), c.from, c.address)
			if got != c.to.Name {
				t.Fatalf("%s dialled %s and heard %q: %v", c.from.Name, c.address, got, err)
			}
			if took := time.Since(start); took > 100*time.Millisecond {
				return fmt.Errorf("%s waited %v for %s", c.from.Name, took, c.address)
			}
			return nil
		})
	}
}

func TestAClientThatConnectsLongBeforeItSpeaksIsStillBalanced(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	backends := l.PodsOf(harness.PodSpec{Name: "a"}, harness.PodSpec{Name: "b", Unmeshed: true})
	for _, backend := range backends {
		backend.ServeWeb(7001)
		backend.ServeGRPC(7002)
	}
	web := l.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("", 80, 7001)}, backends...)
	rpc := l.Service(harness.ServiceSpec{Name: "rpc", Ports: harness.Ports("", 80, 7002)}, backends...)
	caller := l.Pod(harness.PodSpec{Name: "caller"})
	hesitant := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := caller.DialContext(ctx, network, address)
		time.Sleep(300 * time.Millisecond)
		return conn, err
	}
	client := caller.HTTP1()
	client.Transport.(*http.Transport).DialContext = hesitant
	conn, err := testapp.DialGRPC(hesitant, rpc.Addr())
	harness.Must(t, err)
	defer conn.Close()
	for name, call := range map[string]harness.Caller{
		"HTTP/1": func(ctx context.Context) (string, error) { return testapp.Get(ctx, client, web.URL("/")) },
		"gRPC":   func(ctx context.Context) (string, error) { return testapp.Call(ctx, conn) },
	} {
		if answers := harness.Count(t, 200, call); len(answers) != len(backends) {
			t.Errorf("%s reached only %v", name, answers)
		}
	}
}

func TestACallToAPodsAddressReachesThatPodWithMutualTLS(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.Pods(2, harness.PodSpec{Name: "web", Annotations: strict})
	for _, pod := range pods {
		pod.ServeWeb(8080)
		pod.ServeWeb(8081) // in no Service
	}
	web := l.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("http", 80, 8080)}, pods...)
	pods[0].SetReady(false)
	caller := l.Pod(harness.PodSpec{Name: "caller", Account: "shop"})
	for _, port := range []uint16{8080, 8081} {
		for _, host := range []string{"web", web.Addr(), pods[1].Addr(port)} {
			conn := caller.Dial(pods[0].Addr(port))
			fmt.Fprintf(conn, "GET /seen HTTP/1.0\r\nHost: %s\r\n\r\n", host)
			reply, err := io.ReadAll(conn)
			if !strings.Contains(string(reply), `"App":"web-0"`) || !strings.Contains(string(reply), "/ns/default/sa/shop") {
				t.Errorf("port %d, Host %s: got %s: %v", port, host, reply, err)
			}
		}
	}
}

func TestWhenAPodDiesConnectionsToItsAddressAreClosed(t *testing.T) {
	t.Parallel()
	for name, unmeshed := range map[string]bool{"meshed": false, "unmeshed": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := harness.New(t)
			pods := l.PodsOf(harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "web", Unmeshed: unmeshed})
			caller, web := pods[0], pods[1]
			web.ServeWeb(8080)
			web.ServeGRPC(9090)
			harness.Count(t, 1, caller.HTTP1Caller(web.URL(8080, "/")))
			harness.Count(t, 1, caller.GRPCCaller(web.Addr(9090)))
			web.Destroy()
			web.Publish(false)
			harness.Eventually(t, func() error {
				sockets, err := caller.Sockets()
				if i := slices.IndexFunc(sockets, func(s lab.Socket) bool { return s.Remote.Addr() == web.IP() && isRedirected(sockets, s) }); i >= 0 {
					return fmt.Errorf("the application is still connected to %s", sockets[i].Remote)
				}
				return err
			})
		})
	}
}

// isRedirected reports whether s is the application's end of a connection to its sidecar.
func isRedirected(all []lab.Socket, s lab.Socket) bool {
	return slices.ContainsFunc(all, func(other lab.Socket) bool {
		return other.Local.Port() == intercept.OutboundPort && other.Remote == s.Local
	})
}

func TestAStrictPodReachesItself(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pod := l.Pod(harness.PodSpec{Name: "solo", Annotations: strict})
	pod.ServeWeb(8080)
	pod.ServeTCP(25, nil)
	web := l.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("http", 80, 8080)}, pod)
	mail := l.Service(harness.ServiceSpec{Name: "mail", Ports: harness.Ports("", 25, 25)}, pod)
	for _, address := range []string{web.Addr(), pod.Addr(8080), "127.0.0.1:8080"} {
		if got := seen(t, pod, address).App; got != pod.Name {
			t.Errorf("%s was answered by %q", address, got)
		}
	}
	if got, err := greeting(t.Context(), pod, mail.Addr()); got != pod.Name {
		t.Errorf("%s was answered by %q: %v", mail.Addr(), got, err)
	}
}

// reaches reports whether a request to address gets a successful reply.
func reaches(t *testing.T, from *harness.Pod, address, path string) bool {
	t.Helper()
	ctx := harness.Context(t)
	_, err := from.Fetch(ctx, "http://"+address+path)
	if ctx.Err() != nil {
		t.Fatalf("a call from %s to %s hangs", from.Name, address)
	}
	return err == nil
}

func TestDiallingTheSidecarsOwnPortsMakesNoLoop(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "pod"}, harness.PodSpec{Name: "peer"}, harness.PodSpec{Name: "plain", Unmeshed: true})
	pod := pods[0]
	before, err := pod.Sidecar.Usage()
	harness.Must(t, err)
	for _, port := range []uint16{intercept.OutboundPort, intercept.InboundPort} {
		service := l.Service(harness.ServiceSpec{Name: fmt.Sprint("loop-", port), Ports: harness.Ports("http", 80, port)}, pod)
		for _, from := range pods {
			for _, address := range []string{pod.Addr(port), service.Addr(), fmt.Sprint("127.0.0.1:", port)} {
				if reaches(t, from, address, "/") {
					t.Errorf("%s got a reply from %s", from.Name, address)
				}
			}
		}
	}
	harness.Eventually(t, func() error {
		after, err := pod.Sidecar.Usage()
		if after.Descriptors > before.Descriptors+8 {
			return fmt.Errorf("descriptors went from %d to %d", before.Descriptors, after.Descriptors)
		}
		return err
	})
	harness.Must(t, pod.Ready(t.Context()))
}

func TestAnApplicationIsExactlyAsReachableAsBefore(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "app", Stack: harness.DualStack},
		harness.PodSpec{Name: "meshed", Stack: harness.DualStack}, harness.PodSpec{Name: "plain", Stack: harness.DualStack, Unmeshed: true})
	app := pods[0]
	const wildcard, podIP, loopback = 8001, 8002, 8003
	for _, address := range []string{fmt.Sprint(":", wildcard), at(app.IPs[0], podIP), at(app.IPs[1], podIP), fmt.Sprint("127.0.0.1:", loopback), fmt.Sprint("[::1]:", loopback)} {
		app.App.StartHTTP(app.Listen(address), nil)
	}
	for _, from := range pods[1:] {
		for _, ip := range app.IPs {
			for _, port := range []uint16{wildcard, podIP} {
				if remote := netip.MustParseAddrPort(seen(t, from, at(ip, port)).Remote); remote.Addr().IsLoopback() {
					t.Errorf("%s appears to %s as %s", from.Name, at(ip, port), remote)
				}
			}
			for _, port := range []uint16{loopback, api.Port} {
				if reaches(t, from, at(ip, port), "/config") {
					t.Errorf("%s reached %s, which listens on loopback", from.Name, at(ip, port))
				}
			}
		}
	}
}

func TestALinkLocalAddressWorksButIsNoWayAroundTheSidecar(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "app", Manual: true}, harness.PodSpec{Name: "neighbour", Unmeshed: true})
	app, neighbour := pods[0], pods[1]
	addLinkLocal(t, app, 1)
	address := fmt.Sprintf("[fe80::1%%%d]:25", addLinkLocal(t, neighbour, 2))
	harness.Must(t, app.Mesh(harness.Context(t)))
	app.ServeTCP(25, nil)
	if got, err := greeting(t.Context(), neighbour, address); got != app.Name {
		t.Errorf("a permissive pod said %q: %v", got, err)
	}
	app.Annotate("mtls", "strict")
	app.AwaitReceiving("mtls", "strict")
	if got, _ := greeting(t.Context(), neighbour, address); got == app.Name {
		t.Error("a strict pod answered in plaintext")
	}
}

func TestAFirstFailedDialEndsInAReset(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "plain", Unmeshed: true},
		harness.PodSpec{Name: "meshed"}, harness.PodSpec{Name: "host", Outside: true})
	caller, plain, meshed, host := pods[0], pods[1], pods[2], pods[3]
	service := l.Service(harness.ServiceSpec{Name: "closed", Ports: harness.Ports("tcp", 7000, 7000)}, meshed)
	for _, address := range []string{plain.Addr(7000), meshed.Addr(7001), host.Addr(7000), service.Addr()} {
		if _, err := greeting(t.Context(), caller, address); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the closed port %s gave: %v", address, err)
		}
	}
}

func TestServicesWorkInEveryStackAndABackendCountsOnce(t *testing.T) {
	t.Parallel()
	for name, stack := range stacks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := harness.New(t)
			pods := l.Pods(3, harness.PodSpec{Name: "pod", Stack: stack})
			caller, backends := pods[0], pods[1:]
			for _, backend := range backends {
				backend.ServeWeb(8080)
			}
			web := l.Service(harness.ServiceSpec{Name: "web", Stack: stack, Ports: harness.Ports("http", 80, 8080)}, backends...)
			for _, ip := range web.IPs {
				if answers := harness.Count(t, 100, caller.HTTP1Caller("http://"+at(ip, 80))); len(answers) != len(backends) {
					t.Errorf("%s reached only %v", ip, answers)
				}
				if seen(t, caller, at(ip, 80)).Header.Get(clientID) == "" {
					t.Errorf("a call to %s had no verified caller", ip)
				}
				caller.AwaitBackends(at(ip, 80), backends...)
			}
		})
	}
}

func TestASidecarIsReadyOnlyOnceEveryFamilyIsRedirected(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pod := l.Pod(harness.PodSpec{Name: "pod", Stack: harness.DualStack, Manual: true})
	blockedBy := func(family string) {
		t.Helper()
		harness.Eventually(t, func() error {
			if err := pod.Ready(t.Context()); err == nil || !strings.Contains(err.Error(), family+" test connection") {
				return fmt.Errorf("readiness should blame %s, and says: %w", family, err)
			}
			return nil
		})
	}
	pod.StartSidecar()
	blockedBy("IPv4")
	// This installs IPv4 and then fails.
	_, _ = fixture{t: t, pod: pod}.runInitWith(map[string]string{"iptables": "iptables"})
	blockedBy("IPv6")
	pod.RunInit()
	pod.AwaitReady()
}
