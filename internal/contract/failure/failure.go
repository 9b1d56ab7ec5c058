// Package failure is the one description of a request that went wrong. The status code, the
// decision to retry, the metric label and the log line all derive from it.
package failure

// Progress is how far a request had got when it failed. The values travel on the link.
type Progress uint8

// The stages of a request.
const (
	// Unsent requests provably never reached an application.
	Unsent Progress = iota
	// HandedBack requests were returned unprocessed by the receiver.
	HandedBack
	// SentOnReused requests went out on a reused connection, which died before any reply.
	SentOnReused
	// Sent requests may have been processed.
	Sent
	// ReplyBegun requests have had part of their reply.
	ReplyBegun
)

// Unprocessed reports whether the request can be sent again whatever its method.
func (p Progress) Unprocessed() bool { return p <= HandedBack }

// Failure is why a request or connection did not end well. The zero value means that it did.
type Failure struct {
	Reason   Reason
	Progress Progress
	// Detail is for people. It may hold text from a peer.
	Detail string
	// Code is the HTTP/2 error code with which a peer reset the stream, if HasCode is set.
	Code    uint32
	HasCode bool
	// Oversize marks a head or trailers that went beyond our limits.
	Oversize bool
	// Stalled marks a backend that was passed over because it seemed cut off. It may yet be alive.
	Stalled bool
	// Refusable marks a Shed request whose caller had said that it has another backend for it.
	Refusable bool
	// Unimplemented marks a NoRoute under the Gateway API, which gives it another gRPC status than xDS does.
	Unimplemented bool
	// Load is the receiver's number of requests in flight, if Progress is HandedBack.
	Load int32
	// RetryAfter is the number of seconds until a request that was RateLimited could pass.
	RetryAfter int32
}

// Error implements error.
func (f Failure) Error() string {
	if f.Detail == "" {
		return f.Reason.String() + ": " + f.Reason.Meaning()
	}
	return f.Reason.String() + ": " + f.Detail
}

// GRPCStatus returns the gRPC status of the sidecar's own reply.
func (f Failure) GRPCStatus() int {
	if f.Unimplemented {
		return grpcUnimplemented
	}
	return f.Reason.GRPCStatus()
}

// Side is the party that a failure is blamed on.
type Side string

// The sides.
const (
	Client  Side = "client"
	Mesh    Side = "mesh"
	Backend Side = "backend"
)
