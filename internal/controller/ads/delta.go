package ads

import (
	"context"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	xdscache "github.com/envoyproxy/go-control-plane/pkg/cache/v3"
)

// wildcard asks for everything. We serve by name only, so it matches nothing.
const wildcard = "*"

// CreateDeltaWatch applies a request of the incremental protocol.
func (s *session) CreateDeltaWatch(request *xdscache.DeltaRequest, state xdscache.Subscription, responses chan xdscache.DeltaResponse) (func(), error) {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	sub, first, err := s.subscription(request.GetTypeUrl())
	if sub == nil {
		return nil, err
	}
	// A client that resumes learns from the first response, even an empty one, that the stream works.
	sub.mustRespond = sub.mustRespond || (first && (state.IsWildcard() || len(request.GetInitialResourceVersions()) > 0))
	for _, name := range request.GetResourceNamesUnsubscribe() {
		sub.remove(name)
	}
	for _, name := range request.GetResourceNamesSubscribe() {
		has, resumed := request.GetInitialResourceVersions()[name]
		if !first || !resumed || has == "" {
			has = unanswered
		}
		if name != wildcard {
			if err := s.subscribe(sub, name, has); err != nil {
				return nil, err
			}
		}
	}
	// The server empties the channel before each request, and it has room for more than one response of each type.
	return s.watch(sub, func() { responses <- deltaResponse{sub, request.GetTypeUrl()} }), nil
}

func (*session) OnDeltaStreamOpen(context.Context, int64, string) error { return nil }
func (*session) OnDeltaStreamClosed(int64, *corev3.Node)                {}

func (s *session) OnStreamDeltaRequest(_ int64, request *discoveryv3.DeltaDiscoveryRequest) error {
	s.observe(request.GetNode(), request.GetTypeUrl(), request.GetResponseNonce(), request.GetErrorDetail())
	return nil
}

func (s *session) OnStreamDeltaResponse(_ int64, _ *discoveryv3.DeltaDiscoveryRequest, response *discoveryv3.DeltaDiscoveryResponse) {
	s.sent(response.GetTypeUrl(), response.GetNonce())
}

// deltaResponse gets its content when the server sends it. The subscription tracks what the client has, so the
// server's own record of that is left empty.
type deltaResponse struct {
	sub     *subscription
	typeURL string
}

func (r deltaResponse) GetDeltaDiscoveryResponse() (*discoveryv3.DeltaDiscoveryResponse, error) {
	r.sub.cache.mu.Lock()
	defer r.sub.cache.mu.Unlock()
	changed, removed := r.sub.take()
	return &discoveryv3.DeltaDiscoveryResponse{TypeUrl: r.typeURL, Resources: changed, RemovedResources: removed}, nil
}

func (r deltaResponse) GetDeltaRequest() *discoveryv3.DeltaDiscoveryRequest {
	return &discoveryv3.DeltaDiscoveryRequest{TypeUrl: r.typeURL}
}

func (deltaResponse) GetSystemVersion() (string, error)       { return "", nil }
func (deltaResponse) GetResponseVersion() string              { return "" }
func (deltaResponse) GetNextVersionMap() map[string]string    { return map[string]string{} }
func (deltaResponse) GetReturnedResources() map[string]string { return map[string]string{} }
func (deltaResponse) GetContext() context.Context             { return context.Background() }
