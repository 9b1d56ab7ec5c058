package outbound

import (
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
)

const (
	checkEvery = 2 * time.Second
	// checksToFail consecutive failures take a backend out of use; one success brings it back.
	checksToFail = 2
)

// checker probes the backends in a cluster's window.
type checker struct {
	cluster *cluster
	check   policy.HealthCheck
	timer   loop.Timer
	// failures counts consecutive failed probes, by backend ID.
	failures map[string]int
}

func (c *cluster) updateChecker() {
	check := c.Call.HealthCheck
	if c.checker != nil && c.checker.check != check {
		c.stopChecker()
	}
	if c.checker == nil && check.Kind != policy.CheckOff && c.Owner.Kind == mesh.Service {
		c.checker = &checker{cluster: c, check: check, failures: map[string]int{}}
		c.server.loop.After(&c.checker.timer, 0, c.checker.round)
	}
}

// stopChecker also restores the backends that its checks had taken out of use.
func (c *cluster) stopChecker() {
	k := c.checker
	if k == nil {
		return
	}
	k.timer.Stop()
	c.checker = nil
	for id := range k.failures {
		c.Balancer.SetChecked(c.server.loop.Now(), id, true)
	}
}

func (k *checker) round() {
	c, s := k.cluster, k.cluster.server
	previous := k.failures
	k.failures = map[string]int{}
	for _, index := range c.Balancer.Window(s.loop.Now()) {
		endpoint := c.Endpoints[index]
		k.failures[endpoint.ID] = previous[endpoint.ID]
		k.startProbe(endpoint)
	}
	// The jitter keeps callers that started together from probing together.
	s.loop.After(&k.timer, time.Duration(float64(checkEvery)*(0.8+0.4*s.table.Random.Float64())), k.round)
}

func (k *checker) onResult(endpoint *mesh.Endpoint, healthy bool, why failure.Failure) {
	c := k.cluster
	if c.checker != k {
		return
	}
	if healthy {
		k.failures[endpoint.ID] = 0
	} else {
		k.failures[endpoint.ID]++
		if why.Reason != failure.None {
			c.NoteFailure(endpoint, why)
		}
	}
	if healthy || k.failures[endpoint.ID] >= checksToFail {
		c.Balancer.SetChecked(c.server.loop.Now(), endpoint.ID, healthy)
	}
}
