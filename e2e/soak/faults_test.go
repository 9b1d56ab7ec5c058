//go:build soak

package soak

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

type fault struct {
	name string
	do   func(*site, blow)
	// shortest and longest bound its length.
	shortest, longest time.Duration
	// meshOnly faults strike what the unmeshed copy does not have.
	meshOnly bool
	// fatal faults end the backend's pod.
	fatal bool
	// silent faults drop all packets, so a caller cannot know whether a request arrived.
	silent bool
	// killsSidecar faults, like fatal ones, spare backend 0, which is watched for leaks.
	killsSidecar bool
	// breaksStreams faults must cost the unmeshed copy a stream, or they have not worked.
	breaksStreams bool
}

// A blow is one instance of a fault. Both copies get the same.
type blow struct {
	backend, caller int
	length          time.Duration
}

var faults = []fault{
	{name: "drain", do: (*site).drain, shortest: time.Second, longest: 2 * time.Second, fatal: true},
	{name: "kill", do: (*site).kill, shortest: 2 * time.Second, longest: 3 * time.Second, fatal: true, breaksStreams: true},
	{name: "cut for good", do: (*site).cutForGood, longest: 3 * time.Second, fatal: true, silent: true, breaksStreams: true},
	{name: "short partition", do: dropping(allPackets), longest: 3 * time.Second, silent: true},
	{name: "long partition", do: (*site).partition, shortest: 14 * time.Second, longest: 24 * time.Second, silent: true},
	{name: "packet loss", do: dropping(oneInTen), shortest: time.Second, longest: 3 * time.Second},
	{name: "reset of one connection", do: (*site).resetOneOfEachKind, breaksStreams: true},
	{name: "reset of all connections", do: (*site).resetBetweenTwoPods, breaksStreams: true},
	{name: "reconnect storm", do: (*site).storm},
	{name: "slow backend", do: (*site).stallBackend, shortest: time.Second, longest: 3 * time.Second},
	{name: "slow readers", do: (*site).readSlowly, shortest: time.Second, longest: 3 * time.Second},

	{name: "paused sidecar", do: (*site).pauseSidecar, longest: 3 * time.Second, meshOnly: true},
	{name: "killed backend sidecar", do: (*site).killBackendSidecar, longest: 2 * time.Second, meshOnly: true, killsSidecar: true},
	{name: "killed caller sidecar", do: (*site).killCallerSidecar, longest: time.Second, meshOnly: true},
	{name: "paused controller", do: (*site).pauseController, shortest: time.Second, longest: 5 * time.Second, meshOnly: true},
	{name: "killed controller", do: (*site).killController, longest: 3 * time.Second, meshOnly: true},
}

func (f fault) draw(random *rand.Rand) blow {
	b := blow{backend: random.IntN(backendCount), caller: random.IntN(callerCount)}
	if f.fatal || f.killsSidecar {
		b.backend = 1 + random.IntN(backendCount-1)
	}
	b.length = f.shortest + time.Duration(random.Int64N(int64(f.longest-f.shortest)+1))
	return b
}

// calm follows the fault, so that callers have dealt with it before the next.
func (f fault) calm() time.Duration {
	if f.silent || f.fatal {
		return noticeWithin + 500*time.Millisecond
	}
	return time.Second
}

// drain ends a pod in Kubernetes' order: the application finishes its work, and only then is the sidecar
// signalled. Long streams go on for a while, and then their clients end them.
func (s *site) drain(b blow) {
	victim := s.backends[b.backend]
	victim.MarkTerminating()
	victim.leaving.Store(true)
	time.Sleep(b.length)
	s.finishStreams(func(l *longStream) bool { return l.backend == b.backend })
	victim.grpc.GracefulStop()
	s.traffic.closeIdleConnections()
	s.traffic.awaitOpenCalls()
	if s.meshed {
		harness.Must(s.t, victim.Sidecar.Signal(syscall.SIGTERM))
		harness.Must(s.t, victim.Sidecar.Wait(harness.Context(s.t)))
	}
}

// kill ends all of a pod's processes. It stays listed for a while, as it does until a kubelet reports it.
func (s *site) kill(b blow) {
	victim := s.backends[b.backend]
	s.ledger.lose(loss{backend: victim.Name}, func() {
		if s.meshed {
			victim.Sidecar.Kill()
		}
		victim.stop()
	})
	time.Sleep(b.length)
}

