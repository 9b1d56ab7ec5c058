package security

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

func withPolicy(name string, annotations harness.Annotations) harness.PodSpec {
	return harness.PodSpec{Name: name, Account: name, Annotations: annotations}
}

// refusalsOf returns what a pod has counted for a caller, as in "not-allowed enforced=true 2".
func refusalsOf(pod *harness.Pod, caller string) (all []string) {
	for _, c := range harness.AdminJSON[api.Callers](pod, "/callers").Callers {
		for _, r := range c.Refusals {
			if c.Name() == caller {
				all = append(all, fmt.Sprintf("%s enforced=%t %d", r.Reason, r.Enforced, r.Count))
			}
		}
	}
	return all
}

func TestANamespacesRulesPickPodsCallersPortsAndPathsAndFollowChanges(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(meshed("frontend"), meshed("prom"), unmeshed("outsider"),
		harness.PodSpec{Name: "web", Workload: "web"}, harness.PodSpec{Name: "db", Workload: "db"})
	frontend, prom, outsider, web, db := pods[0], pods[1], pods[2], pods[3], pods[4]
	toWeb, toDB := serve(l, web), serve(l, db)
	open := greeted(t, prom, web, toWeb.tcp)

	l.AnnotateNamespace("default", "allow", fmt.Sprintf(`
- pods: app=web
  from: [default/frontend]
- from: [default/prom, %s]
  ports: [8080]
  methods: [GET]
  paths: [/seen]
- from: [default/prom]
  pods: app=db
  paths: [%s]`, outsider.IP(), testapp.UnaryMethod))
	awaitVerdict(t, prom, toWeb, "not-allowed")
	awaitVerdict(t, frontend, toDB, "not-allowed")
	expectEnd(t, "a connection that the new rules refuse", open)

	expectAdmitted(t, frontend, web, toWeb)
	expectShutOut(t, frontend, db, toDB, "not-allowed")
	expectShutOut(t, prom, web, toWeb, "not-allowed")
	expectShutOut(t, outsider, web, toWeb, "not-allowed")
	expectSeenAs(t, prom, toWeb, identity("prom"))
	expectSeenAs(t, outsider, toWeb, "")
	harness.Count(t, 1, prom.GRPCCaller(toDB.grpc))

	// A change of label moves a pod to other rules, with no restart.
	db.Edit(func(pod *corev1.Pod) { pod.Labels["app"] = "web" })
	awaitVerdict(t, frontend, toDB, "")
}

func TestRawTCPTunnelsAndUpgradesAreNoWayRoundAPathRule(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(meshed("caller"), unmeshed("outsider"), withPolicy("web", harness.Annotations{"allow": "{from: [default/caller, 0.0.0.0/0], paths: [/public/*]}"}))
	web := pods[2]
	// The port declares no protocol, and its server takes whatever comes for a request or the start of a tunnel.
	heard := make(chan string, 100)
	web.ServeTCP(httpPort, func(conn *net.TCPConn) {
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if strings.Contains(lines.Text(), "/admin") {
				heard <- lines.Text()
			} else if lines.Text() == "" {
				io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
			}
		}
	})
	service := l.Service(harness.ServiceSpec{Name: "web", Ports: harness.Ports("", 80, httpPort)}, web)
	const forbidden = "GET /admin HTTP/1.1\r\nHost: web\r\nConnection: close\r\n\r\n"
	for _, caller := range pods[:2] {
		if reply := caller.Get(service.URL("/public/a")); reply.Status != http.StatusOK {
			t.Fatalf("%s: %+v", caller.Name, reply)
		}
		for _, opening := range []string{
			"\x00\r\n",
			"GET /public/a HTTP/1.1\r\nHost: web\r\nAuthorization: NTLM abc\r\n\r\n", // which makes the caller's sidecar carry the rest as TCP
			"CONNECT /public/a HTTP/1.1\r\nHost: web\r\n\r\n",
			"GET /public/a HTTP/1.1\r\nHost: web\r\nConnection: upgrade\r\nUpgrade: h2\r\n\r\n",
			"GET /public/a HTTP/1.1\r\nHost: web\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
			"GET http://web/public/../admin HTTP/1.1\r\nHost: web\r\n\r\n",
		} {
			said, _ := caller.Exchange(service.Addr(), opening+forbidden)
			if strings.Contains(opening, "NTLM") && !strings.HasPrefix(said, "HTTP/1.1 200") {
				t.Errorf("%s: an allowed request with a login got %q", caller.Name, said)
			}
			if len(heard) > 0 {
				t.Fatalf("after %q from %s the application heard %q", opening, caller.Name, <-heard)
			}
		}
	}
}

