package interception

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

// tellCaller is a server that speaks first: it says who it thinks has called.
func tellCaller(conn *net.TCPConn) { fmt.Fprintln(conn, conn.RemoteAddr()) }

func ipOf(t *testing.T, address string) netip.Addr {
	t.Helper()
	parsed, err := netip.ParseAddrPort(address)
	harness.Must(t, err)
	return parsed.Addr().WithZone("")
}

// appearsAs returns the caller that a tellCaller server at address sees.
func appearsAs(t *testing.T, from *harness.Pod, address string) netip.Addr {
	t.Helper()
	line, err := greeting(harness.Context(t), from, address)
	harness.Must(t, err)
	return ipOf(t, line)
}

// appearsFrom is appearsAs for a caller that chooses its source address.
func appearsFrom(t *testing.T, pod *harness.Pod, source netip.Addr, address string) netip.Addr {
	t.Helper()
	var line string
	harness.Must(t, pod.Do(func() error {
		dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(source, 0)), Timeout: harness.Patience}
		conn, err := dialer.Dial("tcp", address)
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = fmt.Fscanln(conn, &line)
		return err
	}))
	return ipOf(t, line)
}

// remoteSeen returns the address and port from which a request reached a ServeWeb application.
func remoteSeen(t *testing.T, client *http.Client, address string) string {
	t.Helper()
	request, _ := http.NewRequest(http.MethodGet, "http://"+address+"/seen", nil)
	request.Header.Set("X-Forwarded-For", "203.0.113.9")
	response, err := client.Do(request)
	harness.Must(t, err)
	defer response.Body.Close()
	var seen testapp.Seen
	harness.Must(t, json.NewDecoder(response.Body).Decode(&seen))
	return seen.Remote
}

func hasFinding(status api.Status, code api.Code, text string) bool {
	return slices.ContainsFunc(status.Findings, func(f api.Finding) bool { return f.Code == code && strings.Contains(f.Message, text) })
}

func TestTheApplicationSeesEachCallersOwnAddress(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	const both = harness.DualStack
	pods := l.PodsOf(harness.PodSpec{Name: "app", Stack: both}, harness.PodSpec{Name: "meshed", Stack: both},
		harness.PodSpec{Name: "plain", Stack: both, Unmeshed: true}, harness.PodSpec{Name: "host", Stack: both, Outside: true})
	app := pods[0]
	app.ServeWeb(8080)
	app.ServeTCP(5432, tellCaller)
	service := l.Service(harness.ServiceSpec{Name: "app", Stack: both, Ports: []harness.Port{{Name: "http", Port: 8080}, {Name: "tcp", Port: 5432}}}, app)
	// Until a sidecar knows the Service it leaves calls to kube-proxy, which masquerades a pod's call to itself.
	for _, ip := range service.IPs {
		app.AwaitBackends(at(ip, 5432), app)
		app.AwaitBackends(at(ip, 8080), app)
	}
	// The pod is among its own callers.
	for _, from := range pods {
		for i, want := range from.IPs {
			for _, to := range []netip.Addr{app.IPs[i], service.IPs[i]} {
				for protocol, got := range map[string]netip.Addr{
					"TCP":    appearsAs(t, from, at(to, 5432)),
					"HTTP/1": ipOf(t, remoteSeen(t, from.HTTP1(), at(to, 8080))),
					"HTTP/2": ipOf(t, remoteSeen(t, from.HTTP2(), at(to, 8080))),
				} {
					if got != want {
						t.Errorf("%s called %s over %s and appeared as %s, want %s", from.Name, to, protocol, got, want)
					}
				}
			}
		}
	}
	if status := app.Status(); status.SourceAddress != "caller" || hasFinding(status, api.RulesMissing, "") {
		t.Errorf("status gives the source address as %q, and finds %v", status.SourceAddress, status.Findings)
	}
}

func TestCallersFromEveryKindOfRangeKeepTheirAddresses(t *testing.T) {
	t.Parallel()
	harness.Need(t, "ip")
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "app", Stack: harness.DualStack}, harness.PodSpec{Name: "host", Stack: harness.DualStack, Outside: true})
	app, host := pods[0], pods[1]
	app.ServeTCP(25, tellCaller)
	// The first four differ only in the byte that travels as the hop limit, and three of those are also signals.
	for _, text := range []string{
		"1.2.3.4", "2.2.3.4", "3.2.3.4", "64.2.3.4", "126.0.0.1", "128.0.0.1", "169.254.7.7", "223.255.255.254", "240.0.0.1", "255.1.1.1",
		"2a00::1", "fc00::1", "64:ff9b::102:304", "dead:beef::1",
	} {
		want := netip.MustParseAddr(text)
		family := 0
		if want.Is6() {
			family = 1
		}
		prefix := netip.PrefixFrom(want, want.BitLen()).String()
		host.Exec("ip", "address", "add", prefix, "dev", "eth0")
		_, err := l.Node.Run(harness.Context(t), lab.Command{Args: []string{"ip", "route", "add", prefix, "via", host.IPs[family].String()}})
		harness.Must(t, err)
		if got := appearsFrom(t, host, want, at(app.IPs[family], 25)); got != want {
			t.Errorf("%s appeared as %s", want, got)
		}
	}
}

