package dataplane

import (
	"bytes"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

const (
	checkEvery   = 2 * time.Second
	checkTimeout = time.Second
	// checksToFail consecutive failures take a backend out of use; one success brings it back.
	checksToFail = 2
	checkAgent   = "outrigger-health-check"
)

// The gRPC health protocol's messages, framed: a request about the whole server, and the reply SERVING.
var (
	grpcHealthRequest = []byte{0, 0, 0, 0, 0}
	grpcServing       = []byte{0, 0, 0, 0, 2, 0x08, 0x01}
)

// checker probes the backends in a cluster's window, along the path that requests take.
type checker struct {
	cluster *cluster
	check   policy.HealthCheck
	timer   loop.Timer
	// failures counts consecutive failed probes, by backend ID.
	failures map[string]int
}

func (c *cluster) updateChecker() {
	check := c.call.HealthCheck
	if c.checker != nil && c.checker.check != check {
		c.checker.stop()
	}
	if c.checker == nil && check.Kind != policy.CheckOff && c.destination.routes.Kind == mesh.Service {
		c.checker = &checker{cluster: c, check: check, failures: map[string]int{}}
		c.destination.proxy.loop.After(&c.checker.timer, 0, c.checker.round)
	}
}

func (k *checker) stop() {
	k.timer.Stop()
	k.cluster.checker = nil
	for id := range k.failures {
		k.cluster.balancer.SetChecked(k.cluster.destination.proxy.loop.Now(), id, true)
	}
}

func (k *checker) round() {
	c, p := k.cluster, k.cluster.destination.proxy
	previous := k.failures
	k.failures = map[string]int{}
	for _, index := range c.balancer.Window(p.loop.Now()) {
		endpoint := c.endpoints[index]
		k.failures[endpoint.ID] = previous[endpoint.ID]
		k.probe(endpoint)
	}
	// The jitter keeps callers that started together from probing together.
	p.loop.After(&k.timer, time.Duration(float64(checkEvery)*(0.8+0.4*p.random.Float64())), k.round)
}

func (k *checker) request(endpoint *mesh.Endpoint) *message.Head {
	host := endpoint.Address.String()
	switch k.check.Kind {
	case policy.CheckHTTP:
		return &message.Head{Version: message.HTTP11, Method: "GET", Target: k.check.Path,
			Fields: []message.Field{{Name: "Host", Value: host}, {Name: "User-Agent", Value: checkAgent}}}
	case policy.CheckGRPC:
		return &message.Head{
			Version: message.HTTP2, Method: "POST", Scheme: "http", Authority: host, Target: "/grpc.health.v1.Health/Check",
			Length: message.UnknownLength,
			Fields: []message.Field{{Name: "content-type", Value: "application/grpc"}, {Name: "te", Value: "trailers"}, {Name: "user-agent", Value: checkAgent}},
		}
	default:
		return opaqueHead()
	}
}

func (k *checker) probe(endpoint *mesh.Endpoint) {
	p := k.cluster.destination.proxy
	stream := &probeStream{checker: k, endpoint: endpoint}
	nobody := &client{proxy: p, direction: report.Outbound, destination: k.cluster.destination}
	x := nobody.newExchange(stream, k.request(endpoint), k.check.Kind == policy.CheckHTTP)
	stream.exchange, x.probe = x, true
	if k.check.Kind == policy.CheckGRPC {
		(*requestSide)(x).OnData(grpcHealthRequest, true)
	}
	p.loop.After(&x.timers().deadline, checkTimeout, func() { x.finish(failure.Failure{Reason: failure.Timeout}) })
	x.attempt = attempt{endpoint: endpoint, start: p.loop.Now(), open: true, insist: true}
	x.connect(k.cluster.backend(endpoint))
}

// probeStream stands in for the client of a health check.
type probeStream struct {
	checker  *checker
	endpoint *mesh.Endpoint
	exchange *exchange
	body     []byte
}

func (s *probeStream) SendHead(head *message.Head, _ bool) {
	if head.Version == message.Opaque {
		s.exchange.client.proxy.loop.Defer(s)
	}
}

// RunDeferred hangs up a TCP probe that has connected.
func (s *probeStream) RunDeferred() {
	if x := s.exchange; !x.done {
		(*requestSide)(x).OnData(nil, true)
		x.finish(failure.Failure{})
	}
}

func (s *probeStream) SendData(p []byte, _ bool) {
	if len(s.body) <= len(grpcServing) {
		s.body = append(s.body, p...)
	}
}

func (s *probeStream) SendTrailers([]message.Field) {}
func (s *probeStream) Pause(bool)                   {}

func (s *probeStream) Close(why failure.Failure) {
	k, x, id := s.checker, s.exchange, s.endpoint.ID
	if k.cluster.checker != k {
		return
	}
	healthy := x.replied
	switch k.check.Kind {
	case policy.CheckHTTP:
		healthy = x.status >= 200 && x.status < 400
	case policy.CheckGRPC:
		healthy = x.grpcStatus == 0 && bytes.Equal(s.body, grpcServing)
	default:
	}
	now := x.client.proxy.loop.Now()
	if healthy {
		k.failures[id] = 0
	} else if k.failures[id]++; why.Reason != failure.None {
		k.cluster.lastFailures[id] = pastFailure{why, now}
	}
	if healthy || k.failures[id] >= checksToFail {
		k.cluster.balancer.SetChecked(now, id, healthy)
	}
}
