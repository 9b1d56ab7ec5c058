package ads

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"

	"github.com/outrigger-mesh/outrigger/internal/controller/resource"
)

// unanswered stands for the version of a name that the client has yet to hear about. No hash looks like it.
const unanswered = "?"

// subscription is what one stream wants and has of one type. The cache's lock guards it.
//
// A change only marks a name and queues at most one response, whose content is decided as it is sent. So a slow
// client costs a bounded amount, and gets the newest state when it catches up.
type subscription struct {
	cache *cache
	kind  resource.Type
	wants map[string]*want
	dirty set[*want]
	// queue offers a response to the stream's goroutine. It is nil from then until the client's next request.
	queue func()
	// mustRespond says that a response is due even if it is empty.
	mustRespond bool
	// dirtySince and sentSince are the times of the oldest change that is unsent, and sent but unacknowledged.
	dirtySince, sentSince time.Time
	// nonce is that of the last response.
	nonce string
}

type want struct {
	entry *entry
	// has is the version that the client has; empty means that it knows there is none.
	has string
}

// add subscribes to a name. has is the version that the client already holds, or unanswered.
func (s *subscription) add(name resource.Name, has string) {
	w := s.wants[name.Name]
	if w == nil {
		w = &want{entry: s.cache.acquire(name, s)}
		s.wants[name.Name] = w
	}
	w.has = has
	s.mark(w)
}

func (s *subscription) remove(name string) {
	if w := s.wants[name]; w != nil {
		delete(s.wants, name)
		delete(s.dirty, w)
		s.cache.release(w.entry, s)
	}
}

// mark records whether the client must be sent w. A private resource that does not exist yet is not reported as
// removed: the client waits for it.
func (s *subscription) mark(w *want) {
	if e := w.entry; e.current.GetVersion() == w.has || (e.current == nil && e.private()) {
		delete(s.dirty, w)
	} else {
		s.dirty[w] = struct{}{}
	}
}

func (s *subscription) changed(e *entry, since time.Time) {
	if len(s.dirty) == 0 || s.dirtySince.IsZero() {
		s.dirtySince = since
	}
	s.mark(s.wants[e.name.Name])
	s.offer()
}

// offer queues a response if one is due and the client is ready for it.
func (s *subscription) offer() {
	if queue := s.queue; queue != nil && (s.mustRespond || len(s.dirty) > 0) {
		s.queue = nil
		queue()
	}
}

// take returns the resources that the client lacks and the names that are gone, and counts them as sent.
func (s *subscription) take() (changed []*discoveryv3.Resource, removed []string) {
	for w := range s.dirty {
		w.has = w.entry.current.GetVersion()
		if w.entry.current != nil {
			changed = append(changed, w.entry.current)
		} else {
			removed = append(removed, w.entry.name.Name)
		}
	}
	if s.sentSince.IsZero() && len(s.dirty) > 0 {
		s.sentSince = s.dirtySince
	}
	clear(s.dirty)
	s.mustRespond, s.dirtySince = false, time.Time{}
	s.cache.metrics.responses[s.kind].Inc()
	return changed, removed
}

// all returns every resource subscribed to, and a version of the whole.
func (s *subscription) all() (resources []*discoveryv3.Resource, version string) {
	digest := xxhash.New()
	for _, name := range slices.Sorted(maps.Keys(s.wants)) {
		if current := s.wants[name].entry.current; current != nil {
			resources = append(resources, current)
			_, _ = digest.WriteString(current.Version) // It cannot fail.
		}
	}
	return resources, strconv.FormatUint(digest.Sum64(), 16)
}
