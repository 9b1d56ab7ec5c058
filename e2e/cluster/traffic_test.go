//go:build cluster

package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/e2e/cluster/testapi"
)

// direct calls pods from the node, as a caller outside the mesh.
var direct = &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}

func port(number int) string { return strconv.Itoa(number) }

func address(pod *corev1.Pod, number int) string {
	return net.JoinHostPort(pod.Status.PodIP, port(number))
}

func gets(address string, count int) testapi.Calls {
	return testapi.Calls{Kind: testapi.GET, Address: address, Count: count}
}

const outsideServer = "outside"

// startOutsideServer serves on the node's own address, which belongs to no pod or Service. Port 0 is any port.
func startOutsideServer(t *testing.T, number int) string {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(nodeIP, port(number)))
	must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		json.NewEncoder(w).Encode(testapi.Reply{Pod: outsideServer})
	})}}
	server.Start()
	t.Cleanup(server.Close)
	return listener.Addr().String()
}

func (ns *namespace) order(caller *corev1.Pod, path string, orders []testapi.Calls) testapi.Tally {
	ns.t.Helper()
	body, err := json.Marshal(orders)
	must(ns.t, err)
	response, err := direct.Post("http://"+address(caller, testapi.ControlPort)+path, "application/json", bytes.NewReader(body))
	must(ns.t, err)
	tally, err := decode[testapi.Tally](response)
	must(ns.t, err)
	return *tally
}

// call has a ready server pod make calls, the orders side by side.
func (ns *namespace) call(caller *corev1.Pod, orders ...testapi.Calls) testapi.Tally {
	ns.t.Helper()
	return ns.order(caller, "/calls", orders)
}

// awaitAnswer waits until one such call succeeds: a new Service takes a moment to reach DNS, kube-proxy and the sidecars.
func (ns *namespace) awaitAnswer(caller *corev1.Pod, calls testapi.Calls) {
	ns.t.Helper()
	calls.Count = 1
	eventually(ns.t, calls.Address+" to answer "+caller.Name, func() error {
		if tally := ns.call(caller, calls); tally.Failed > 0 {
			return fmt.Errorf("%v", tally)
		}
		return nil
	})
}

// succeeds requires that none of the calls fails, once their address has begun to answer.
func (ns *namespace) succeeds(caller *corev1.Pod, calls testapi.Calls) testapi.Tally {
	ns.t.Helper()
	ns.awaitAnswer(caller, calls)
	tally := ns.call(caller, calls)
	if tally.Failed > 0 {
		ns.t.Errorf("%s to %s: %v", caller.Name, calls.Address, tally)
	}
	return tally
}

// reaches waits for discovery: until the calls all succeed and are answered by exactly the named pods.
func (ns *namespace) reaches(caller *corev1.Pod, calls testapi.Calls, pods ...string) (tally testapi.Tally) {
	ns.t.Helper()
	want := slices.Sorted(slices.Values(pods))
	ns.awaitAnswer(caller, calls)
	eventually(ns.t, fmt.Sprintf("%s to reach %v at %s", caller.Name, want, calls.Address), func() error {
		tally = ns.call(caller, calls)
		if tally.Failed > 0 || !slices.Equal(answered(tally), want) {
			return fmt.Errorf("%v", tally)
		}
		return nil
	})
	return tally
}

func answered(tally testapi.Tally) []string { return slices.Sorted(maps.Keys(tally.Pods)) }

func names(pods []corev1.Pod) []string {
	var names []string
	for _, pod := range pods {
		names = append(names, pod.Name)
	}
	return names
}

// load is steady GET, POST and gRPC traffic to a Service.
type load struct {
	ns     *namespace
	caller *corev1.Pod
}

// startLoad keeps so many requests of each kind in flight. It begins once each kind has succeeded.
func (ns *namespace) startLoad(caller *corev1.Pod, service string, each int) load {
	ns.t.Helper()
	kinds := []testapi.Calls{
		{Kind: testapi.GET, Address: service + ":80"},
		{Kind: testapi.POST, Address: service + ":80"},
		{Kind: testapi.GRPC, Address: service + ":90"},
	}
	for _, calls := range kinds {
		ns.awaitAnswer(caller, calls)
	}
	ns.order(caller, "/load/start", slices.Repeat(kinds, each))
	l := load{ns: ns, caller: caller}
	l.carryOn(100)
	return l
}

func (l load) sent() int {
	l.ns.t.Helper()
	return l.ns.order(l.caller, "/load/tally", nil).Sent
}

// carryOn waits until so many more requests have been made.
func (l load) carryOn(requests int) {
	l.ns.t.Helper()
	goal := l.sent() + requests
	eventually(l.ns.t, "more requests", func() error {
		if sent := l.sent(); sent < goal {
			return fmt.Errorf("%d of %d", sent, goal)
		}
		return nil
	})
}

// outcome is the caller's tally and what the servers' ledgers add to it.
type outcome struct {
	testapi.Tally
	processed, duplicated int
}

func (l load) stop() outcome {
	l.ns.t.Helper()
	o := outcome{Tally: l.ns.order(l.caller, "/load/stop", nil)}
	for _, times := range l.ns.ledger() {
		o.processed++
		if times > 1 {
			o.duplicated++
		}
	}
	return o
}

func (o outcome) summary() string {
	return fmt.Sprintf("%d requests, %d failed, %d duplicated", o.Sent, o.Failed, o.duplicated)
}

// stopWithNoneLost ends the load and requires that each request ran once and was answered.
func (l load) stopWithNoneLost() outcome {
	l.ns.t.Helper()
	o := l.stop()
	if o.Failed > 0 || o.duplicated > 0 || o.processed < o.Sent {
		l.ns.t.Errorf("%s, %d in the ledgers: %v", o.summary(), o.processed, o.Failures)
	}
	return o
}
