// Package access decides who may call the pod and how often, from mtls, allow-from, allow, rate-limit and
// enforcement. It also remembers who has called what. This state belongs to the pod, so it has no socket and no timer.
package access

import (
	"net/netip"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// Caller is who made a connection: an identity that mutual TLS has proved, or else only an address.
type Caller struct {
	Identity string
	Address  netip.Addr
}

// NewCaller leaves a meshed caller's address out, so that its replicas count as one caller.
func NewCaller(identity string, address netip.Addr) Caller {
	if identity != "" {
		return Caller{Identity: identity}
	}
	return Caller{Address: address.Unmap().WithZone("")}
}

// String names the caller for people.
func (c Caller) String() string {
	if c.Identity != "" {
		return c.Identity
	}
	return c.Address.String()
}

// Control is the policy in force, and all that it has counted.
type Control struct {
	pod       string
	receiving policy.Receiving
	// rules and limits hold those that apply to this pod.
	rules  []*policy.Match
	limits []*limit
	// version changes with each update, so that a Grant can tell that it is out of date.
	version uint64

	buckets buckets
	census  census
}

// Update applies the pod's configuration. A limit that stays as it was keeps its count.
func (c *Control) Update(now time.Time, self *mesh.Self, receiving policy.Receiving) {
	if c.version == 0 {
		c.census.since = now
	}
	c.version++
	c.pod, c.receiving, c.rules = self.Pod, receiving, nil
	if receiving.Allow != nil {
		for i := range *receiving.Allow {
			if rule := &(*receiving.Allow)[i]; rule.AppliesTo(self.Labels) {
				c.rules = append(c.rules, rule)
			}
		}
	}
	c.updateLimits(self.Labels)
}

// MayRefuse reports whether Grant.Check could refuse anything.
func (c *Control) MayRefuse() bool {
	return !c.receiving.Audit && (c.receiving.RestrictsCallers() || len(c.limits) > 0)
}
