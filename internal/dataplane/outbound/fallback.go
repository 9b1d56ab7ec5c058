package outbound

import (
	"slices"
	"strconv"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/exchange"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pool"
	"github.com/outrigger-mesh/outrigger/lb"
)

const (
	// deadBeforeFallback is how many stale endpoints a request tries at most. A dead one can take a second.
	deadBeforeFallback = 3
	// fallbackAttempts is how often a request then dials the Service, whose next choice of pod may be better.
	fallbackAttempts = 3
	// fallbackSlots bounds the connections that share a Service's requests. kube-proxy picks a pod for each
	// connection, so a single link would send them all to one.
	fallbackSlots = 8
	// fallbackID is the endpoint ID under which these attempts are reported.
	fallbackID = "service-address"
)

// fallback sends a cluster's calls to the Service's own address when the controller is away and the endpoints
// that it last sent are dead. kube-proxy watches the API server itself, so it still knows the live ones.
type fallback struct {
	// identities are those of the last endpoints that the cluster had. If there are any, the pod that kube-proxy
	// picks must prove one of them. An empty list means that the endpoints were unmeshed, or if known is unset,
	// that the cluster has never had any.
	identities []string
	known      bool
	// answered is when a call was last answered this way, or zero. For the rest of that outage, later calls skip
	// the dead endpoints.
	answered time.Time
	// slots counts how often each slot has failed. A new count means a new connection and the next identity.
	slots [fallbackSlots]int
}

// learn takes note of a cluster's latest endpoints.
func (f *fallback) learn(endpoints []mesh.Endpoint) {
	f.answered = time.Time{}
	if len(endpoints) == 0 {
		return
	}
	f.identities, f.known = f.identities[:0], true
	for i := range endpoints {
		if identity := endpoints[i].Identity; identity != "" && !slices.Contains(f.identities, identity) {
			f.identities = append(f.identities, identity)
		}
	}
}

// mayFallBack reports whether the request could still go to the Service's address.
func (b *balanced) mayFallBack() bool {
	s, c := b.conn.server, b.cluster
	if !s.table.Stale() || !b.conn.destination.ServedByKubeProxy() || c.Config.TLS != nil {
		return false
	}
	// A strict pod sends no plaintext to pods of which it knows nothing.
	if !c.fallback.known && s.pod.Receiving.EnforcesStrict() {
		return false
	}
	_, fallenBack := countAttempts(b.exchange.EarlierAttempts())
	return fallenBack < fallbackAttempts
}

// skipsEndpoints reports whether a request that may fall back should do so without asking the balancer.
func (b *balanced) skipsEndpoints() bool {
	dead, fallenBack := countAttempts(b.exchange.EarlierAttempts())
	return fallenBack > 0 || dead >= deadBeforeFallback || b.cluster.fallback.answered.After(b.conn.server.table.DisconnectedAt())
}

// hasLiveLastResort reports whether an endpoint has answered the request, if only to hand it back.
func (b *balanced) hasLiveLastResort() bool {
	return b.lastResort != nil && !earlierFailure(b.exchange.EarlierAttempts(), b.lastResort).Unreachable()
}

func countAttempts(attempts []report.Attempt) (dead, fallenBack int) {
	for _, a := range attempts {
		if a.Endpoint.ID == fallbackID {
			fallenBack++
		} else if a.Failure.Reason.Unreachable() {
			dead++
		}
	}
	return dead, fallenBack
}

// fallBack returns an attempt at the Service's address.
func (b *balanced) fallBack() exchange.Hop {
	s, f := b.conn.server, &b.cluster.fallback
	if !b.hasLiveLastResort() {
		b.lastResort = nil // The last of these attempts waits for a slow pod in its place.
	}
	slot := s.table.Random.IntN(fallbackSlots)
	a := &fallbackAttempt{request: b, slot: slot, generation: f.slots[slot]}
	endpoint := &mesh.Endpoint{Backend: lb.Backend{ID: fallbackID, Address: b.conn.Dialed}}
	// The pod is not known, so the slot stands in for its UID and keeps the connections apart.
	key := pool.Key{Kind: pool.Unmeshed, Address: endpoint.Address, AnyPod: true, UID: strconv.Itoa(a.generation*fallbackSlots + slot)}
	_, fallenBack := countAttempts(b.exchange.EarlierAttempts())
	if len(f.identities) > 0 {
		endpoint.Identity = f.identities[(a.generation+fallenBack)%len(f.identities)]
		key.Kind, key.Identity = pool.Meshed, endpoint.Identity
	}
	last := fallenBack == fallbackAttempts-1
	return exchange.Hop{Pool: s.pools.Get(key), Endpoint: endpoint, Terms: message.Terms{Insist: last}, CanFailOver: !last, Feedback: a}
}

// fallbackAttempt is the exchange.Feedback of one such attempt. The balancer hears nothing of it.
type fallbackAttempt struct {
	request          *balanced
	slot, generation int
}

func (a *fallbackAttempt) OnHead(head *message.Head) {
	b := a.request
	b.cluster.fallback.answered = b.conn.server.loop.Now()
	if b.exchange.Head().Version != message.Opaque {
		b.target.FilterReply(head)
	}
}

func (a *fallbackAttempt) OnTrailers([]message.Field) {}

func (a *fallbackAttempt) OnEnd(result exchange.Result) {
	f, reason := &a.request.cluster.fallback, result.Failure.Reason
	if reason.Unreachable() {
		f.answered = time.Time{}
	}
	if (reason.Unreachable() || reason == failure.Draining) && f.slots[a.slot] == a.generation {
		f.slots[a.slot]++
	}
}
