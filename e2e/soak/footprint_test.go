//go:build soak

package soak

import (
	"fmt"
	"strings"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

const (
	// heapSlack allows for bounded tables that fill slowly, such as recent events. Over a million requests
	// it is a byte each.
	heapSlack = 1 << 20
	// A caller may keep linksPerPort to each port of a backend: one for requests, and the rest for streams.
	linksPerPort = 33
	// A backend's sidecar may keep http2PerPort to each gRPC port of its application, for each caller.
	// It adds one when a large message has used up another's window.
	http2PerPort = 4
)

// footprint is what a sidecar holds when it has no connection.
type footprint struct{ Heap, Goroutines, Descriptors int }

// watched lists the pods whose sidecars are never killed.
func (s *site) watched() []*harness.Pod {
	return append([]*harness.Pod{s.backends[0].Pod}, s.callers[:mortalCaller]...)
}

// comeToRest returns when the watched sidecars have no connections. Links and HTTP/2 connections would stay
// for minutes, in numbers that depend on chance, so it checks those against their bounds and resets them.
// Any other connection, and any link to a pod that has gone, must close by itself.
func (s *site) comeToRest() {
	for _, pod := range s.watched() {
		harness.Eventually(s.t, func() error { return s.holdsOnlyKeptConnections(pod) })
	}
	for _, b := range s.backends {
		for _, caller := range s.callers {
			resetAll(b, caller)
		}
		b.Exec("ss", "--kill", "--tcp", "--numeric", fmt.Sprintf("sport = :%d or sport = :%d", grpcPort, longGRPCPort))
	}
	for _, pod := range s.watched() {
		harness.Eventually(s.t, func() error {
			if open := pod.Metrics().Sum("outrigger_connections"); open != 0 {
				return fmt.Errorf("%s still counts %v connections after those to live pods were reset", pod.Name, open)
			}
			return nil
		})
	}
}

func (s *site) holdsOnlyKeptConnections(pod *harness.Pod) error {
	sockets, err := pod.Sockets()
	harness.Must(s.t, err)
	http2 := 0.0
	for _, socket := range sockets {
		if port := socket.Local.Port(); port == grpcPort || port == longGRPCPort {
			http2++
		}
	}
	m := pod.Metrics()
	others := m.Sum("outrigger_connections", `kind="client"`) + m.Sum("outrigger_connections", `kind="backend"`) - http2
	if inFlight, buffered := m.Sum("outrigger_requests_in_flight"), m.Sum("outrigger_buffered_bytes"); others != 0 || inFlight+buffered != 0 {
		return fmt.Errorf("with no traffic, %s has %v connections, %v requests and %v buffered bytes", pod.Name, others, inFlight, buffered)
	}
	links := m.Sum("outrigger_connections", `kind="link"`)
	if int(links) > backendCount*len(ports)*linksPerPort || http2 > callerCount*2*http2PerPort {
		return fmt.Errorf("with no traffic, %s keeps %v links and %v HTTP/2 connections", pod.Name, links, http2)
	}
	s.t.Logf("%s keeps %v links and %v HTTP/2 connections", pod.Name, links, http2)
	return nil
}

// footprintOf measures a sidecar at rest. Requests to its admin port and renewals add a little for a moment,
// so it takes the least of a few readings.
func (s *site) footprintOf(pod *harness.Pod) footprint {
	least := s.measure(pod)
	for range 4 {
		next := s.measure(pod)
		least = footprint{min(least.Heap, next.Heap), min(least.Goroutines, next.Goroutines), min(least.Descriptors, next.Descriptors)}
	}
	return least
}

func (s *site) measure(pod *harness.Pod) (f footprint) {
	read := func(profile, label string, into *int) {
		_, rest, _ := strings.Cut(pod.Admin("/debug/pprof/"+profile), label)
		_, err := fmt.Sscan(rest, into)
		harness.Must(s.t, err)
	}
	read("heap?gc=1&debug=1", "# HeapAlloc = ", &f.Heap)
	read("goroutine?debug=1", "total ", &f.Goroutines)
	usage, err := pod.Sidecar.Usage()
	harness.Must(s.t, err)
	f.Descriptors = usage.Descriptors
	return f
}

func (s *site) expectNoGrowth(pod *harness.Pod, warm footprint) {
	harness.Eventually(s.t, func() error {
		now := s.footprintOf(pod)
		report := fmt.Sprintf("%s: after warm-up %+v, at the end %+v", pod.Name, warm, now)
		if now.Heap > warm.Heap+heapSlack || now.Goroutines > warm.Goroutines || now.Descriptors > warm.Descriptors {
			return fmt.Errorf("grew: %s", report)
		}
		s.t.Log(report)
		return nil
	})
}
