package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/ctl/inspect/suggest"
	"github.com/outrigger-mesh/outrigger/internal/ctl/meshmap"
	"github.com/outrigger-mesh/outrigger/internal/kube"
)

const (
	// fleetAtOnce bounds the sidecars that are asked together. A port-forward takes several round trips to open,
	// so a distant cluster needs many at once.
	fleetAtOnce = 128
	// maxKeptPods is the most pods whose port-forwards stay open between maps. Each holds about a megabyte, for SPDY's compression.
	maxKeptPods = 200
	// DefaultFleetTimeout is how long each sidecar has to answer. It is longer than /overview waits for a stuck data path.
	DefaultFleetTimeout = 4 * time.Second
	// podListLifetime keeps a dashboard from listing the pods for each of its maps.
	podListLifetime = 5 * time.Second
)

// Source finds pods and reaches their admin ports.
type Source interface {
	Pods(context.Context) ([]meshmap.Pod, error)
	// Dial connects to the admin port of a pod, which is "namespace/name".
	Dial(ctx context.Context, pod string) (net.Conn, error)
}

// Fleet asks all the sidecars of a Source, again and again if need be.
type Fleet struct {
	source    Source
	namespace string
	timeout   time.Duration

	mu       sync.Mutex
	pods     []meshmap.Pod
	listedAt time.Time
	sidecars map[string]*client
}

// NewFleet returns a Fleet, which must be closed. namespace is the one that source covers, or empty for all.
func NewFleet(source Source, namespace string, timeout time.Duration) *Fleet {
	return &Fleet{source: source, namespace: namespace, timeout: timeout}
}

// Close closes the connections.
func (f *Fleet) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, sidecar := range f.sidecars {
		sidecar.close()
	}
}

// list returns the pods and a client for each sidecar. Neither changes afterwards.
func (f *Fleet) list(ctx context.Context) ([]meshmap.Pod, map[string]*client, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.listedAt) < podListLifetime {
		return f.pods, f.sidecars, nil
	}
	pods, err := f.source.Pods(ctx)
	if err != nil {
		return nil, nil, err
	}
	sidecars := map[string]*client{}
	for _, pod := range pods {
		if known := f.sidecars[pod.Name]; known != nil && pod.Meshed {
			sidecars[pod.Name] = known
		} else if pod.Meshed {
			sidecars[pod.Name] = newClient("pod "+pod.Name, func(ctx context.Context) (net.Conn, error) { return f.source.Dial(ctx, pod.Name) })
		}
	}
	for name, gone := range f.sidecars {
		if sidecars[name] == nil {
			gone.close()
		}
	}
	f.pods, f.sidecars, f.listedAt = pods, sidecars, time.Now()
	return pods, sidecars, nil
}

// AdminPort returns the way to a pod's admin port, or nil if the fleet has no such pod with a sidecar.
func (f *Fleet) AdminPort(ctx context.Context, pod string) (http.RoundTripper, error) {
	_, sidecars, err := f.list(ctx)
	if sidecars[pod] == nil {
		return nil, err
	}
	return sidecars[pod].transport, nil
}

// Map asks every sidecar, and merges the answers.
func (f *Fleet) Map(ctx context.Context) (meshmap.Map, error) {
	pods, sidecars, err := f.list(ctx)
	if err != nil {
		return meshmap.Map{}, err
	}
	reports := make([]*meshmap.Report, len(pods))
	var group errgroup.Group
	group.SetLimit(fleetAtOnce)
	for i, pod := range pods {
		r := &meshmap.Report{Pod: pod}
		reports[i] = r
		switch {
		case !pod.Meshed:
		case len(pod.Addresses) == 0:
			r.Err = errors.New("it has not started")
		default:
			group.Go(func() error {
				r.Answer, r.Err = f.ask(ctx, sidecars[pod.Name])
				if len(sidecars) > maxKeptPods {
					sidecars[pod.Name].close()
				}
				return nil
			})
		}
	}
	_ = group.Wait() // Each failure is in its report.
	return meshmap.Build(f.namespace, time.Now(), reports), ctx.Err()
}

func (f *Fleet) ask(ctx context.Context, sidecar *client) (*meshmap.Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	answer, err := askOverview(ctx, sidecar)
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("no answer within %v", f.timeout)
	}
	if unreachable, ok := errors.AsType[*reachError](err); ok {
		return nil, unreachable.cause
	}
	return answer, err
}

func askOverview(ctx context.Context, sidecar *client) (*meshmap.Answer, error) {
	overview, _, err := get[api.Overview](ctx, sidecar, "/overview", nil)
	if err == nil {
		return &meshmap.Answer{Overview: overview}, nil
	}
	if !isMissingRoute(err) {
		return nil, err
	}
	status, _, err := get[api.Status](ctx, sidecar, "/status", nil)
	if err != nil {
		return nil, err
	}
	endpoints, _, err := get[api.Endpoints](ctx, sidecar, "/endpoints", nil)
	if err != nil {
		return nil, err
	}
	return meshmap.OlderAnswer(status, endpoints), nil
}

// clusterSource is a namespace of a cluster, or all of them.
type clusterSource struct {
	cluster   *kube.Client
	namespace string
}

func (s clusterSource) Pods(ctx context.Context) (pods []meshmap.Pod, err error) {
	listed, err := listPods(ctx, s.cluster, s.namespace, "")
	for _, object := range listed {
		revision := cmp.Or(object.Labels["pod-template-hash"], object.Labels["controller-revision-hash"])
		pod := meshmap.Pod{
			Name: object.Namespace + "/" + object.Name, Workload: object.Namespace + "/" + suggest.WorkloadOf(object), Node: object.Spec.NodeName,
			Version: cmp.Or(object.Labels["app.kubernetes.io/version"], object.Labels["version"]), Revision: revision, Meshed: isMeshed(object),
		}
		for _, ip := range object.Status.PodIPs {
			// The node's address is that of all its pods with hostNetwork, and of the node itself.
			if address, err := netip.ParseAddr(ip.IP); err == nil && !object.Spec.HostNetwork {
				pod.Addresses = append(pod.Addresses, address)
			}
		}
		pods = append(pods, pod)
	}
	return pods, err
}

func (s clusterSource) Dial(_ context.Context, pod string) (net.Conn, error) {
	namespace, name, _ := strings.Cut(pod, "/")
	return forward(s.cluster, namespace, name)
}