func (s *site) cutForGood(b blow) {
	victim := s.backends[b.backend]
	s.ledger.lose(loss{backend: victim.Name, silent: true}, func() { victim.dropPackets(allPackets) })
	time.Sleep(b.length)
	if !s.meshed {
		// A plain client that waits for a reply would wait for ever. The sidecars get no such help.
		victim.passPackets()
		for _, caller := range s.callers {
			resetAll(victim, caller)
		}
	}
}

// dropping is a fault too short for anyone to give up. TCP sends again, so nothing may be lost.
func dropping(which string) func(*site, blow) {
	return func(s *site, b blow) {
		victim := s.backends[b.backend]
		victim.dropPackets(which)
		time.Sleep(b.length)
		victim.passPackets()
	}
}

func (s *site) partition(b blow) {
	victim := s.backends[b.backend]
	s.ledger.lose(loss{backend: victim.Name, silent: true, onlyCalls: true}, func() { victim.dropPackets(betweenPods) })
	time.Sleep(b.length)
	victim.passPackets()
}

func (s *site) resetOneOfEachKind(b blow) {
	s.ledger.lose(loss{backend: s.backends[b.backend].Name, caller: s.callers[b.caller].Name, onlyStreams: true}, func() {
		for _, kind := range streamKinds {
			s.resetOne(b, kind.port)
		}
	})
}

// resetBetweenTwoPods is what a firewall does when it loses its state. How many short calls are open at
// one instant is chance, so both copies first stop theirs, and open the same few.
func (s *site) resetBetweenTwoPods(b blow) {
	victim, caller := s.backends[b.backend], s.callers[b.caller]
	s.traffic.setPaused(true)
	defer s.traffic.setPaused(false)
	s.traffic.awaitOpenCalls()
	c := newClient(caller, s.direct[b.backend].IPs[0], grpcPort, s.ledger)
	defer c.close()

	var held sync.WaitGroup
	defer held.Wait()
	victim.stalled.Lock()
	defer victim.stalled.Unlock()
	for _, call := range []call{(*client).post, (*client).post, (*client).unary, (*client).unary} {
		id := s.ledger.newID()
		held.Go(func() { c.recordAs(failure{kind: "held request", class: directCall}, id, call) })
		harness.Eventually(s.t, func() error {
			if s.ledger.backendOf(id) == "" {
				return fmt.Errorf("%s: request %d has not reached %s", s, id, victim.Name)
			}
			return nil
		})
	}
	s.ledger.lose(loss{backend: victim.Name, caller: caller.Name}, func() { resetAll(victim, caller) })
	time.Sleep(newsTravels)
}

// storm has every caller drop its idle connections and make hundreds of new ones at once, three times over.
func (s *site) storm(blow) {
	for range 3 {
		s.traffic.closeIdleConnections()
		s.traffic.burst(100, map[string]call{"storm POST": (*client).postOnNewConnection, "storm TCP": openTCP(tcpPort).briefly(2)})
	}
}

func (s *site) stallBackend(b blow) {
	victim := s.backends[b.backend]
	victim.stalled.Lock()
	defer victim.stalled.Unlock()
	time.Sleep(b.length)
}

func (s *site) readSlowly(b blow) { s.traffic.burst(8, slowReaders(b.length)) }

func (s *site) pauseSidecar(b blow) { s.pause(s.backends[b.backend].Sidecar, b.length) }

func (s *site) pauseController(b blow) { s.pause(s.lab.Controller, b.length) }

func (s *site) pause(process *lab.Process, length time.Duration) {
	harness.Must(s.t, process.Signal(syscall.SIGSTOP))
	time.Sleep(length)
	harness.Must(s.t, process.Signal(syscall.SIGCONT))
}

func (s *site) killBackendSidecar(b blow) {
	victim := s.backends[b.backend]
	s.ledger.lose(loss{backend: victim.Name}, victim.Sidecar.Kill)
	time.Sleep(b.length)
	victim.StartSidecar()
	victim.AwaitReady()
}

func (s *site) killCallerSidecar(b blow) {
	victim := s.callers[mortalCaller]
	s.ledger.lose(loss{caller: victim.Name}, func() {
		victim.Sidecar.Kill()
		time.Sleep(b.length)
		victim.StartSidecar()
		victim.AwaitReady()
		s.tapFailures(victim)
	})
}

func (s *site) killController(b blow) {
	s.lab.Controller.Kill()
	time.Sleep(b.length)
	s.lab.StartController()
}
