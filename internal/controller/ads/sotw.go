package ads

import (
	"context"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	xdscache "github.com/envoyproxy/go-control-plane/pkg/cache/v3"

	"github.com/outrigger-mesh/outrigger/internal/controller/resource"
)

// CreateWatch applies a request of the state-of-the-world protocol.
func (s *session) CreateWatch(request *xdscache.Request, state xdscache.Subscription, responses chan xdscache.Response) (func(), error) {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	sub, first, err := s.subscription(request.GetTypeUrl())
	if sub == nil {
		return nil, err
	}
	sub.mustRespond = sub.mustRespond || (first && state.IsWildcard())
	names := state.SubscribedResources()
	for name := range sub.wants {
		if _, kept := names[name]; !kept {
			sub.remove(name)
		}
	}
	for name := range names {
		if sub.wants[name] == nil {
			if err := s.subscribe(sub, name, unanswered); err != nil {
				return nil, err
			}
		}
	}
	// The server drops this type's unsent response before each request, and the channel has room for one of each.
	return s.watch(sub, func() { responses <- sotwResponse{sub, request.GetTypeUrl()} }), nil
}

func (*session) OnStreamOpen(context.Context, int64, string) error { return nil }
func (*session) OnStreamClosed(int64, *corev3.Node)                {}

func (s *session) OnStreamRequest(_ int64, request *discoveryv3.DiscoveryRequest) error {
	s.observe(request.GetNode(), request.GetTypeUrl(), request.GetResponseNonce(), request.GetErrorDetail())
	return nil
}

func (s *session) OnStreamResponse(_ context.Context, _ int64, _ *discoveryv3.DiscoveryRequest, response *discoveryv3.DiscoveryResponse) {
	s.sent(response.GetTypeUrl(), response.GetNonce())
}

// sotwResponse gets its content when the server sends it, as deltaResponse does.
type sotwResponse struct {
	sub     *subscription
	typeURL string
}

func (r sotwResponse) GetDiscoveryResponse() (*discoveryv3.DiscoveryResponse, error) {
	r.sub.cache.mu.Lock()
	defer r.sub.cache.mu.Unlock()
	resources, _ := r.sub.take()
	all, version := r.sub.all()
	// A listener or cluster that is left out counts as deleted.
	if r.sub.kind == resource.Listener || r.sub.kind == resource.Cluster {
		resources = all
	}
	response := &discoveryv3.DiscoveryResponse{TypeUrl: r.typeURL, VersionInfo: version}
	for _, current := range resources {
		response.Resources = append(response.Resources, current.GetResource())
	}
	return response, nil
}

func (r sotwResponse) GetRequest() *discoveryv3.DiscoveryRequest {
	return &discoveryv3.DiscoveryRequest{TypeUrl: r.typeURL}
}

func (sotwResponse) GetVersion() (string, error)             { return "", nil }
func (sotwResponse) GetResponseVersion() string              { return "" }
func (sotwResponse) GetReturnedResources() map[string]string { return nil }
func (sotwResponse) GetContext() context.Context             { return context.Background() }
