package h2_test

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/net/http2"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/h2"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/codec/link"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop"
	"github.com/outrigger-mesh/outrigger/internal/dataplane/loop/looptest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// witness holds a stream's callbacks to the contract of message.Handler. As a server it echoes.
type witness struct {
	stream        message.Stream
	echo          bool
	length, got   int64
	ended, closed bool
}

func (w *witness) expectOpen() {
	if w.ended || w.closed {
		panic("a callback after the end")
	}
}

func (w *witness) end(end bool) {
	if w.length != message.UnknownLength && (w.got > w.length || end && w.got != w.length) {
		panic("a body that differs from its length")
	}
	w.ended = end
	if end {
		w.close()
	}
}

func (w *witness) close() {
	w.closed = true
	w.stream.Close(failure.Failure{})
}

func (w *witness) OnHead(head *message.Head, end bool) {
	w.expectOpen()
	if !head.Interim() {
		w.length = head.Length
		w.end(end)
	}
}

func (w *witness) OnData(p []byte, end bool) {
	w.expectOpen()
	w.got += int64(len(p))
	if w.echo {
		w.stream.SendData(p, end)
	}
	w.end(end)
}

func (w *witness) OnTrailers(fields []message.Field) {
	w.expectOpen()
	if w.echo {
		w.stream.SendTrailers(fields)
	}
	w.end(true)
}

func (w *witness) OnFailure(failure.Failure) {
	w.expectOpen()
	w.close()
}

func (w *witness) OnCongestion(congested bool) { w.stream.Pause(congested) }
func (w *witness) OnHalfClose()                { w.expectOpen() }

type witnesses []*witness

func (all *witnesses) Serve(stream message.Stream, head *message.Head, end bool) message.RequestHandler {
	w := &witness{stream: stream, echo: true, length: head.Length}
	*all = append(*all, w)
	stream.SendHead(&message.Head{Version: head.Version, Status: 200, Fields: head.Fields}, end)
	w.end(end)
	return w
}

func (*witnesses) Rejected(message.Version, failure.Failure) {}

func request(version message.Version) *message.Head {
	return &message.Head{Version: version, Method: "POST", Scheme: "http", Target: "/", Fields: []message.Field{{Name: "host", Value: "h"}, {Name: "content-length", Value: "5"}}}
}

// conversation returns valid frames from a client or from a server, for the fuzzer to start from.
func conversation(dialect h2.Dialect, head *message.Head) []byte {
	var out bytes.Buffer
	f := http2.NewFramer(&out, nil)
	f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 2}, http2.Setting{ID: http2.SettingHeaderTableSize, Val: 64})
	f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: dialect.AppendHead(nil, head), EndHeaders: true, PadLength: 2})
	f.WriteDataPadded(1, false, []byte("hello"), []byte{0})
	f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: dialect.AppendTrailers(nil, []message.Field{{Name: "t", Value: "1"}}), EndHeaders: true, EndStream: true})
	f.WriteWindowUpdate(1, 100)
	block := dialect.AppendHead(nil, head)
	f.WriteHeaders(http2.HeadersFrameParam{StreamID: 3, BlockFragment: block[:1], Priority: http2.PriorityParam{Weight: 1}})
	f.WriteContinuation(3, true, block[1:])
	f.WriteRawFrame(0xf0, 0, 3, nil)
	f.WriteRawFrame(0xf1, 0, 3, new(link.Dialect).AppendFailure(nil, failure.Failure{Reason: failure.Busy}))
	f.WriteRSTStream(3, http2.ErrCodeRefusedStream)
	f.WritePing(false, [8]byte{})
	f.WriteGoAway(3, http2.ErrCodeNo, nil)
	return out.Bytes()
}

func fuzzConnection(f *testing.F, newDialect func() h2.Dialect, versions ...message.Version) {
	for i, version := range versions {
		f.Add(conversation(newDialect(), request(version)), true, uint8(i))
		f.Add(conversation(newDialect(), &message.Head{Version: version, Status: 200}), false, uint8(i))
	}
	l := looptest.Start(f)
	f.Fuzz(func(t *testing.T, input []byte, serving bool, version uint8) {
		var all witnesses
		var peer *looptest.Peer
		looptest.Do(t, l, func() {
			var socket *loop.Socket
			if serving {
				peer, socket = looptest.NewPeer(l, []byte(h2.Preface), input)
				h2.Serve(socket, newDialect(), &all, h2.Owner{})
				return
			}
			peer, socket = looptest.NewPeer(l, input)
			conn := h2.Connect(socket, newDialect(), h2.Owner{})
			for _, size := range []int{5, 70_000, 0} {
				w := &witness{}
				all, w.stream = append(all, w), conn.Open(w)
				w.stream.SendHead(request(versions[int(version)%len(versions)]), false)
				w.stream.SendData(make([]byte, size), size > 0)
			}
		})
		output := bytes.TrimPrefix(peer.Received(t), []byte(h2.Preface))
		looptest.AwaitNothingHeld(t, l)
		for _, w := range all {
			if !w.closed {
				t.Fatal("a stream outlived its connection")
			}
		}
		for framer := http2.NewFramer(nil, bytes.NewReader(output)); ; {
			if _, err := framer.ReadFrame(); errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				t.Fatalf("x/net cannot read our frames: %v", err)
			}
		}
	})
}

func FuzzHTTP2Connection(f *testing.F) { fuzzConnection(f, h2.Standard, message.HTTP2) }

func FuzzLinkConnection(f *testing.F) {
	fuzzConnection(f, func() h2.Dialect { return &link.Dialect{} }, message.Opaque, message.HTTP11, message.HTTP2)
}
