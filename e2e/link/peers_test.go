package link

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestCallsLeaveABackendWhosePacketsAreAllDropped(t *testing.T) {
	t.Parallel()
	const moveWithin, failWithin = 2 * time.Second, 30 * time.Second
	l := harness.New(t)
	pods := l.PodsOf(strict("healthy"), strict("lost"), harness.PodSpec{Name: "caller", Annotations: harness.Annotations{"partition-timeout": "5s"}})
	healthy, lost, caller := pods[0], pods[1], pods[2]
	ledger := newLedger()
	ledger.serve(healthy, httpPort)
	ledger.serve(lost, httpPort)
	lost.ServeTCP(tcpPort, nil)
	post := ledger.poster(caller.HTTP1(), inTurn(l, "web", "http", httpPort, healthy, lost).URL("/"), 100)
	const quietPort = httpPort + 1
	ledger.serve(healthy, quietPort)
	ledger.serve(lost, quietPort)
	postRarely := ledger.poster(caller.HTTP1(), inTurn(l, "quiet", "http", quietPort, healthy, lost).URL("/"), 100)
	if busy, quiet := harness.Count(t, 10, post), harness.Count(t, 10, postRarely); len(busy) != 2 || len(quiet) != 2 {
		t.Fatalf("answered by %v and %v", busy, quiet)
	}
	idle := caller.Dial(lost.Addr(tcpPort))
	_, err := greeting(idle)
	harness.Must(t, err)

	awaitDelayedAcks()
	lost.Exec("iptables", "-I", "INPUT", "-i", "eth0", "-j", "DROP")
	cut, ctx := time.Now(), harness.Context(t)
	var calls sync.WaitGroup
	var mu sync.Mutex
	var failures int
	var lastDoomed, lastFailure, slowestLate time.Duration
	// Calls start on a clock, so that those that hang do not hold back the rest.
	for started := time.Duration(0); started < 2*moveWithin; started = time.Since(cut) {
		calls.Go(func() {
			_, err := post(ctx)
			mu.Lock()
			defer mu.Unlock()
			if ended := time.Since(cut); err != nil {
				failures, lastDoomed, lastFailure = failures+1, max(lastDoomed, started), ended
			} else if started > moveWithin {
				slowestLate = max(slowestLate, ended-started)
			}
		})
		time.Sleep(50 * time.Millisecond)
	}
	for range 4 { // the pod's other port has had no call to lose
		if _, err := postRarely(ctx); err != nil {
			t.Errorf("on the quiet port: %v", err)
		}
	}
	calls.Wait()
	_, err = io.ReadAll(idle)
	idleEnded := time.Since(cut)
	t.Logf("%d calls failed, the last begun at %s and ended at %s; the slowest later call took %s; an idle connection ended at %s",
		failures, lastDoomed, lastFailure, slowestLate, idleEnded)
	if failures == 0 || lastDoomed > moveWithin {
		t.Errorf("new calls should go to the lost backend at first, and not after %s", moveWithin)
	}
	if lastFailure > failWithin || idleEnded > failWithin || err == nil {
		t.Errorf("open calls should fail within %s; the idle connection ended with %v", failWithin, err)
	}
	ledger.expectNoRepeat(t)

	lost.Exec("iptables", "-D", "INPUT", "1")
	harness.Eventually(t, func() error {
		if name, err := post(harness.Context(t)); name != lost.Name {
			return errors.Join(fmt.Errorf("the backend is back, but %q answered", name), err)
		}
		return nil
	})
}

func TestNothingIsDeliveredToThePodThatTookABackendsAddress(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		heir    harness.PodSpec
		noticed func(caller *harness.Pod) int
	}{
		"another workload": {harness.PodSpec{Account: "other"}, func(caller *harness.Pod) int { return handshakes(caller, "wrong-identity") }},
		"the same account": {harness.PodSpec{Account: "web"}, func(caller *harness.Pod) int { return handBacks(caller, "wrong-pod") }},
		"an unmeshed pod":  {harness.PodSpec{Unmeshed: true}, func(caller *harness.Pod) int { return handshakes(caller, "protocol") }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := harness.New(t)
			backends, caller := l.Pods(2, strict("web")), l.Pod(harness.PodSpec{Name: "caller"})
			staying, gone := backends[0], backends[1]
			for _, backend := range backends {
				backend.ServeWeb(httpPort)
				backend.ServeTCP(tcpPort, nil)
			}
			web, mail := inTurn(l, "web", "http", httpPort, backends...), inTurn(l, "mail", "tcp", tcpPort, backends...)
			get := caller.HTTP1Caller(web.URL("/"))
			if answers := harness.Count(t, 4, get); len(answers) != 2 {
				t.Fatalf("answered by %v", answers)
			}
			caller.AwaitBackends(mail.Addr(), backends...)
			caller.AwaitBackends(gone.Addr(httpPort), gone)

			caller.Exec("iptables", "-I", "INPUT", "-p", "tcp", "--sport", "15012", "-j", "DROP") // Its view stays as it is.
			gone.Destroy()
			gone.Publish(false)
			test.heir.Name, test.heir.IPs = "heir", gone.IPs
			heir := l.Pod(test.heir)
			heir.ServeWeb(httpPort)
			heir.ServeTCP(tcpPort, nil)

			if answers := harness.Count(t, 20, get); answers[staying.Name] != 20 {
				t.Errorf("answered by %v", answers)
			}
			for range 6 {
				if name, err := greeting(caller.Dial(mail.Addr())); name != staying.Name {
					t.Errorf("greeted by %q, %v", name, err)
				}
			}
			if reply, _ := caller.Exchange(gone.Addr(httpPort), "GET / HTTP/1.0\r\n\r\n"); strings.Contains(reply, http.StatusText(http.StatusOK)) {
				t.Errorf("a call to the old pod's address got %q", reply)
			}
			if heir.App.Requests() > 0 || test.noticed(caller) == 0 {
				t.Errorf("the new pod got %d requests, and the caller noticed it %d times", heir.App.Requests(), test.noticed(caller))
			}
		})
	}
}
