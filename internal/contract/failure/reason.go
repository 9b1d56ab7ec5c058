package failure

// Reason is the cause of a failure. The values travel on the link, so new ones go at the end.
type Reason uint8

// The reasons; see Meaning.
const (
	None Reason = iota
	BadRequest
	HeadTooLarge
	RequestTimeout
	ClientGone
	NoRoute
	NoEndpoints
	UnknownAddress
	NotReady
	Dropped
	Overloaded
	Timeout
	ConnectFailed
	HandshakeFailed
	NoCertificate
	MTLSRequired
	NotAllowed
	Draining
	NotListening
	WrongPod
	Busy
	Refused
	BackendReset
	BadReply
	Internal
	ControllerUnreachable
	Shed
	RateLimited
	InvalidBackend
	reasonCount
)

var reasons = [reasonCount]struct {
	name       string
	side       Side
	http, grpc int
	meaning    string
}{
	None:            {"", "", 0, 0, "nothing went wrong"},
	BadRequest:      {"bad-request", Client, 400, grpcInternal, "the request is not valid HTTP"},
	HeadTooLarge:    {"head-too-large", Client, 431, grpcResourceExhausted, "the request's head is over the size or field limit"},
	RequestTimeout:  {"request-timeout", Client, 408, grpcDeadlineExceeded, "the client took too long to send the request's head"},
	ClientGone:      {"client-gone", Client, 499, grpcCancelled, "the client hung up or cancelled"},
	NoRoute:         {"no-route", Mesh, 404, grpcUnavailable, "no route matches the request"},
	NoEndpoints:     {"no-endpoints", Backend, 503, grpcUnavailable, "the Service has no ready endpoint that this pod may use"},
	UnknownAddress:  {"unknown-address", Mesh, 503, grpcUnavailable, "the address is inside the cluster, no pod or Service is known to own it, and this pod is strict"},
	NotReady:        {"not-ready", Mesh, 503, grpcUnavailable, "the sidecar has not received its configuration"},
	Dropped:         {"dropped", Mesh, 503, grpcUnavailable, "the control plane asked for this share of calls to be dropped"},
	Overloaded:      {"overloaded", Mesh, 503, grpcUnavailable, "max-in-flight or one of the sidecar's own limits was reached"},
	Timeout:         {"timeout", Backend, 504, grpcDeadlineExceeded, "the request took longer than its timeout"},
	ConnectFailed:   {"connect-failed", Backend, 502, grpcUnavailable, "no connection to a backend could be made"},
	HandshakeFailed: {"handshake-failed", Mesh, 502, grpcUnavailable, "the TLS handshake with the backend failed"},
	NoCertificate:   {"no-certificate", Mesh, 503, grpcUnavailable, "this sidecar has no valid certificate"},
	MTLSRequired:    {"mtls-required", Client, 403, grpcPermissionDenied, "the port accepts only mutual TLS"},
	NotAllowed:      {"not-allowed", Client, 403, grpcPermissionDenied, "neither allow-from nor allow admits the request"},
	Draining:        {"draining", Backend, 503, grpcUnavailable, "the backend is shutting down"},
	NotListening:    {"not-listening", Backend, 502, grpcUnavailable, "the backend's application is not listening on the port"},
	WrongPod:        {"wrong-pod", Mesh, 502, grpcUnavailable, "the backend's address now belongs to another pod"},
	Busy:            {"busy", Backend, 503, grpcUnavailable, "the backend has more requests open than its peers"},
	Refused:         {"refused", Backend, 503, grpcUnavailable, "the backend turned the request away without processing it"},
	BackendReset:    {"backend-reset", Backend, 502, grpcUnavailable, "the backend's connection or stream ended before the reply did"},
	BadReply:        {"bad-reply", Backend, 502, grpcUnavailable, "the backend's reply is not valid HTTP"},
	Internal:        {"internal", Mesh, 500, grpcInternal, "the sidecar hit a bug; its log has the details"},

	ControllerUnreachable: {"controller-unreachable", Mesh, 503, grpcUnavailable, "the address is inside the cluster, the controller cannot be asked what owns it, and this pod is strict"},
	Shed:                  {"shed", Backend, 503, grpcUnavailable, "the backend's application is overloaded, and its sidecar turned the request away unprocessed"},
	RateLimited:           {"rate-limited", Client, 429, grpcResourceExhausted, "the request is over the receiver's rate-limit"},
	InvalidBackend:        {"invalid-backend", Mesh, 500, grpcUnavailable, "the route that matches the request has a backend or a filter that could not be resolved"},
}

// Reasons lists every reason but None.
func Reasons() []Reason {
	all := make([]Reason, 0, reasonCount-1)
	for r := None + 1; r < reasonCount; r++ {
		all = append(all, r)
	}
	return all
}

// Known reports whether this release defines r. A later release's sidecar may send others.
func (r Reason) Known() bool { return r < reasonCount }

// Unreachable reports whether the request never got to the application that it was meant for, so that others would not either.
func (r Reason) Unreachable() bool {
	return r == ConnectFailed || r == HandshakeFailed || r == NotListening || r == WrongPod
}

// String returns the value of the outrigger-error header and of the metrics' reason label.
func (r Reason) String() string { return reasons[r].name }

// Side returns who is to blame.
func (r Reason) Side() Side { return reasons[r].side }

// HTTPStatus returns the status of the sidecar's own reply.
func (r Reason) HTTPStatus() int { return reasons[r].http }

// GRPCStatus returns the gRPC status of the sidecar's own reply.
func (r Reason) GRPCStatus() int { return reasons[r].grpc }

// Meaning explains the reason to an operator.
func (r Reason) Meaning() string { return reasons[r].meaning }
