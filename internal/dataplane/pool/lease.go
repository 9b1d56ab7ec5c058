package pool

import (
	"errors"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/rawtcp"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/prefetch"
)

// Waiter asks for a stream. Unless it releases its lease first, it gets one call of OnStream or
// OnNoStream, which may come before Acquire returns.
type Waiter interface {
	// ReplyHandler gets what arrives on the stream.
	message.ReplyHandler
	// OnStream gives the waiter its stream, on which it must send a head at once.
	OnStream(message.BackendStream)
	// OnNoStream says why there is none. Nothing has been sent.
	OnNoStream(why failure.Failure)
}

// Need says what kind of stream a waiter wants.
type Need struct {
	Version message.Version
	// Fresh rules out an idle HTTP/1 connection.
	Fresh bool
	// Unrepeatable rules out one that its server may be about to close, because the request could not be sent again.
	Unrepeatable bool
	// CanFailOver is set if the waiter has other backends, and so would rather not wait for one that seems cut off.
	CanFailOver bool
	// Heavy asks for a link that carries nothing else. See IsHeavy.
	Heavy bool
	// NewConnection is set if the stream is the first of its client's connection.
	NewConnection bool
}

type leaseState uint8

const (
	released leaseState = iota
	// waiting is for a connection.
	waiting
	// streaming leases have had OnStream, and refused ones OnNoStream.
	streaming
	refused
)

// Lease is one waiter's use of a pool, from Acquire to Release. The waiter provides the memory, so
// that a request allocates none, and must not move it in between. The zero value is released.
type Lease struct {
	pool           *Pool
	previous, next *Lease
	waiter         Waiter
	need           Need
	state          leaseState
	lane           lane
	// mustShare is set when the link that the lease waited for has not come, and any that works will do.
	mustShare bool
	// unacknowledgedRounds counts the watchdog's rounds in which the backend acknowledged nothing.
	unacknowledgedRounds int32
	// socket is the stream's connection or, while waiting, a dial that was made for this lease alone.
	socket *loop.Socket
	// conn is set if that connection is a shared one.
	conn     *sharedConn
	acquired time.Time
}

// Acquire finds the waiter a stream.
func (p *Pool) Acquire(l *Lease, waiter Waiter, need Need) {
	*l = Lease{pool: p, waiter: waiter, need: need, state: waiting, acquired: p.set.loop.Now()}
	p.leases.add(l)
	p.set.startWatchdog()
	switch {
	case need.CanFailOver && p.stalled():
		l.refuse(p.notAnswering())
	case p.key.Kind.UsesLinks() || need.Version == message.HTTP2:
		p.acquireShared(l)
	default:
		p.acquireExclusive(l)
	}
}

// Prefetch loads what Release will need.
func (l *Lease) Prefetch() { prefetch.Object(l.pool) }

// Release ends the lease, and any wait for a stream. The waiter must close a stream first.
func (l *Lease) Release() {
	p, state, socket := l.pool, l.state, l.socket
	if state == released {
		return
	}
	p.leases.remove(l)
	if l.lane == streamLane {
		p.streams--
	}
	if state == waiting {
		p.stopWaiting(l)
	}
	*l = Lease{}
	if state == streaming {
		p.serveWaitingSoon() // its link may be idle now
	} else if socket != nil {
		socket.Fail(errNotNeeded)
	}
	p.removeIfUnused()
}

var errNotNeeded = errors.New("the request has ended")

func (l *Lease) grant(stream message.BackendStream, socket *loop.Socket) {
	l.state, l.socket = streaming, socket
	l.waiter.OnStream(stream)
}

func (l *Lease) refuse(why failure.Failure) {
	l.state = refused
	l.waiter.OnNoStream(why)
}

// OpenTCP gives a waiter a connected socket as a byte stream. TCP has no reply head, so the waiter
// hears the one that a link sends once it has connected.
func OpenTCP(socket *loop.Socket, waiter Waiter) {
	stream := rawtcp.New(socket, failure.BackendReset)
	stream.Start(waiter)
	waiter.OnStream(stream)
	waiter.OnHead(link.Connected(message.Terms{}), false)
}

// leaseList is linked through the leases, so that adding and removing allocate nothing.
type leaseList struct {
	first  *Lease
	length int
}

func (list *leaseList) add(l *Lease) {
	l.next = list.first
	if l.next != nil {
		l.next.previous = l
	}
	list.first = l
	list.length++
}

func (list *leaseList) remove(l *Lease) {
	if l.next != nil {
		l.next.previous = l.previous
	}
	if l.previous != nil {
		l.previous.next = l.next
	} else {
		list.first = l.next
	}
	list.length--
}
