package protocols

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// frames is one end of an HTTP/2 connection, over which a test speaks frame by frame.
type frames struct {
	*http2.Framer
	conn wire
	t    *testing.T
}

func newFrames(t *testing.T, w wire) frames {
	f := frames{http2.NewFramer(w, w), w, t}
	f.AllowIllegalWrites = true
	f.WriteSettings()
	return f
}

func (p path) dialFrames(t *testing.T) frames {
	w := p.dial()
	io.WriteString(w, http2.ClientPreface)
	return newFrames(t, w)
}

// block encodes names and values, with no use of the dynamic table.
func block(pairs ...string) []byte {
	var out bytes.Buffer
	for i := 0; i < len(pairs); i += 2 {
		hpack.NewEncoder(&out).WriteField(hpack.HeaderField{Name: pairs[i], Value: pairs[i+1], Sensitive: true})
	}
	return out.Bytes()
}

func requestBlock(target string) []byte {
	return block(":method", "POST", ":scheme", "http", ":path", target, ":authority", "x")
}

func (f frames) headers(stream uint32, end bool, block []byte) {
	f.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block, EndStream: end, EndHeaders: true})
}

// await reads up to the first frame that is wanted.
func (f frames) await(wanted func(http2.Frame) bool) http2.Frame {
	f.t.Helper()
	for {
		frame, err := f.ReadFrame()
		harness.Must(f.t, err)
		if wanted(frame) {
			return frame
		}
	}
}

// complete makes a request and waits for the end of its reply.
func (f frames) complete(stream uint32) {
	f.headers(stream, true, requestBlock("/"))
	f.await(func(frame http2.Frame) bool { return frame.Header().Type == http2.FrameHeaders })
}

// verdict returns the first error that the other end reports, or "none" if it answers a ping first.
func (f frames) verdict() (verdict string) {
	f.t.Helper()
	f.WritePing(false, [8]byte{})
	f.await(func(frame http2.Frame) bool {
		switch frame := frame.(type) {
		case *http2.RSTStreamFrame:
			verdict = fmt.Sprint("stream ", frame.ErrCode)
		case *http2.GoAwayFrame:
			verdict = fmt.Sprint("connection ", frame.ErrCode)
		case *http2.PingFrame:
			verdict = "none"
		}
		return verdict != ""
	})
	return verdict
}

// serveOrHang answers with a bare head, or never if the path is /hang.
func serveOrHang(_ http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/hang" {
		<-r.Context().Done()
	}
}

func TestFramesThatHTTP2ForbidsDrawTheirError(t *testing.T) {
	cancelled := func(f frames) {
		f.headers(1, false, requestBlock("/hang"))
		f.WriteRSTStream(1, http2.ErrCodeCancel)
	}
	cases := map[string]struct {
		send func(frames)
		want string
	}{
		"DATA after its own reset":    {func(f frames) { cancelled(f); f.WriteData(1, false, []byte("a")) }, "stream STREAM_CLOSED"},
		"HEADERS after its own reset": {func(f frames) { cancelled(f); f.headers(1, true, block("a", "b")) }, "stream STREAM_CLOSED"},
		"DATA after both ends":        {func(f frames) { f.complete(1); f.WriteData(1, false, []byte("a")) }, "stream STREAM_CLOSED"},
		"HEADERS after both ends":     {func(f frames) { f.complete(1); f.headers(1, true, requestBlock("/")) }, "connection STREAM_CLOSED"},
		"a lower stream ID":           {func(f frames) { f.complete(5); f.headers(3, true, requestBlock("/")) }, "connection PROTOCOL_ERROR"},
		"HEADERS that depend on themselves": {func(f frames) {
			f.WriteHeaders(http2.HeadersFrameParam{
				StreamID: 1, BlockFragment: requestBlock("/hang"), EndHeaders: true, PadLength: 3, Priority: http2.PriorityParam{StreamDep: 1},
			})
		}, "stream PROTOCOL_ERROR"},
		"PRIORITY that depends on itself": {func(f frames) {
			f.headers(1, true, requestBlock("/hang"))
			f.WritePriority(1, http2.PriorityParam{StreamDep: 1})
		}, "stream PROTOCOL_ERROR"},
		"the same for an idle stream": {func(f frames) { f.WritePriority(1, http2.PriorityParam{StreamDep: 1}) }, "connection PROTOCOL_ERROR"},
		"a short PRIORITY": {func(f frames) {
			f.headers(1, true, requestBlock("/hang"))
			f.WriteRawFrame(http2.FramePriority, 0, 1, make([]byte, 4))
		}, "stream FRAME_SIZE_ERROR"},
		"PRIORITY, credit and a reset on a closed stream": {func(f frames) {
			f.complete(1)
			f.WritePriority(1, http2.PriorityParam{StreamDep: 3})
			f.WriteWindowUpdate(1, 1)
			f.WriteRSTStream(1, http2.ErrCodeCancel)
		}, "none"},
		"frames that crossed the server's reset": {func(f frames) {
			f.headers(1, false, requestBlock("/"))
			f.WriteWindowUpdate(1, 1<<31-1)
			f.await(func(frame http2.Frame) bool { return frame.Header().Type == http2.FrameRSTStream })
			f.WriteData(1, false, []byte("a"))
			f.headers(1, true, block("a", "b"))
		}, "none"},
	}
	onEveryPath(t, "http2", func(t *testing.T, p path) {
		if p.direct {
			return // servers differ in which of the allowed errors they choose
		}
		p.backend.ServeHandler(p.port, serveOrHang)
		for name, c := range cases {
			f := p.dialFrames(t)
			c.send(f)
			equal(t, name, f.verdict(), c.want)
		}
	})
}

