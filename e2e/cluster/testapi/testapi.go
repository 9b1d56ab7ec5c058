// Package testapi is what the cluster tests and the application in their pods say to each other.
package testapi

import (
	"fmt"
	"time"
)

// The ports of "testapp serve".
const (
	HTTPPort  = 8080
	HTTPSPort = 8443
	GRPCPort  = 9090
	// OtherHTTPPort answers as HTTPPort does, with OtherPortSuffix after the pod's name.
	OtherHTTPPort   = 8081
	OtherPortSuffix = "-other-port"
	// ControlPort takes the tests' orders. Test pods keep it out of the mesh.
	ControlPort = 7000
)

// LedgerFolder is where a pod lists the IDs of the requests it began. It is a folder of the node, and outlasts the pod.
const LedgerFolder = "/ledger"

// Kind is a kind of request.
type Kind string

// The kinds of request.
const (
	GET  Kind = "GET"
	POST Kind = "POST"
	GRPC Kind = "gRPC"
)

// Reply is the body of an HTTP reply, and the payload of a gRPC one.
type Reply struct {
	Pod string
	// ClientID is the outrigger-client-id that the application saw.
	ClientID string
	// Source is the IP address that the request came from.
	Source string
}

// Calls orders requests, one after another, on connections that are kept open. None is ever retried.
type Calls struct {
	Kind    Kind
	Address string
	// Host replaces the address in the Host field.
	Host string
	// Count is the number of requests. Zero means until the load is stopped.
	Count int
	// Work asks the server to take so much longer over an HTTP request.
	Work time.Duration
	// Reconnect opens a connection for each request.
	Reconnect bool
}

// Tally counts the results of requests.
type Tally struct {
	Sent   int
	Failed int
	// Failures, Pods and ClientIDs count the requests by error, by who answered and by the caller that was seen.
	Failures  map[string]int
	Pods      map[string]int
	ClientIDs map[string]int
	// Sources counts them by the address that the server saw.
	Sources map[string]int
}

func (t Tally) String() string {
	return fmt.Sprintf("%d of %d failed %v; answered by %v; seen as %v", t.Failed, t.Sent, t.Failures, t.Pods, t.ClientIDs)
}
