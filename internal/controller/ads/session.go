package ads

import (
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"go.uber.org/zap"
	rpcstatus "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/outrigger-mesh/outrigger/internal/contract/xdswire"
	"github.com/outrigger-mesh/outrigger/internal/controller/resource"
)

// These bound what one stream can make the controller hold.
const (
	maxNames        = 50_000
	maxNameBytes    = 512
	maxUnknownTypes = 16
	// maxLoggedRejections keeps a client that rejects everything from filling the log. All are counted.
	maxLoggedRejections = 10
	maxReasonBytes      = 1024
)

// session is one authenticated stream's view of the cache. Its methods run on the stream's goroutine.
type session struct {
	cache *cache
	// owner has only a namespace for a client that is no pod.
	owner resource.Owner
	// client is known from the first request.
	client        resource.Client
	log           *zap.Logger
	subscriptions [resource.Types]*subscription
	unknownTypes  set[string]
	// version is the label under which the client is counted, once it has introduced itself.
	version    string
	rejections int
}

// subscription returns nil for a type that we do not serve. The caller holds the cache's lock.
func (s *session) subscription(typeURL string) (sub *subscription, first bool, err error) {
	kind, ok := resource.TypeOf(typeURL)
	if !ok {
		s.unknownTypes[typeURL] = struct{}{}
		if len(s.unknownTypes) > maxUnknownTypes {
			return nil, false, status.Error(codes.InvalidArgument, "too many unknown resource types")
		}
		return nil, false, nil
	}
	first = s.subscriptions[kind] == nil
	if first {
		s.subscriptions[kind] = &subscription{cache: s.cache, kind: kind, wants: map[string]*want{}, dirty: set[*want]{}}
	}
	return s.subscriptions[kind], first, nil
}

// subscribe is the one way to a resource, and so the place where a stream is authorised.
func (s *session) subscribe(sub *subscription, name, has string) error {
	if len(name) > maxNameBytes {
		return status.Errorf(codes.InvalidArgument, "a resource name is longer than %d bytes", maxNameBytes)
	}
	if len(sub.wants) >= maxNames && sub.wants[name] == nil {
		return status.Errorf(codes.ResourceExhausted, "a stream may subscribe to %d resources of a type", maxNames)
	}
	wanted := resource.Name{Type: sub.kind, Name: name}
	if pod, private := xdswire.ParseSelfName(name); private {
		if s.owner.Pod == "" || pod != s.owner.Namespace+"/"+s.owner.Pod {
			return status.Errorf(codes.PermissionDenied, "the credential is not that of pod %s, whose resource is private", pod)
		}
		if sub.kind == resource.Listener {
			wanted.Owner = s.owner
		}
	}
	if sub.kind == resource.Route {
		wanted.Audience = resource.Audience{Namespace: s.owner.Namespace, Client: s.client}
	}
	sub.add(wanted, has)
	return nil
}

// observe notes what a request says of the client and of the last response.
func (s *session) observe(node *corev3.Node, typeURL, nonce string, rejection *rpcstatus.Status) {
	if s.version == "" {
		s.version = s.cache.metrics.connected(node)
		s.client = resource.ClientOf(node)
	}
	kind, ok := resource.TypeOf(typeURL)
	if !ok || s.subscriptions[kind] == nil {
		return
	}
	if rejection != nil {
		s.cache.metrics.rejections[kind].Inc()
		s.rejections++
		if s.rejections <= maxLoggedRejections {
			reason := rejection.GetMessage()
			s.log.Warn("a client rejected its configuration", zap.Stringer("type", kind),
				zap.String("reason", strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "")))
		}
	}
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	if sub := s.subscriptions[kind]; nonce == sub.nonce && !sub.sentSince.IsZero() {
		if rejection == nil {
			s.cache.metrics.convergence.Observe(time.Since(sub.sentSince).Seconds())
		}
		sub.sentSince = time.Time{}
	}
}

func (s *session) sent(typeURL, nonce string) {
	kind, _ := resource.TypeOf(typeURL)
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	s.subscriptions[kind].nonce = nonce
}

// watch lets sub offer one response, until the function that it returns is called. The caller holds the lock.
func (s *session) watch(sub *subscription, queue func()) (cancel func()) {
	sub.queue = queue
	sub.offer()
	return func() {
		s.cache.mu.Lock()
		defer s.cache.mu.Unlock()
		sub.queue = nil
	}
}

func (s *session) close() {
	if s.version != "" {
		s.cache.metrics.disconnected(s.version)
	}
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	for _, sub := range s.subscriptions {
		if sub != nil {
			for name := range sub.wants {
				sub.remove(name)
			}
		}
	}
}
