package traces

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/telemetry"
)

// maxTextBytes bounds each text that a peer chose, and with it the memory of the queue.
const maxTextBytes = 512

// Source is the sidecar that the spans come from.
type Source struct {
	Version string
	// Pod and Workload are "namespace/name".
	Pod, Workload, UID, Node string
}

// describe gives the sidecar a service name of its own, so that what is computed from the application's spans stays as it was.
func (s Source) describe(a attributes) {
	namespace, pod, _ := strings.Cut(s.Pod, "/")
	workload := s.Workload[strings.LastIndexByte(s.Workload, '/')+1:]
	a.putText("service.name", cmp.Or(workload, pod, "outrigger")+"-sidecar")
	a.putText("service.namespace", namespace)
	a.putText("service.instance.id", cmp.Or(s.UID, s.Pod))
	a.putText("service.version", s.Version)
	a.putText("k8s.namespace.name", namespace)
	a.putText("k8s.pod.name", pod)
	a.putText("k8s.pod.uid", s.UID)
	a.putText("k8s.node.name", s.Node)
}

// request is a copy of what the spans need from a record, which is valid only while the data path reports it.
type request struct {
	trace                 *report.Trace
	direction             report.Direction
	destination, clientID string
	client, dialed        netip.AddrPort
	method, host, path    string
	version               message.Version
	start                 time.Time
	duration              time.Duration
	result                result
	failed                bool
}

// result is how a request or an attempt ended.
type result struct {
	status, grpcStatus int
	failure            failure.Failure
}

func keep(text string) string { return strings.Clone(text[:min(len(text), maxTextBytes)]) }

func newRequest(r *report.Request) *request {
	path, _, _ := strings.Cut(r.Head.Target, "?")
	host := r.Head.Host()
	kept := &request{
		trace: r.Trace, direction: r.Direction, destination: r.Destination, clientID: r.ClientID, client: r.Client, dialed: r.Dialed,
		method: keep(r.Head.Method), host: keep(host[strings.LastIndexByte(host, '@')+1:]), path: keep(path), version: r.Head.Version,
		start: r.Start, duration: r.Duration, result: result{r.Status, r.GRPCStatus, r.Failure}, failed: telemetry.Failed(r),
	}
	kept.result.failure.Detail = keep(r.Failure.Detail)
	for i := range r.Trace.Attempts {
		why := &r.Trace.Attempts[i].Failure
		why.Detail = keep(why.Detail)
	}
	return kept
}

func spanCount(trace *report.Trace) uint64 { return uint64(1 + len(trace.Attempts)) }

// encode writes a server span for the request, and below it a client span for each attempt. Names and attributes
// follow OpenTelemetry's conventions for HTTP.
func (r *request) encode(e *encoder) {
	name, path := "HTTP", r.safePath()
	if policy.IsKnownMethod(r.method) {
		name = r.method
	}
	e.span(span{
		trace: r.trace, id: r.trace.Span, parent: r.trace.Parent, name: name, kind: serverKind,
		start: r.start, duration: r.duration, failed: r.failed, why: r.result.why(),
	}, func(a attributes) {
		r.describe(a)
		r.result.describe(a, r.failed)
		a.putText("url.scheme", "http")
		a.putText("url.path", path)
		a.putText("client.address", r.client.Addr().String())
		a.putText("outrigger.client.identity", r.clientID)
	})
	for i, attempt := range r.trace.Attempts {
		ended := result{attempt.Status, attempt.GRPCStatus, attempt.Failure}
		e.span(span{
			trace: r.trace, id: attempt.ID, parent: r.trace.Span, name: name, kind: clientKind,
			start: attempt.Start, duration: attempt.Duration, failed: ended.failsClient(), why: ended.why(),
		}, func(a attributes) {
			r.describe(a)
			ended.describe(a, ended.failsClient())
			a.putText("url.full", "http://"+cmp.Or(r.host, r.dialed.String())+path)
			r.describeAttempt(a, i)
		})
	}
}

// safePath leaves out credentials, and the authority of a target that is a whole URL or, for CONNECT, nothing else.
func (r *request) safePath() string {
	path := r.path
	if !strings.HasPrefix(path, "/") {
		_, rest, _ := strings.Cut(path, "://")
		_, rest, _ = strings.Cut(rest, "/")
		path = "/" + rest
	}
	return telemetry.PathOf(path)
}

