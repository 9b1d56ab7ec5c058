package http1_test

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/http1"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// seen is a message as one parser understood it.
type seen struct {
	Head     *message.Head
	Body     string
	Trailers []message.Field
	Complete bool
}

// relay passes one message from one connection to another, and keeps what it passed.
type relay struct {
	seen
	to    message.Stream
	ended func()
}

func (r *relay) OnHead(head *message.Head, end bool) {
	r.to.SendHead(head, end)
	if !head.Interim() {
		r.Head = head.Clone()
		r.endIf(end)
	}
}

func (r *relay) OnData(p []byte, end bool) {
	r.Body += string(p)
	r.to.SendData(p, end)
	r.endIf(end)
}

func (r *relay) OnTrailers(fields []message.Field) {
	r.Trailers = slices.Clone(fields)
	r.to.SendTrailers(fields)
	r.endIf(true)
}

func (r *relay) endIf(end bool) {
	r.Complete = end
	if end {
		r.ended()
	}
}

func (r *relay) OnFailure(failure.Failure) { r.ended() }
func (*relay) OnCongestion(bool)           {}
func (*relay) OnHalfClose()                {}

// server forwards each request to a peer of its own.
type server struct {
	loop     *loop.Loop
	relays   []*relay
	backends []*looptest.Peer
}

func (s *server) Serve(down message.Stream, head *message.Head, end bool) message.RequestHandler {
	backend, socket := looptest.NewPeer(s.loop)
	r := &relay{}
	r.to = http1.NewClientConn(socket, noPool{}).Begin(&relay{ended: func() {}})
	r.ended = func() {
		socket.Close()
		down.SendHead(&message.Head{Version: message.HTTP11, Status: 204}, true)
		down.Close(failure.Failure{})
	}
	s.relays, s.backends = append(s.relays, r), append(s.backends, backend)
	r.OnHead(head, end)
	if head.Tunnel {
		r.ended()
	}
	return r
}

func (*server) Rejected(message.Version, failure.Failure) {}
func (*server) Hijack(*message.Head) bool                 { return false }

type noPool struct{}

func (noPool) Put(c *http1.ClientConn)  { c.Socket().Close() }
func (noPool) Remove(*http1.ClientConn) {}

func forward(t *testing.T, l *loop.Loop, pieces ...[]byte) (messages []seen, wires [][]byte) {
	s := &server{loop: l}
	var client *looptest.Peer
	looptest.Do(t, l, func() {
		var socket *loop.Socket
		client, socket = looptest.NewPeer(l, pieces...)
		http1.Serve(socket, s)
	})
	client.Received(t)
	looptest.AwaitNothingHeld(t, l)
	for i, r := range s.relays {
		messages, wires = append(messages, r.seen), append(wires, s.backends[i].Received(t))
	}
	return messages, wires
}

// fussy reports whether net/http may refuse a message for its content, which is an application's right.
func fussy(m seen) bool {
	target := m.Head.Target
	if m.Head.Method == "CONNECT" && !strings.HasPrefix(target, "/") {
		target = "http://" + target
	}
	_, err := url.ParseRequestURI(target)
	_, announces := m.Head.Get("trailer")
	_, coded := m.Head.Get("transfer-encoding")
	control := slices.ContainsFunc(slices.Concat(m.Head.Fields, m.Trailers), func(f message.Field) bool {
		oddReplyName := m.Head.Status != 0 && !message.ValidToken(f.Name)
		return oddReplyName || strings.ContainsFunc(f.Value, func(c rune) bool { return c < ' ' && c != '\t' || c == 0x7f })
	})
	return m.Head.Status == 0 && err != nil || m.Head.Status != 0 && coded && !onlyChunked(m.Head) || announces || control
}

func onlyChunked(head *message.Head) bool {
	var codings []string
	for _, f := range head.Fields {
		if f.Is("transfer-encoding") {
			codings = append(codings, strings.ToLower(f.Value))
		}
	}
	return slices.Equal(codings, []string{"chunked"})
}

// checkBody compares what net/http makes of a body with what was forwarded.
func checkBody(t *testing.T, m seen, body io.Reader, rest *bufio.Reader, wire []byte) {
	got, err := io.ReadAll(body)
	switch {
	case !m.Complete && err == nil && !m.Head.Tunnel && m.Head.Status == 0:
		t.Fatalf("net/http takes the cut-off %q for complete", wire)
	case !m.Complete || err != nil && fussy(m):
	case err != nil || string(got) != m.Body:
		t.Fatalf("net/http reads the body of %q as %q (%v), not %q", wire, got, err, m.Body)
	case rest.Buffered() > 0:
		t.Fatalf("net/http finds another message in %q", wire)
	}
}