func TestTheExcessOverALimitIsRefusedOnceAndBlamesNoBackend(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	limit := harness.Annotations{"rate-limit": "{rate: 1/h, burst: 3, per: caller}"}
	pods := l.PodsOf(meshed("caller"), meshed("other"), unmeshed("outsider"), withPolicy("web", limit))
	caller, other, outsider, web := pods[0], pods[1], pods[2], pods[3]
	to := serve(l, web)
	for _, pod := range []*harness.Pod{caller, outsider} {
		expectAdmitted(t, pod, web, to)
		requests := web.App.Requests()
		for range 10 {
			reply := pod.Get(to.url("/"))
			if wait, _ := strconv.Atoi(reply.Header.Get("Retry-After")); reply.Status != http.StatusTooManyRequests || reply.Header.Get(errorField) != "rate-limited" || wait < 3000 {
				t.Fatalf("%s: %+v", pod.Name, reply)
			}
		}
		if _, err := pod.GRPCCaller(to.grpc)(harness.Context(t)); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("%s: gRPC got %v", pod.Name, err)
		}
		expectNoGreeting(t, pod, to.tcp, "hello\n")
		if web.App.Requests() != requests {
			t.Errorf("the application heard more from %s", pod.Name)
		}
	}
	if got := refusalsOf(web, "default/caller"); !slices.Equal(got, []string{"rate-limited enforced=true 12"}) {
		t.Errorf("12 refused calls were counted as %q", got)
	}
	for _, address := range []string{to.http, to.grpc, to.tcp} {
		if backend := caller.Explain(address).Destination.Clusters[0].Backends[0]; backend.Failures > 0 {
			t.Errorf("%s: %+v", address, backend)
		}
	}
	expectAdmitted(t, other, web, to)
}

func TestSuggestedRulesPassAuditAndThenRefuseOnlyWhatWasNeverSeen(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(meshed("caller"), meshed("stranger"), unmeshed("outsider"), meshed("web"))
	caller, stranger, outsider, web := pods[0], pods[1], pods[2], pods[3]
	to := serve(l, web)
	usual := func() {
		harness.Count(t, 1, caller.HTTP1Caller(to.url("/")))
		harness.Count(t, 1, caller.GRPCCaller(to.grpc))
		expectSeenAs(t, outsider, to, "")
	}
	usual()
	stillOpen := greeted(t, caller, web, to.tcp)

	rules := web.Exec(harness.Binaries(t).Outrigger, "suggest", "--admin", "localhost")
	if !strings.Contains(rules, fmt.Sprintf("(%s) calls default/web on port 8080", outsider.IP())) {
		t.Errorf("the plaintext caller is not named in:\n%s", rules)
	}
	web.Annotate("enforcement", "audit")
	web.Annotate("allow", rules)
	harness.Eventually(t, func() error {
		expectAdmitted(t, stranger, web, to)
		if !strings.Contains(web.Admin("/status"), string(api.WouldRefuse)) {
			return errors.New("no finding says that a call would be refused")
		}
		return nil
	})
	usual()
	if got := append(refusalsOf(web, "default/caller"), refusalsOf(web, outsider.IP().String())...); got != nil {
		t.Errorf("audit would refuse the usual callers: %q", got)
	}

	web.Annotate("enforcement", "")
	awaitVerdict(t, stranger, to, "not-allowed")
	usual()
	harness.Must(t, echo(stillOpen, "hello"))
	expectRefusal(t, caller.Get(to.url("/seen")), "not-allowed")
	metrics := web.Metrics()
	for _, enforcement := range []string{"audit", "enforce"} {
		if metrics.Sum("outrigger_policy_refusals_total", `caller="default/stranger"`, `reason="not-allowed"`, `enforcement="`+enforcement+`"`) == 0 {
			t.Errorf("no metric counts the stranger under %s", enforcement)
		}
	}
	if shown := web.Exec(harness.Binaries(t).Outrigger, "status", "--admin", "localhost"); !strings.Contains(shown, "default/stranger  would refuse") {
		t.Errorf("status shows:\n%s", shown)
	}
}

func TestAConnectionThatWasMadeOnAGuessIsNoCall(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(meshed("caller"), meshed("web"))
	caller, web := pods[0], pods[1]
	web.ServeWeb(httpPort)
	// The client is silent and the port undeclared, so its sidecar connects in case the server speaks first.
	conn := caller.Dial(web.Addr(httpPort))
	harness.Eventually(t, func() error {
		if web.App.Connections() == 0 {
			return errors.New("the application has not been dialled")
		}
		return nil
	})
	io.WriteString(conn, "GET / HTTP/1.1\r\nHost: web\r\nConnection: close\r\n\r\n")
	expectEnd(t, "the connection", conn)
	if got := harness.AdminJSON[api.Callers](web, "/callers").Callers[0].Calls; !slices.Equal(got, []api.Call{{Port: httpPort, Method: "GET", Path: "/"}}) {
		t.Errorf("the calls are %+v", got)
	}
}
