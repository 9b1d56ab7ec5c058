//go:build soak

package soak

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

const (
	backendCount, callerCount = 4, 3
	// mortalCaller is the one whose sidecar may be killed.
	mortalCaller = callerCount - 1
)

// A site is one copy of the system: a lab with callers and backends, all with sidecars or all without.
type site struct {
	t      *testing.T
	meshed bool
	lab    *harness.Lab
	ledger *ledger

	callers  []*harness.Pod
	backends []*backend
	started  int
	// service balances short calls over all backends.
	service *harness.Service
	// direct has a Service for each backend alone. Long streams use those, so that a fault meets
	// just as many in both copies.
	direct []*harness.Service

	traffic   *traffic
	streams   []*longStream
	closeTaps []func()
	rotation  rotation
}

func newSite(t *testing.T, meshed bool) *site {
	s := &site{t: t, meshed: meshed, ledger: newLedger()}
	s.lab = harness.NewWith(t, harness.Options{NoController: !meshed, ControllerArgs: []string{"--cert-lifetime", "30s"}})
	s.lab.AnnotateNamespace("default", "mtls", "strict")
	for i := range callerCount {
		name := fmt.Sprint("caller-", i)
		s.callers = append(s.callers, s.lab.Pod(harness.PodSpec{Name: name, Account: name, Unmeshed: !meshed}))
	}
	for i := range backendCount {
		s.backends = append(s.backends, s.newBackend())
		s.direct = append(s.direct, s.lab.Service(harness.ServiceSpec{Name: fmt.Sprint("direct-", i), Ports: ports}, s.backends[i].Pod))
	}
	s.service = s.lab.Service(harness.ServiceSpec{Name: "store", Ports: ports}, s.backendPods()...)
	return s
}

func (s *site) String() string {
	if s.meshed {
		return "meshed"
	}
	return "unmeshed"
}

func (s *site) newBackend() *backend {
	s.started++
	pod := s.lab.Pod(harness.PodSpec{Name: fmt.Sprint("store-", s.started), Workload: "store", Account: "store", Unmeshed: !s.meshed})
	return startBackend(s.t, pod, s.ledger)
}

func (s *site) backendPods() (pods []*harness.Pod) {
	for _, b := range s.backends {
		pods = append(pods, b.Pod)
	}
	return pods
}

func (s *site) startTraffic() {
	if s.meshed {
		for _, caller := range s.callers {
			s.tapFailures(caller)
		}
	}
	s.traffic = startTraffic(s.ledger, s.service.IPs[0], s.callers)
	s.openStreams()
}

// stopTraffic lets open calls end, and closes the connections.
func (s *site) stopTraffic() {
	s.traffic.stop()
	s.finishStreams(func(*longStream) bool { return true })
	for _, closeTap := range s.closeTaps {
		defer closeTap()
	}
	s.closeTaps = nil
	if s.meshed {
		s.ledger.awaitAttempts(harness.Context(s.t))
	}
}

// suffer does one fault, and returns when all that it will cost is known.
func (s *site) suffer(f fault, b blow) {
	s.ledger.begin(f.name)
	if s.meshed || !f.meshOnly {
		f.do(s, b)
	}
	if f.fatal {
		s.replace(b.backend)
	}
	calm := time.After(f.calm())
	s.probeStreams()
	s.traffic.awaitOpenCalls()
	<-calm
	s.traffic.awaitOpenCalls()
	s.ledger.settle()
	s.openStreams()
}

// replace removes a backend's pod, and starts another in its place.
func (s *site) replace(place int) {
	gone := s.backends[place]
	if !s.meshed {
		// Plain TCP takes 15 minutes to give up on a peer that has gone. This tells it sooner.
		s.rejectPacketsTo(gone.IP())
	}
	gone.Destroy()
	gone.stop()
	gone.Publish(false)
	if !s.meshed {
		// One that led to the pod would fail much later, and be charged to another fault.
		s.traffic.closeIdleConnections()
	}
	fresh := s.newBackend()
	s.backends[place] = fresh
	s.service.SetBackends(s.backendPods()...)
	s.direct[place].SetBackends(fresh.Pod)
	if s.meshed {
		for _, caller := range s.callers {
			for _, port := range ports {
				caller.AwaitBackends(netip.AddrPortFrom(s.direct[place].IPs[0], port.Port).String(), fresh.Pod)
			}
		}
	}
}