func TestANeighbourOnALinkLocalAddressDoesNotAppearAsThePod(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "app", Stack: harness.DualStack, Manual: true}, harness.PodSpec{Name: "neighbour", Stack: harness.DualStack, Unmeshed: true})
	app, neighbour := pods[0], pods[1]
	addLinkLocal(t, app, 1)
	zone := addLinkLocal(t, neighbour, 2)
	harness.Must(t, app.Mesh(harness.Context(t)))
	app.ServeTCP(25, tellCaller)
	neighbour.Exec("ip", "route", "add", app.IPs[1].String(), "dev", "eth0")
	from := netip.MustParseAddr(fmt.Sprint("fe80::2%", zone))
	for _, to := range []netip.Addr{netip.MustParseAddr(fmt.Sprint("fe80::1%", zone)), app.IPs[1]} {
		if got := appearsFrom(t, neighbour, from, at(to, 25)); got != from.WithZone("") {
			t.Errorf("%s called %s and appeared as %s", from, to, got)
		}
	}
}

// The sidecar's connection to the application has the same two addresses as the caller's own, and may draw the same port.
func TestTheSidecarMayDialFromTheVeryPortThatTheCallerUses(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "app", Stack: harness.DualStack}, harness.PodSpec{Name: "plain", Stack: harness.DualStack, Unmeshed: true})
	app, plain := pods[0], pods[1]
	app.ServeTCP(25, func(conn *net.TCPConn) {
		tellCaller(conn)
		io.Copy(conn, conn)
	})
	for _, pod := range pods {
		harness.Must(t, pod.Sysctl("ipv4/ip_local_port_range", "40000 40007"))
	}
	for _, ip := range app.IPs {
		var conns []*net.TCPConn
		var own, seen []string
		for range 6 {
			conn := plain.Dial(at(ip, 25))
			var line string
			fmt.Fscanln(conn, &line)
			conns, own, seen = append(conns, conn), append(own, conn.LocalAddr().String()), append(seen, line)
		}
		if !slices.ContainsFunc(seen, func(address string) bool { return slices.Contains(own, address) }) {
			t.Fatalf("the caller has %v and the application sees %v, which do not overlap", own, seen)
		}
		for i, conn := range conns {
			fmt.Fprintln(conn, i)
			var echo int
			if _, err := fmt.Fscanln(conn, &echo); err != nil || echo != i {
				t.Errorf("connection %d to %s echoed %d: %v", i, ip, echo, err)
			}
		}
	}
}

func TestAConnectionToTheApplicationServesOneCallerUnlessTheSourceIsThePod(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "app"}, harness.PodSpec{Name: "meshed"}, harness.PodSpec{Name: "plain", Unmeshed: true})
	app, callers := pods[0], pods[1:]
	app.ServeWeb(8080)
	// The clients stay open across the changes, which must reach them too.
	clients := []*http.Client{callers[0].HTTP2(), callers[1].HTTP2()}
	for _, source := range []string{"caller", "pod", "caller"} {
		app.Annotate("source-address", source)
		app.AwaitReceiving("source-address", source)
		connections := map[string]bool{}
		for i := range 10 {
			remote := remoteSeen(t, clients[i%2], app.Addr(8080))
			connections[remote] = true
			want := callers[i%2].IP()
			if source == "pod" {
				want = app.IP()
			}
			if ipOf(t, remote) != want {
				t.Errorf("with source-address: %s, %s appeared as %s", source, callers[i%2].Name, remote)
			}
		}
		if source == "caller" && len(connections) != len(callers) {
			t.Errorf("two callers used the connections %v", connections)
		}
		if got := app.Status().SourceAddress; got != source {
			t.Errorf("status says %q, want %q", got, source)
		}
	}
}