// describe writes what all of a request's spans have.
func (r *request) describe(a attributes) {
	if policy.IsKnownMethod(r.method) {
		a.putText("http.request.method", r.method)
	} else {
		a.putText("http.request.method", "_OTHER")
		a.putText("http.request.method_original", r.method)
	}
	authority := url.URL{Host: r.host}
	port, _ := strconv.ParseUint(authority.Port(), 10, 16)
	a.putText("server.address", cmp.Or(authority.Hostname(), r.dialed.Addr().String()))
	a.putInt("server.port", cmp.Or(int(port), int(r.dialed.Port())))
	a.putText("network.protocol.version", strings.TrimPrefix(r.version.String(), "HTTP/"))
	a.putText("outrigger.direction", string(r.direction))
	a.putText("outrigger.destination", r.destination)
}

func (r *request) describeAttempt(a attributes, i int) {
	attempts := r.trace.Attempts
	attempt, peer := attempts[i], r.dialed
	if endpoint := attempt.Endpoint; endpoint != nil {
		peer = endpoint.Address
		a.putText("outrigger.backend.pod", endpoint.Pod)
		a.putText("outrigger.backend.node", endpoint.Node)
		a.putText("outrigger.backend.identity", endpoint.Identity)
	}
	a.putText("network.peer.address", peer.Addr().String())
	a.putInt("network.peer.port", int(peer.Port()))

	earlier := 0
	for j, other := range attempts {
		if other.Start.Before(attempt.Start) || other.Start.Equal(attempt.Start) && j < i {
			earlier++
		}
	}
	a.putInt("http.request.resend_count", earlier)
	kind, reason := r.causeOf(i)
	a.putText("outrigger.attempt.kind", kind)
	a.putText("outrigger.attempt.reason", reason)
	a.putFlag("outrigger.attempt.lost", attempt.Lost)
}

// causeOf says why an attempt was made. A resend and a retry are told apart as in the metrics.
func (r *request) causeOf(i int) (kind, reason string) {
	attempts := r.trace.Attempts
	if attempts[i].Hedge {
		return "hedge", fmt.Sprintf("no reply after %v", attempts[i].Start.Sub(r.start).Round(100*time.Microsecond))
	}
	// An attempt that lost a race led to no other: the winner went on.
	for _, previous := range slices.Backward(attempts[:i]) {
		why := previous.Failure
		switch {
		case previous.Lost:
		case telemetry.IsHandBack(why):
			return "resend", "the last attempt was handed back: " + why.Reason.String()
		case why.Reason != failure.None && why.Progress.Unprocessed():
			return "resend", "the last attempt was not processed: " + why.Reason.String()
		default:
			return "retry", "the last attempt ended with " + report.NewFault(why.Reason, previous.Status, previous.GRPCStatus).String()
		}
	}
	return "first", ""
}

// failsClient reports whether a client span is an error. The conventions count 4xx, but not a cancellation. Nor is
// a hand-back for balancing's sake one.
func (r result) failsClient() bool {
	switch r.failure.Reason {
	case failure.None:
		return r.status >= 400 || r.grpcStatus > 0
	case failure.ClientGone, failure.Busy, failure.Draining:
		return false
	}
	return true
}

func (r result) why() string {
	if r.failure.Reason == failure.None {
		return ""
	}
	return telemetry.RedactURLs(cmp.Or(r.failure.Detail, r.failure.Reason.Meaning()))
}

func (r result) describe(a attributes, failed bool) {
	a.putInt("http.response.status_code", r.status)
	errorType := strconv.Itoa(r.status)
	if r.grpcStatus >= 0 {
		errorType = failure.GRPCStatusName(r.grpcStatus)
		a.putText("rpc.response.status_code", errorType)
	}
	reason := r.failure.Reason.String()
	if failed {
		a.putText("error.type", cmp.Or(reason, errorType))
	}
	if telemetry.IsHandBack(r.failure) {
		a.putText("outrigger.handed_back", reason)
	} else {
		a.putText("outrigger.error", reason)
	}
}
