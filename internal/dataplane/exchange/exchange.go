// Package exchange carries one request and its reply, or one TCP connection, between a client's stream
// and a backend's. It relays, keeps the body to send it again, and makes the record. Every protocol
// and both directions go through it; what differs between them is in the Upstream and the Client.
package exchange

import (
	"math/rand/v2"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/pod"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/tracing"
)

// Factory makes one loop's exchanges, and holds what they share.
type Factory struct {
	Loop     *loop.Loop
	Observer report.Observer
	Memory   *pod.Memory
	Random   *rand.Rand
	// Sampler is nil unless the pod traces.
	Sampler *tracing.Sampler

	open int
	free loop.FreeList[Exchange]
	// record is reused, since an Observer may not keep it.
	record report.Request
}

// Open returns the number of exchanges that have not finished.
func (f *Factory) Open() int { return f.open }

// Request is a request as it arrives from a client. A TCP connection is one whose head is OpaqueHead.
type Request struct {
	Client Client
	Stream message.Stream
	Head   *message.Head
	// HeadOnly is set if no body follows.
	HeadOnly bool
}

// OpaqueHead returns the head of a TCP connection.
func OpaqueHead() *message.Head {
	return &message.Head{Version: message.Opaque, Length: message.UnknownLength}
}

// Exchange is one request in progress. It is recycled as soon as the handler in which it finishes has returned,
// so nothing may refer to it after Upstream.Done and Client.Record.
type Exchange struct {
	factory        *Factory
	list           *List
	previous, next *Exchange
	// memory is the estimate of what the exchange holds, apart from its bodies.
	memory int64

	client   Client
	upstream Upstream
	// down is the stream towards the client.
	down   message.Stream
	head   *message.Head
	start  time.Time
	plan   Plan
	timers *timers
	// tee is nil unless the request is mirrored.
	tee Tee

	replay replay
	// attempt is the one that the exchange relays for. It points to the field below, unless a hedge has taken over.
	attempt *attempt
	first   attempt
	// hedge is nil unless the plan has Hedging.
	hedge   *hedge
	history history
	// trace is nil unless the request is traced.
	trace *report.Trace

	requestBytes, replyBytes int64
	sidecarTime              time.Duration
	status, grpcStatus       int
	destination, cluster     string
	routing                  *report.Routing

	headOnly, requestEnded, halfClosed bool
	replyBegun, replyEnded, tunnel     bool
	clientCongested, clientLinked      bool
	closedBeforeReply, finished        bool
}

// timers are allocated apart because most exchanges need none.
type timers struct {
	deadline loop.Timer
	// wait bounds the present step: a hold, a retry's pause or an attempt.
	wait loop.Timer
	// credit delays the first flow-control credit for a long body.
	credit loop.Timer
}

func (x *Exchange) ownTimers() *timers {
	if x.timers == nil {
		x.timers = &timers{}
	}
	return x.timers
}

// New returns an exchange that is in list until it finishes. Give its Handler to the client's stream, and call Start.
func (f *Factory) New(list *List, request Request, upstream Upstream) *Exchange {
	request.Head.Fields = withoutClientID(request.Head.Fields)
	x := f.free.Get()
	x.factory, x.upstream, x.start, x.attempt = f, upstream, f.Loop.Now(), &x.first
	x.client, x.clientLinked, x.down, x.head = request.Client, request.Client.Linked(), request.Stream, request.Head
	x.headOnly, x.requestEnded, x.grpcStatus = request.HeadOnly, request.HeadOnly, NoGRPCStatus
	x.addMemory(headMemory(x.head))
	list.add(x)
	f.open++
	return x
}

// Start begins the exchange, if the sidecar has the memory for it.
func (x *Exchange) Start() {
	if !x.factory.Memory.HasRoomForRequest(x.memory) {
		x.finishForLackOfMemory()
		return
	}
	x.upstream.Begin(x)
}

// Handler returns the handler for the client's stream.
func (x *Exchange) Handler() message.RequestHandler { return (*requestSide)(x) }

// Head returns the request's head. Begin and Next may edit it.
func (x *Exchange) Head() *message.Head { return x.head }

// Stream returns the stream towards the client.
func (x *Exchange) Stream() message.Stream { return x.down }

// RequestEnded reports whether the whole request has come.
func (x *Exchange) RequestEnded() bool { return x.requestEnded }

// ReplyBegun reports whether the client has been sent the head of a final reply.
func (x *Exchange) ReplyBegun() bool { return x.replyBegun }

// IsByteStream reports whether the exchange is a TCP connection, or a request that has become a tunnel.
func (x *Exchange) IsByteStream() bool { return x.tunnel || x.head.Version == message.Opaque }

// SetDeadline calls expire, which must finish the exchange, unless the exchange has finished or
// become a tunnel within the given time.
func (x *Exchange) SetDeadline(after time.Duration, expire func()) {
	x.factory.Loop.After(&x.ownTimers().deadline, after, expire)
}

// SetTee has the request's body passed to tee as well. Only Begin may call it.
func (x *Exchange) SetTee(tee Tee) { x.tee = tee }

// Hold keeps the request waiting for Forward. After the given time it calls expire, which must finish the exchange.
func (x *Exchange) Hold(most time.Duration, expire func()) {
	x.pauseRequest()
	x.factory.Loop.After(&x.ownTimers().wait, most, expire)
}

// Forward ends the Begin stage, and makes the first attempt.
func (x *Exchange) Forward(plan Plan) {
	x.stopWait()
	x.plan = plan
	x.startAttempt()
	x.scheduleHedge()
}

func (x *Exchange) stopWait() {
	if x.timers != nil {
		x.timers.wait.Stop()
	}
}

// pauseRequest stops the body while there is no backend to take it.
func (x *Exchange) pauseRequest() { x.down.Pause(true) }

func (x *Exchange) finishIfEnded() {
	if x.requestEnded && x.replyEnded {
		x.Finish(failure.Failure{})
	}
}
