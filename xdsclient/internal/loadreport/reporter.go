// Package loadreport tells an xDS server how many requests went to each locality of the clusters that it asks
// about (LRS).
package loadreport

import (
	"context"
	"slices"
	"sync"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	loadstatsv3 "github.com/envoyproxy/go-control-plane/envoy/service/load_stats/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/outrigger-mesh/outrigger/xdsclient/internal/transport"
)

const (
	// defaultInterval is Envoy's, and leastInterval keeps a server from asking for a flood.
	defaultInterval = 10 * time.Second
	leastInterval   = 100 * time.Millisecond
)

// Reporter holds a stream open only while some cluster in use names an lrs_server.
type Reporter struct {
	Counts

	log    *zap.Logger
	node   *corev3.Node
	random func() float64
	// servers carries the server to report to, or nil for none. Only the latest matters.
	servers chan grpc.ClientConnInterface
	// current belongs to the caller of Configure.
	current grpc.ClientConnInterface
}

// NewReporter returns a reporter with nothing to report. random returns a number in [0, 1).
func NewReporter(log *zap.Logger, node *corev3.Node, random func() float64) *Reporter {
	return &Reporter{log: log, node: node, random: random, servers: make(chan grpc.ClientConnInterface, 1)}
}

// Configure says which clusters to count, with their service names, and whom to tell. It does not block,
// and only one goroutine may call it.
func (r *Reporter) Configure(server grpc.ClientConnInterface, clusters map[string]string) {
	r.track(time.Now(), clusters)
	if len(clusters) == 0 {
		server = nil
	}
	if server == r.current {
		return
	}
	r.current = server
	select {
	case <-r.servers:
	default:
	}
	r.servers <- server
}

// Run reports until ctx ends.
func (r *Reporter) Run(ctx context.Context) {
	var server grpc.ClientConnInterface
	for ctx.Err() == nil {
		server = r.reportUntilReplaced(ctx, server)
	}
}

func (r *Reporter) reportUntilReplaced(ctx context.Context, server grpc.ClientConnInterface) (next grpc.ClientConnInterface) {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if server != nil {
		group.Go(func() { r.keepReporting(ctx, server) })
	}
	select {
	case next = <-r.servers:
	case <-ctx.Done():
	}
	return next
}

func (r *Reporter) keepReporting(ctx context.Context, server grpc.ClientConnInterface) {
	backoff := transport.Backoff{Random: r.random}
	warned := false
	for {
		answered, err := r.stream(ctx, server)
		if answered {
			backoff.Reset()
		} else if !warned && ctx.Err() == nil {
			r.log.Warn("cannot report load", zap.Error(err))
		}
		warned = !answered
		if !backoff.Wait(ctx) {
			return
		}
	}
}

func (r *Reporter) stream(ctx context.Context, server grpc.ClientConnInterface) (answered bool, err error) {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	call, err := loadstatsv3.NewLoadReportingServiceClient(server).StreamLoadStats(ctx)
	if err != nil {
		return false, err
	}
	// A failed send ends the call, and Recv has the reason.
	_ = call.Send(&loadstatsv3.LoadStatsRequest{Node: r.node})
	wish, err := call.Recv()
	if err != nil {
		return false, err
	}
	wishes := make(chan *loadstatsv3.LoadStatsResponse)
	group.Go(func() { cancel(forward(ctx, call, wishes)) })

	ticker := time.NewTicker(interval(wish))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return true, context.Cause(ctx)
		case next := <-wishes:
			if interval(next) != interval(wish) {
				ticker.Reset(interval(next))
			}
			wish = next
		case now := <-ticker.C:
			_ = call.Send(&loadstatsv3.LoadStatsRequest{ClusterStats: r.take(now, func(cluster string) bool {
				return wish.GetSendAllClusters() || slices.Contains(wish.GetClusters(), cluster)
			})})
		}
	}
}

func forward(ctx context.Context, call loadstatsv3.LoadReportingService_StreamLoadStatsClient, wishes chan<- *loadstatsv3.LoadStatsResponse) error {
	for {
		wish, err := call.Recv()
		if err != nil {
			return err
		}
		select {
		case wishes <- wish:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func interval(wish *loadstatsv3.LoadStatsResponse) time.Duration {
	if wish.GetLoadReportingInterval() == nil {
		return defaultInterval
	}
	return max(leastInterval, wish.GetLoadReportingInterval().AsDuration())
}