// Python's HTTPServer serves like this, once it is set to HTTP/1.1.
func TestAServerWithOneWorkerIsNotHeldByACallerThatHasGone(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "app", Stack: harness.DualStack},
		harness.PodSpec{Name: "meshed", Stack: harness.DualStack}, harness.PodSpec{Name: "plain", Stack: harness.DualStack, Unmeshed: true})
	app, callers := pods[0], pods[1:]
	listener := app.Listen(":8080")
	// held gets how long each connection kept the worker after its last reply.
	held := make(chan time.Duration, 100)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			var replied time.Time
			for reader := bufio.NewReader(conn); ; replied = time.Now() {
				if _, err := http.ReadRequest(reader); err != nil {
					break
				}
				io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
			}
			conn.Close()
			if !replied.IsZero() {
				held <- time.Since(replied)
			}
		}
	}()
	for _, ip := range app.IPs {
		// An idle connection would otherwise last nearly 4 s, every time. A busy machine delays only some turns.
		harness.Eventually(t, func() error {
			callers[0].Get("http://" + at(ip, 8080))
			callers[1].Get("http://" + at(ip, 8080))
			// The latest to close was the first caller's.
			latest := <-held
			for len(held) > 0 {
				latest = <-held
			}
			if latest > 3*time.Second {
				return fmt.Errorf("the second caller waited until the first one's connection expired, after %v", latest)
			}
			return nil
		})
	}
}

func TestWhereTheKernelLacksAModuleCallersAppearAsThePodAndStatusSaysSo(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "app", Stack: harness.DualStack, Manual: true}, harness.PodSpec{Name: "plain", Stack: harness.DualStack, Unmeshed: true})
	app, plain := pods[0], pods[1]
	// This kernel has every module, so IPv4's rules are made to ask for ones that do not exist.
	sed, _ := exec.LookPath("sed")
	restore, _ := exec.LookPath("iptables-restore")
	output, err := fixture{t: t, pod: app}.runInitWith(map[string]string{
		"iptables": "iptables", "ip6tables": "ip6tables", "ip6tables-restore": "ip6tables-restore",
		"iptables-restore": fmt.Sprintf(`%s -E 's/NETMAP|SET|socket/absent/' | %s "$@"`, sed, restore),
	})
	if err != nil || strings.Count(output, "IPv4: warning") != 3 || strings.Contains(output, "IPv6: warning") {
		t.Fatalf("init said %q: %v", output, err)
	}
	app.StartSidecar()
	app.AwaitReady()
	app.ServeTCP(25, tellCaller)
	for i, want := range []netip.Addr{app.IPs[0], plain.IPs[1]} {
		if got := appearsAs(t, plain, at(app.IPs[i], 25)); got != want {
			t.Errorf("%s appeared as %s, want %s", plain.IPs[i], got, want)
		}
	}
	status := app.Status()
	for _, loss := range []string{"Over IPv4, the application sees the pod's own address", "Over IPv4, a connection to a port", "Over IPv4, the application's connection"} {
		if !hasFinding(status, api.RulesMissing, loss) {
			t.Errorf("no finding says %q: %v", loss, status.Findings)
		}
	}
	if status.SourceAddress != "pod" {
		t.Errorf("status gives the source address as %q", status.SourceAddress)
	}
}

func TestRemovingTheRedirectsNeverMakesACallerLoopback(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "app"}, harness.PodSpec{Name: "caller"})
	app, caller := pods[0], pods[1]
	app.ServeTCP(25, tellCaller)
	appearsAs(t, caller, app.Addr(25)) // This opens a link, which outlasts the redirects.
	if output := app.RunInit("--remove"); !strings.Contains(output, "remove again") {
		t.Errorf("init said %q", output)
	}
	if got := appearsAs(t, caller, app.Addr(25)); got != caller.IP() {
		t.Errorf("the caller appeared as %s", got)
	}
	app.Sidecar.Kill()
	app.RunInit("--remove")
	if rules := app.Exec("iptables", "-t", "nat", "-S"); strings.Contains(rules, "OUTRIGGER") {
		t.Errorf("the second removal left\n%s", rules)
	}
}

func TestTheSidecarNoticesWhenTheRulesForCallersGoAndReturn(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(harness.PodSpec{Name: "app"}, harness.PodSpec{Name: "caller"})
	app, caller := pods[0], pods[1]
	app.ServeTCP(25, tellCaller)
	awaitAppearsAs := func(want netip.Addr) {
		t.Helper()
		harness.Eventually(t, func() error {
			if got := appearsAs(t, caller, app.Addr(25)); got != want {
				return fmt.Errorf("the caller appears as %s, want %s", got, want)
			}
			return nil
		})
	}
	awaitAppearsAs(caller.IP())
	app.Exec("iptables", "-t", "nat", "-F", "OUTRIGGER_CALLERS")
	awaitAppearsAs(app.IP())
	app.RunInit()
	awaitAppearsAs(caller.IP())
}
