package ads

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
)

// progressBytes is more than a server's pings and window updates add up to. If that much arrives after a probe,
// the server is sending a large response and the probe's answer is queued behind it.
const progressBytes = 4 << 10

var errStalled = errors.New("the server stopped answering")

// streamRun is the state of one stream, from when it is opened until it ends.
type streamRun struct {
	*Client
	index   int
	server  *Server
	stream  *stream
	session *session

	// opening is the stream's channel until that has closed.
	opening <-chan struct{}
	// request waits for the stream to take it, since queued.
	request proto.Message
	queued  time.Time

	// deadline is when the server is probed, or, if probing is set, given up.
	deadline time.Time
	probing  bool
	// receivedAtProbe is the connection's count of bytes when the deadline was set.
	receivedAtProbe int64

	connected, answered bool
}

// serve runs one stream to its end, and reports whether the server sent a response on it.
func (c *Client) serve(ctx context.Context, index int) (answered bool, err error) {
	server := &c.options.Servers[index]
	x := &streamRun{
		Client: c, index: index, server: server,
		stream:   openStream(ctx, server.Conn, server.Delta),
		session:  &session{store: c.store, rules: server.Rules, delta: server.Delta, accepted: &c.accepted, node: c.options.Node},
		deadline: time.Now().Add(2 * c.options.ProbeAfter), probing: true, receivedAtProbe: server.Conn.Received(),
	}
	x.opening = x.stream.opened
	failback := c.startFailback(ctx, index)
	err = x.run(ctx, failback.back)
	failback.close()
	x.stream.close()
	if errors.Is(err, errStalled) {
		server.Conn.Cut()
	}
	c.store.Disconnected()
	if x.connected {
		c.sink.SetConnected(false)
	}
	x.reportEnd(ctx, err)
	return x.answered, err
}

func (x *streamRun) run(ctx context.Context, back <-chan preferredIsBack) error {
	for {
		now := time.Now()
		x.settle(now)
		if x.state.loaded != nil && !now.Before(x.state.restoreAt) {
			return errRestoreDue
		}
		if err := x.checkSilence(now); err != nil {
			return err
		}
		if x.request == nil && x.opening == nil {
			x.request, x.queued = x.session.next(now), now
		}
		requests, responses, due := x.stream.requests, x.stream.responses, x.queued.Add(2*x.options.ProbeAfter)
		if x.request == nil {
			requests, due = nil, x.session.due()
		}
		if x.session.backlogged() {
			responses = nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-x.stream.ended:
			return err
		case preferred := <-back:
			return preferred
		case <-x.wake:
			x.takeCalls()
		case <-x.opening:
			x.opened()
		case requests <- x.request:
			x.request = nil
		case response := <-responses:
			x.receive(response)
		case <-x.stream.alive:
			x.heard(time.Now())
		case <-x.alarm(earliest(due, x.deadline, x.store.Due(), x.state.restoreAt, x.state.saveDue())):
		}
	}
}

func (x *streamRun) opened() {
	x.opening = nil
	if x.index != x.source {
		x.source = x.index
		x.forgetVersions()
	}
	// A server that has no changes for a returning client sends nothing, so probe it soon. A third-party server
	// first gets a moment to refuse the stream, because its health check would pass even if it did.
	x.deadline, x.probing = time.Now(), false
	if !x.isController() {
		x.deadline = x.deadline.Add(x.options.ProbeAfter / 10)
	}
	x.report(func(s *Status) { s.Server, s.Streams = x.server.Name, s.Streams+1 })
}

func (x *streamRun) checkSilence(now time.Time) error {
	if x.request != nil && now.Sub(x.queued) >= 2*x.options.ProbeAfter {
		return fmt.Errorf("%w: it has read no request for %v", errStalled, 2*x.options.ProbeAfter)
	}
	if now.Before(x.deadline) {
		return nil
	}
	received := x.server.Conn.Received()
	switch {
	case x.probing && received-x.receivedAtProbe < progressBytes:
		return fmt.Errorf("%w: a probe got no reply in %v", errStalled, x.options.ProbeAfter)
	case x.probing:
	case x.isController():
		x.session.probeDue = true
	default:
		signal(x.stream.checks)
	}
	x.deadline, x.probing, x.receivedAtProbe = now.Add(x.options.ProbeAfter), true, received
	return nil
}

func (x *streamRun) receive(response proto.Message) {
	x.answered = true
	result := x.session.receive(time.Now(), response)
	now := time.Now()
	x.heard(now)
	x.report(func(s *Status) {
		if result.changed {
			s.Updates, s.LastUpdate = s.Updates+1, now
		}
		if result.nack != nil {
			s.NACKs, s.LastNACK = s.NACKs+1, result.nack.Error()
		}
	})
	if result.nack != nil && !result.repeated {
		x.log.Warn("rejected part of an xDS update", zap.String("server", x.server.Name), zap.Error(result.nack))
	}
}

func (x *streamRun) heard(now time.Time) {
	x.deadline, x.probing = now.Add(x.options.ProbeAfter), false
	x.store.Heard(now)
	x.report(func(s *Status) { s.Connected, s.LastHeard, s.Restored = true, now, false })
	if !x.connected {
		x.connected = true
		x.sink.SetConnected(true)
		x.log.Info("connected to the xDS server", zap.String("server", x.server.Name), zap.Bool("delta", x.server.Delta))
	}
}
