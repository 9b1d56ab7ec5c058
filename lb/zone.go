package lb

import (
	"math"
	"time"
)

const (
	// zoneProbeShare of the requests leave the zone to learn whether the others are faster, but only
	// when local calls take over zoneProbeAbove: a quicker call gains nothing from the longer trip.
	zoneProbeShare = 0.01
	zoneProbeAbove = 10 * time.Millisecond
	// zoneSlower is the ratio of latencies from which the local zone counts as clearly slower.
	zoneSlower = 2
	// zoneFailing is the excess share of failures from which the local zone counts as failing.
	zoneFailing = 0.2
	// zoneFloor keeps some requests in a slow or failing zone, to notice when it recovers.
	zoneFloor     = 0.05
	zoneMemory    = 32
	zoneMinSample = 8
)

// zoneRecord compares the caller's zone with all the others.
type zoneRecord struct{ local, remote zoneSide }

type zoneSide struct {
	logLatency average
	outcomes   tally
}

func (b *Balancer) zoneSideOf(m *member) *zoneSide {
	if m.Zone == b.caller.Zone {
		return &b.zones.local
	}
	return &b.zones.remote
}

// localShare is the part of its requests that the local zone keeps, judged by its replies.
func (z *zoneRecord) localShare() float64 {
	keep := 1.0
	local, remote := &z.local.logLatency, &z.remote.logLatency
	if local.samples >= zoneMinSample && local.mean > math.Log(float64(zoneProbeAbove+latencyPadding)) {
		keep -= zoneProbeShare
		if ratio := math.Exp(local.mean - remote.mean); remote.samples >= zoneMinSample && ratio > zoneSlower {
			keep = 1 / (ratio - zoneSlower + 1)
		}
	}
	excess := z.local.outcomes.failureShare() - z.remote.outcomes.failureShare()
	if z.local.outcomes.total >= zoneMinSample && excess > zoneFailing {
		keep *= 1 - excess
	}
	return max(zoneFloor, min(keep, 1))
}

// shareZones divides a level's share between its zones.
func (b *Balancer) shareZones(l level, share float64) {
	if len(l) == 1 {
		l[0].share = share
		return
	}
	var total float64
	var local *pool
	for _, p := range l {
		total += b.usableWeight(p)
		if p.zone == b.caller.Zone {
			local = p
		}
		p.share = 0
	}
	if total == 0 {
		return
	}

	var stay float64
	if local != nil {
		usable := b.usableWeight(local)
		stay = min(1, usable/total/b.callerShare(l, local), overprovisioning*usable/local.weight) * b.zones.localShare()
		if usable == total {
			stay = 1
		}
		local.share = share * stay
	}

	// The rest goes where backends outnumber callers or, if they do nowhere, to all other zones.
	var spare, elsewhere float64
	for _, p := range l {
		if p != local {
			spare += b.spareShare(l, p, total)
			elsewhere += b.usableWeight(p)
		}
	}
	toSpare := 0.0
	if spare > 0 {
		toSpare = min(1-stay, spare/b.callerShare(l, local))
	}
	for _, p := range l {
		if p == local || elsewhere == 0 {
			continue
		}
		p.share = share * (1 - stay - toSpare) * b.usableWeight(p) / elsewhere
		if spare > 0 {
			p.share += share * toSpare * b.spareShare(l, p, total) / spare
		}
	}
}

func (b *Balancer) usableWeight(p *pool) float64 {
	if b.panicking {
		return p.weight * float64(p.reachable) / float64(len(p.members))
	}
	return p.healthyWeight
}

func (b *Balancer) spareShare(l level, p *pool, total float64) float64 {
	return max(0, b.usableWeight(p)/total-b.callerShare(l, p))
}

// callerShare is the part of the workload's replicas that is in a pool's zone; a nil pool means the
// caller's zone. One replica says nothing of where a Service's load comes from, so then callers are
// taken to be spread as the backends are.
func (b *Balancer) callerShare(l level, p *pool) float64 {
	zone := b.caller.Zone
	if p != nil {
		zone = p.zone
	}
	replicas := 0
	for _, n := range b.caller.ZoneReplicas {
		replicas += n
	}
	if replicas > 1 && b.caller.ZoneReplicas[b.caller.Zone] > 0 {
		return float64(b.caller.ZoneReplicas[zone]) / float64(replicas)
	}
	if p == nil {
		return 1
	}
	// Counting usable backends leaves failures to the overprovisioning rule.
	var total float64
	for _, other := range l {
		total += b.usableWeight(other)
	}
	return max(b.usableWeight(p)/total, math.SmallestNonzeroFloat64)
}