func newReader(wire []byte) *bufio.Reader {
	return bufio.NewReaderSize(bytes.NewReader(wire), len(wire)+16)
}

func FuzzNetHTTPReadsForwardedRequestsTheSame(f *testing.F) {
	for _, seed := range []string{
		"GET /a?b HTTP/1.1\r\nHost: h\r\nX: y\r\n\r\nGET / HTTP/1.0\n\n",
		"\r\nPOST / HTTP/1.1\r\nHost: h\r\nContent-Length: 3, 3\r\nConnection: x, keep-alive\r\nX: 1\r\n\r\nabcHEAD / HTTP/1.1\r\nHost:\r\n\r\n",
		"PUT / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\nTE: trailers\r\n\r\n3;a=b\r\nabc\r\n0\r\nT: 1\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: h\r\nConnection: upgrade\r\nUpgrade: h2c, websocket\r\n\r\nCONNECT h:1 HTTP/1.1\r\n\r\n",
	} {
		f.Add([]byte(seed), uint16(20))
	}
	l := looptest.Start(f)
	f.Fuzz(func(t *testing.T, input []byte, split uint16) {
		messages, wires := forward(t, l, input)
		for i, m := range messages {
			rest := newReader(wires[i])
			request, err := http.ReadRequest(rest)
			switch {
			case err != nil && fussy(m):
			case err != nil:
				t.Fatalf("net/http cannot read %q: %v", wires[i], err)
			case request.Method != m.Head.Method || request.RequestURI != m.Head.Target || request.ContentLength != m.Head.Length:
				t.Fatalf("net/http reads %q as %v, not %+v", wires[i], request, m.Head)
			default:
				checkBody(t, m, request.Body, rest, wires[i])
			}
		}
		at := int(split) % (len(input) + 1)
		if again, _ := forward(t, l, input[:at], input[at:]); !cmp.Equal(messages, again) {
			t.Fatalf("split at %d: %s", at, cmp.Diff(messages, again))
		}
	})
}

// replier answers a client's request with whatever a backend sends.
type replier struct {
	server
	backend *loop.Socket
	relay   relay
}

func (r *replier) Serve(down message.Stream, head *message.Head, end bool) message.RequestHandler {
	up := http1.NewClientConn(r.backend, noPool{}).Begin(&r.relay)
	r.relay.to, r.relay.ended = down, func() {
		up.Close(failure.Failure{})
		down.Close(failure.Failure{})
	}
	up.SendHead(head, end)
	return &relay{ended: r.relay.ended}
}

func FuzzNetHTTPReadsForwardedRepliesTheSame(f *testing.F) {
	for _, seed := range []string{
		"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokstray",
		"HTTP/1.1 103 Hints\r\nLink: a\r\n\r\nHTTP/1.0 200\nX : a\n b\n\nuntil the end",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\nConnection: close\r\n\r\n2\r\nok\r\n0\r\nT: 1\r\n\r\n",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
		"HTTP/1.1 200 OK\r\nA b[0]: c\r\nContent-Length: 2\r\n\r\nok",
		"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
	} {
		f.Add([]byte(seed), false)
	}
	l := looptest.Start(f)
	f.Fuzz(func(t *testing.T, input []byte, head bool) {
		method := map[bool]string{false: "GET", true: "HEAD"}[head]
		r := &replier{}
		var client *looptest.Peer
		looptest.Do(t, l, func() {
			var socket *loop.Socket
			client, socket = looptest.NewPeer(l, []byte(method+" / HTTP/1.1\r\nHost: h\r\n\r\n"))
			_, r.backend = looptest.NewPeer(l, input)
			http1.Serve(socket, r)
		})
		wire := client.Received(t)
		looptest.AwaitNothingHeld(t, l)
		m, rest := r.relay.seen, newReader(wire)
		for m.Head != nil {
			reply, err := http.ReadResponse(rest, &http.Request{Method: method})
			switch {
			case err != nil && (fussy(m) || bytes.HasPrefix(wire[len("HTTP/1.1"):], []byte(" 1"))):
			case err != nil:
				t.Fatalf("net/http cannot read %q: %v", wire, err)
			case reply.StatusCode < 200:
				continue
			case reply.StatusCode != m.Head.Status:
				t.Fatalf("net/http reads %q as %v", wire, reply)
			default:
				checkBody(t, m, reply.Body, rest, wire)
			}
			return
		}
	})
}
