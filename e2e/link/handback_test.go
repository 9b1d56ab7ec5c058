package link

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func drain(t *testing.T, pod *harness.Pod) {
	t.Helper()
	_, err := pod.Run(harness.Context(t), pod.SidecarCommand("drain"))
	harness.Must(t, err)
}

func TestUploadsOfAnySizeAreHandedBackWhileTheControllerIsDown(t *testing.T) {
	t.Parallel()
	for _, reason := range []string{"draining", "not-listening"} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			l := harness.New(t)
			pods := l.PodsOf(strict("staying"), strict("leaving"), harness.PodSpec{Name: "caller"})
			staying, leaving, caller := pods[0], pods[1], pods[2]
			ledger := newLedger()

			// A Service and a port for each size: a hand-back on one teaches the caller nothing about the others.
			loads := map[string]*harness.Load{}
			var starts, closers []func()
			for i, size := range []int{1 << 10, 64 << 10, 1 << 20, 10 << 20} {
				for j, client := range []*http.Client{caller.HTTP1(), caller.HTTP2()} {
					name, port := fmt.Sprintf("http%d-%dk", j+1, size>>10), uint16(httpPort+2*i+j)
					ledger.serve(staying, port)
					closers = append(closers, ledger.serve(leaving, port))
					service := inTurn(l, name, "http", port, staying, leaving)
					caller.AwaitBackends(service.Addr(), staying, leaving)
					starts = append(starts, func() { loads[name] = harness.StartLoad(t, 1, ledger.poster(client, service.URL("/"), size)) })
				}
			}
			l.Controller.Kill()
			for _, start := range starts {
				start()
			}
			for name, load := range loads {
				load.AwaitTotal(2) // A large upload takes long on a busy machine, so wait for each in turn.
				harness.Eventually(t, func() error {
					if answers := load.Answers(); len(answers) < 2 {
						return fmt.Errorf("%s has been answered by %v", name, answers)
					}
					return nil
				})
			}

			if reason == "draining" {
				drain(t, leaving)
			} else {
				for _, stopListening := range closers {
					stopListening()
				}
			}
			for name, load := range loads {
				load.Await(2)
				harness.Eventually(t, func() error {
					if handBacks(caller, reason, `destination="default/`+name+`:`) == 0 {
						return fmt.Errorf("nothing for %s was handed back", name)
					}
					return nil
				})
				load.Await(2)
			}
			for _, load := range loads {
				load.StopClean()
			}
			t.Logf("%d uploads, %d handed back", ledger.expectNoRepeat(t), handBacks(caller, reason))
		})
	}
}

func TestTCPConnectionsAreHandedBackToo(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	pods := l.PodsOf(strict("staying"), strict("draining"), strict("silent"), harness.PodSpec{Name: "caller"})
	backends, caller := pods[:3], pods[3]
	backends[0].ServeTCP(tcpPort, nil)
	backends[1].ServeTCP(tcpPort, nil)
	service := inTurn(l, "mail", "tcp", tcpPort, backends...)
	caller.AwaitBackends(service.Addr(), backends...)
	// A closed port refuses a new link, so there is a hand-back only over one that is already open.
	listener := backends[2].Listen(fmt.Sprint(":", tcpPort))
	backends[2].App.StartTCP(listener, nil)
	_, err := greeting(caller.Dial(backends[2].Addr(tcpPort)))
	harness.Must(t, err)
	listener.Close()
	l.Controller.Kill()
	drain(t, backends[1])

	for range 12 {
		conn := caller.Dial(service.Addr())
		fmt.Fprint(conn, "sent before any backend was chosen")
		conn.CloseWrite()
		if got, err := io.ReadAll(conn); err != nil || string(got) != "staying\nsent before any backend was chosen" {
			t.Fatalf("got %q, %v", got, err)
		}
	}
	harness.Eventually(t, func() error {
		if handBacks(caller, "draining") == 0 || handBacks(caller, "not-listening") == 0 {
			return errors.New("both kinds of hand-back should have been counted")
		}
		return nil
	})
}

func TestADrainingBackendServesWhenNoOtherCan(t *testing.T) {
	t.Parallel()
	l := harness.New(t)
	backends, caller := l.Pods(2, strict("web")), l.Pod(harness.PodSpec{Name: "caller"})
	ledger := newLedger()
	service := inTurn(l, "web", "http", httpPort, backends...)
	caller.AwaitBackends(service.Addr(), backends...)
	for _, backend := range backends {
		ledger.serve(backend, httpPort)
		drain(t, backend)
	}
	for _, url := range []string{service.URL("/"), backends[0].URL(httpPort, "/")} {
		harness.Count(t, 6, ledger.poster(caller.HTTP1(), url, 200<<10))
	}
	ledger.expectNoRepeat(t)
}
