package loadreport

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

// Counts holds the requests that have ended since each cluster's last report.
type Counts struct {
	// active spares the data path the lock when no cluster is tracked.
	active atomic.Bool

	mu       sync.Mutex
	clusters map[string]*clusterCounts
}

type clusterCounts struct {
	service    string
	since      time.Time
	localities map[place]outcomes
	// dropped has the requests that a limit refused under the empty category.
	dropped map[string]uint64
}

type place struct {
	mesh.Locality
	priority uint32
}

type outcomes struct{ successes, errors uint64 }

func newClusterCounts(now time.Time, service string) *clusterCounts {
	return &clusterCounts{service: service, since: now, localities: map[place]outcomes{}, dropped: map[string]uint64{}}
}

// Record counts a request, and each of its attempts where that went.
func (c *Counts) Record(request *report.Request) {
	if !c.active.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.clusters[request.Cluster]
	if counts == nil {
		return
	}
	if reason := request.Failure.Reason; reason == failure.Dropped || reason == failure.Overloaded && len(request.Attempts) == 0 {
		counts.dropped[request.DropCategory]++
	}
	for i, attempt := range request.Attempts {
		if attempt.Endpoint == nil {
			continue
		}
		where := place{attempt.Endpoint.Locality, attempt.Endpoint.Priority}
		sum := counts.localities[where]
		retried := i != len(request.Attempts)-1
		if retried || attempt.Failure.Reason != failure.None || attempt.Status >= 500 || request.GRPCStatus > 0 {
			sum.errors++
		} else {
			sum.successes++
		}
		counts.localities[where] = sum
	}
}

// track sets the clusters to count, given with their service names.
func (c *Counts) track(now time.Time, clusters map[string]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	tracked := make(map[string]*clusterCounts, len(clusters))
	for name, service := range clusters {
		tracked[name] = c.clusters[name]
		if tracked[name] == nil || tracked[name].service != service {
			tracked[name] = newClusterCounts(now, service)
		}
	}
	c.clusters = tracked
	c.active.Store(len(tracked) != 0)
}

// take returns the counts of the wanted clusters, and starts them again from zero.
func (c *Counts) take(now time.Time, wanted func(cluster string) bool) []*endpointv3.ClusterStats {
	c.mu.Lock()
	taken := map[string]*clusterCounts{}
	for name, counts := range c.clusters {
		if wanted(name) {
			taken[name], c.clusters[name] = counts, newClusterCounts(now, counts.service)
		}
	}
	c.mu.Unlock()
	var stats []*endpointv3.ClusterStats
	for _, name := range slices.Sorted(maps.Keys(taken)) {
		stats = append(stats, taken[name].stats(now, name))
	}
	return stats
}

func (c *clusterCounts) stats(now time.Time, name string) *endpointv3.ClusterStats {
	out := &endpointv3.ClusterStats{ClusterName: name, ClusterServiceName: c.service, LoadReportInterval: durationpb.New(now.Sub(c.since))}
	for where, sum := range c.localities {
		out.UpstreamLocalityStats = append(out.UpstreamLocalityStats, &endpointv3.UpstreamLocalityStats{
			Locality:                &corev3.Locality{Region: where.Region, Zone: where.Zone, SubZone: where.SubZone},
			Priority:                where.priority,
			TotalSuccessfulRequests: sum.successes,
			TotalErrorRequests:      sum.errors,
			TotalIssuedRequests:     sum.successes + sum.errors,
		})
	}
	for category, count := range c.dropped {
		out.TotalDroppedRequests += count
		if category != "" {
			out.DroppedRequests = append(out.DroppedRequests, &endpointv3.ClusterStats_DroppedRequests{Category: category, DroppedCount: count})
		}
	}
	return out
}
