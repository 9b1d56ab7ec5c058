package link

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

func TestAServerThatSpeaksFirstIsHeardAtOnceWithNoAnnotation(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "mail"}, strict("vault"),
		harness.PodSpec{Name: "plain", Unmeshed: true}, harness.PodSpec{Name: "outside", Outside: true})
	caller, mail, vault, plain, outside := pods[0], pods[1], pods[2], pods[3], pods[4]
	for _, server := range pods[1:] {
		server.ServeTCP(tcpPort, nil)
	}
	service := l.Service(harness.ServiceSpec{Name: "mail", Ports: harness.Ports("", 25, tcpPort)}, mail)
	for _, route := range []struct {
		from, to *harness.Pod
		address  string
	}{
		{caller, mail, service.Addr()}, {caller, mail, mail.Addr(tcpPort)}, {caller, vault, vault.Addr(tcpPort)},
		{caller, plain, plain.Addr(tcpPort)}, {caller, outside, outside.Addr(tcpPort)}, {plain, mail, service.Addr()},
	} {
		// A detection timer delays every connection, and a busy machine only some.
		harness.Eventually(t, func() error {
			start := time.Now()
			conn := route.from.Dial(route.address)
			defer conn.Close()
			if name, err := greeting(conn); name != route.to.Name {
				t.Fatalf("%s calling %s was greeted by %q, %v", route.from.Name, route.address, name, err)
			}
			took := time.Since(start)
			if took > 100*time.Millisecond {
				return fmt.Errorf("%s calling %s waited %s", route.from.Name, route.address, took)
			}
			t.Logf("%s to %s at %s: %s", route.from.Name, route.to.Name, route.address, took)
			return nil
		})
	}
}

func TestAPodAddressReachesThatPodUntilItDies(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	backends, caller := l.Pods(2, strict("web")), l.Pod(harness.PodSpec{Name: "caller"})
	target := backends[0]
	const unlistedPort = 7000
	for _, backend := range backends {
		backend.ServeWeb(httpPort)
		backend.ServeWeb(unlistedPort)
	}
	service := inTurn(l, "web", "http", httpPort, backends...)
	target.SetReady(false)

	var open []io.Reader
	for _, port := range []uint16{httpPort, unlistedPort} {
		conn := caller.Dial(target.Addr(port))
		reader := bufio.NewReader(conn)
		for _, host := range []string{service.Addr(), "web.default.svc.cluster.local", backends[1].Addr(port)} {
			fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host)
			response, err := http.ReadResponse(reader, nil)
			harness.Must(t, err)
			if body, _ := io.ReadAll(response.Body); string(body) != target.Name {
				t.Errorf("port %d, Host %s: %s %q", port, host, response.Status, body)
			}
		}
		open = append(open, reader)
	}
	overHTTP2 := caller.Dial(target.Addr(httpPort))
	io.WriteString(overHTTP2, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00")
	_, err := overHTTP2.Read(make([]byte, 1))
	harness.Must(t, err)

	target.Destroy()
	target.Publish(false)
	for i, conn := range append(open, overHTTP2) {
		if _, err := io.ReadAll(conn); timedOut(err) {
			t.Errorf("connection %d outlived the pod, so its application will not resolve the name again", i)
		}
	}
}

func TestAStrictPodReachesItself(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	web := l.Pod(strict("web"))
	web.ServeWeb(httpPort)
	web.ServeTCP(tcpPort, nil)
	for _, address := range []string{inTurn(l, "web", "http", httpPort, web).Addr(), web.Addr(httpPort), "127.0.0.1:8080"} {
		harness.Count(t, 3, web.HTTP1Caller("http://"+address))
		harness.Count(t, 3, web.HTTP2Caller("http://"+address))
	}
	for _, address := range []string{inTurn(l, "mail", "", tcpPort, web).Addr(), web.Addr(tcpPort), "127.0.0.1:2525"} {
		if name, err := greeting(web.Dial(address)); name != web.Name {
			t.Errorf("%s: greeted by %q, %v", address, name, err)
		}
	}
}

func TestDiallingTheSidecarsOwnPortsMakesNoLoop(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "web"}, harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "plain", Unmeshed: true})
	web := pods[0]
	web.ServeWeb(httpPort)
	dials := 0
	for _, port := range []uint16{15001, 15006} {
		service := inTurn(l, fmt.Sprint("port-", port), "", port, web)
		for _, from := range pods {
			for _, address := range []string{fmt.Sprint("127.0.0.1:", port), web.Addr(port), service.Addr()} {
				dials++
				if reply, err := from.Exchange(address, "GET / HTTP/1.0\r\n\r\n"); timedOut(err) || strings.Contains(reply, "200 OK") {
					t.Errorf("%s calling %s: %q, %v", from.Name, address, reply, err)
				}
			}
		}
	}
	// A caller's sidecar dials a few times before it gives up. A loop would run to thousands.
	if opened := int(web.Metrics().Sum("outrigger_connections_opened_total")); opened > 20*dials {
		t.Errorf("%d dials made the sidecar open %d connections", dials, opened)
	}
	harness.Count(t, 1, pods[1].HTTP1Caller(web.URL(httpPort, "/")))
}

func TestAnApplicationIsExactlyAsReachableAsItsBindingSays(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "web"}, harness.PodSpec{Name: "caller"}, harness.PodSpec{Name: "plain", Unmeshed: true})
	web := pods[0]
	const wildcard, podIP, loopback, admin = 8080, 8081, 8082, 15000
	for _, address := range []string{fmt.Sprint(":", wildcard), web.Addr(podIP), fmt.Sprint("127.0.0.1:", loopback)} {
		web.App.StartHTTP(web.Listen(address), nil)
	}
	for port, reachable := range map[uint16]bool{wildcard: true, podIP: true, loopback: false, admin: false} {
		for _, address := range []string{web.Addr(port), inTurn(l, fmt.Sprint("port-", port), "http", port, web).Addr()} {
			for _, from := range pods[1:] {
				if !reachable {
					if reply, err := from.Exchange(address, "GET /status HTTP/1.0\r\nHost: localhost\r\n\r\n"); timedOut(err) ||
						reply != "" && !strings.Contains(strings.ToLower(reply), "outrigger-error") || strings.Contains(reply, testapp.NameHeader) {
						t.Errorf("%s calling %s: %q, %v", from.Name, address, reply, err)
					}
				} else if remote := seenBy(t, from, address).Remote; netip.MustParseAddrPort(remote).Addr().IsLoopback() {
					t.Errorf("%s calling %s was seen as %s", from.Name, address, remote)
				}
			}
		}
	}
}