func TestABackendsFramesOnAClosedStreamDrawStreamClosed(t *testing.T) {
	onEveryPath(t, "http2", func(t *testing.T, p path) {
		if p.direct {
			return // the other end would be this test
		}
		accepted := make(chan wire, 1)
		p.serve(func(w wire) {
			w.SetDeadline(time.Now().Add(harness.Patience))
			if _, err := w.in.Discard(len(http2.ClientPreface)); err == nil {
				accepted <- w
				<-t.Context().Done()
			}
		})
		client := p.dialFrames(t)
		client.headers(1, true, requestBlock("/"))
		client.headers(3, true, requestBlock("/"))
		server := newFrames(t, receive(t, "a connection", accepted))
		server.await(func(frame http2.Frame) bool { return frame.Header().StreamID == 3 })

		server.headers(1, true, block(":status", "200"))
		server.headers(1, true, block("a", "b"))
		equal(t, "HEADERS after both ends", server.verdict(), "stream STREAM_CLOSED")
		server.await(func(frame http2.Frame) bool { return frame.Header().Type == http2.FramePing })
		server.WriteRSTStream(3, http2.ErrCodeInternal)
		server.WriteData(3, true, nil)
		equal(t, "DATA after its own reset", server.verdict(), "stream STREAM_CLOSED")
	})
}

func TestChangesOfTheWindowAreAFloodOnlyWhenTheyAreManyForManyStreams(t *testing.T) {
	onEveryPath(t, "http2", func(t *testing.T, p path) {
		if p.name != "inbound" {
			return
		}
		p.backend.ServeHandler(p.port, serveOrHang)
		f := p.dialFrames(t)
		for i := range uint32(1000) {
			f.headers(2*i+1, true, requestBlock("/hang"))
		}
		change := func(times uint32) string {
			var batch bytes.Buffer
			for i := range times {
				http2.NewFramer(&batch, nil).WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1000 + i})
			}
			f.conn.Write(batch.Bytes())
			return f.verdict()
		}
		equal(t, "a hundred changes", change(100), "none")
		equal(t, "five thousand", change(5000), "connection ENHANCE_YOUR_CALM")
	})
}

func TestABadPrefaceOnAnHTTP2PortEndsInGoAwayAndHTTP1StillWorks(t *testing.T) {
	onEveryPath(t, "grpc", func(t *testing.T, p path) {
		if p.direct || strings.HasSuffix(p.name, "undeclared") {
			return // the application answers, and it speaks both versions
		}
		p.backend.ServeWeb(p.port)
		for _, preface := range []string{"INVALID CONNECTION PREFACE\n\n", "PRI * HTTP/2.0\n\nXX\n\n"} {
			w := p.dial()
			w.send("%s", preface)
			equal(t, preface, newFrames(t, w).verdict(), "connection PROTOCOL_ERROR")
		}
		w := p.dial()
		w.send("GET / HTTP/1.1\nHost: x\n\n")
		equal(t, "an HTTP/1 request", w.expect(t, 200), p.backend.Name)
	})
}
