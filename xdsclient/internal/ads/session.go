package ads

import (
	"strconv"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/outrigger-mesh/outrigger/xdsclient/internal/resource"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/store"
)

const (
	// Some servers answer a NACK by sending the same again at once, so a repeated NACK waits.
	firstNACKDelay   = 100 * time.Millisecond
	longestNACKDelay = 2 * time.Second
	// maxUnanswered bounds the responses that are taken in while the server does not read their answers.
	maxUnanswered = 64

	probePrefix = "outrigger/probe/"
)

// versions holds, for each type, the last state-of-the-world version that was accepted. It outlives streams.
type versions [resource.TypeCount]string

// session is the protocol state of one stream. It does no I/O.
type session struct {
	store    *store.Store
	rules    store.Rules
	delta    bool
	accepted *versions
	// node is nil once it has been sent.
	node  *corev3.Node
	types [resource.TypeCount]typeState

	// probes counts the probes sent; probeDue says that another is wanted.
	probes   int
	probeDue bool
}

type typeState struct {
	started bool
	// nonce is that of the last response that has been answered.
	nonce   string
	answers []answer
	// repeat asks for a plain request after a NACK that changed the names, since istiod ignores them there.
	repeat bool

	lastNACK  string
	nackDelay time.Duration
}

// answer is an ACK or NACK that is still to be sent.
type answer struct {
	nonce, version string
	nack           *statuspb.Status
	notBefore      time.Time
}

// outcome is what a response did.
type outcome struct {
	changed bool
	nack    error
	// repeated says that the response before had the same faults.
	repeated bool
}

// receive applies a response and queues its answer.
func (s *session) receive(now time.Time, message proto.Message) outcome {
	response := parseResponse(message)
	t, known := resource.TypeOf(response.typeURL)
	if !known || !s.types[t].started {
		// An answer would be the type's first request, and with no names that subscribes to everything.
		return outcome{}
	}
	response.update.Type = t
	response.update.Whole = response.update.Whole && (t == resource.ListenerType || t == resource.ClusterType)
	changed, nack := s.store.Apply(now, response.update, s.rules)

	state := &s.types[t]
	reply := answer{nonce: response.nonce}
	if nack == nil {
		s.accepted[t], state.lastNACK = response.version, ""
	} else {
		reply.nack = &statuspb.Status{Code: int32(codes.InvalidArgument), Message: nack.Error()}
		reply.notBefore = now.Add(state.delayFor(nack.Error()))
	}
	reply.version = s.accepted[t]
	state.answers = append(state.answers, reply)
	return outcome{changed, nack, nack != nil && state.nackDelay != 0}
}

func (t *typeState) delayFor(nack string) time.Duration {
	if nack == t.lastNACK {
		t.nackDelay = min(max(firstNACKDelay, 2*t.nackDelay), longestNACKDelay)
	} else {
		t.lastNACK, t.nackDelay = nack, 0
	}
	return t.nackDelay
}

// backlogged reports whether responses must wait until answers have been sent.
func (s *session) backlogged() bool {
	unanswered := 0
	for t := range s.types {
		unanswered += len(s.types[t].answers)
	}
	return unanswered >= maxUnanswered
}

// due returns when a delayed answer is to be sent, or the zero time.
func (s *session) due() time.Time {
	var due time.Time
	for t := range s.types {
		if answers := s.types[t].answers; len(answers) != 0 {
			due = earliest(due, answers[0].notBefore)
		}
	}
	return due
}

// next returns the next request to send, or nil. The store must be settled.
func (s *session) next(now time.Time) proto.Message {
	for t := range resource.TypeCount {
		state := &s.types[t]
		outdated := s.store.Outdated(t) || state.repeat || s.store.Wildcard(t) && !state.started
		var reply *answer
		if len(state.answers) != 0 && (outdated || len(state.answers) > 1 || !now.Before(state.answers[0].notBefore)) {
			reply, state.answers = &state.answers[0], state.answers[1:]
		}
		switch {
		case reply == nil && !outdated:
		case s.delta:
			return s.deltaRequest(now, t, reply)
		default:
			return s.worldRequest(now, t, reply)
		}
	}
	if s.probeDue {
		return s.probe()
	}
	return nil
}

func (s *session) worldRequest(now time.Time, t resource.Type, reply *answer) proto.Message {
	state := &s.types[t]
	subscription := s.store.Subscribe(now, t)
	if !state.started && len(s.store.Versions(t)) == 0 {
		// The cache is empty, and the old version would tell the server that it need send nothing.
		s.accepted[t] = ""
	}
	request := &discoveryv3.DiscoveryRequest{Node: s.node, TypeUrl: t.URL(), ResourceNames: subscription.Names, VersionInfo: s.accepted[t]}
	if reply != nil {
		state.nonce, request.VersionInfo, request.ErrorDetail = reply.nonce, reply.version, reply.nack
	}
	request.ResponseNonce = state.nonce
	state.repeat = request.ErrorDetail != nil && (state.repeat || len(subscription.Added)+len(subscription.Removed) != 0)
	s.node, state.started = nil, true
	return request
}

func (s *session) deltaRequest(now time.Time, t resource.Type, reply *answer) proto.Message {
	request := &discoveryv3.DeltaDiscoveryRequest{Node: s.node, TypeUrl: t.URL()}
	if reply != nil {
		request.ResponseNonce, request.ErrorDetail = reply.nonce, reply.nack
		return request
	}
	subscription := s.store.Subscribe(now, t)
	request.ResourceNamesSubscribe, request.ResourceNamesUnsubscribe = subscription.Added, subscription.Removed
	if !s.types[t].started {
		request.InitialResourceVersions = s.store.Versions(t)
	}
	s.node, s.types[t].started = nil, true
	return request
}

// probe asks the controller for a listener that cannot exist. Its answer shows that the whole way to its
// cache still works, which an HTTP/2 ping would not.
func (s *session) probe() proto.Message {
	request := &discoveryv3.DeltaDiscoveryRequest{TypeUrl: resource.ListenerType.URL()}
	if s.probes != 0 {
		request.ResourceNamesUnsubscribe = []string{probePrefix + strconv.Itoa(s.probes)}
	}
	s.probes, s.probeDue = s.probes+1, false
	request.ResourceNamesSubscribe = []string{probePrefix + strconv.Itoa(s.probes)}
	return request
}

// earliest takes the zero time for never.
func earliest(times ...time.Time) time.Time {
	var first time.Time
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
