package dataplane_test

import (
	"bytes"
	"slices"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// h2Greeting is the client's preface with empty SETTINGS.
const h2Greeting = http2.ClientPreface + "\x00\x00\x00\x04\x00\x00\x00\x00\x00"

// h2Peer is either end of an HTTP/2 connection, driven frame by frame with x/net's codec.
type h2Peer struct {
	*peer
	*http2.Framer
	encoder *hpack.Encoder
	block   bytes.Buffer
	// leaving is set once a GOAWAY has been read. The PING and the second GOAWAY that follow it are housekeeping.
	leaving bool
}

func newH2Peer(p *peer, settings []http2.Setting) *h2Peer {
	h := &h2Peer{peer: p, Framer: http2.NewFramer(p.conn, p.in)}
	h.AllowIllegalWrites = true
	h.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	h.encoder = hpack.NewEncoder(&h.block)
	h.WriteSettings(settings...)
	return h
}

func (r *rig) dialH2(settings ...http2.Setting) *h2Peer {
	client := r.dial()
	client.send(http2.ClientPreface)
	return newH2Peer(client, settings)
}

func (a *app) acceptH2(settings ...http2.Setting) *h2Peer {
	a.t.Helper()
	server := a.accept()
	server.expect(http2.ClientPreface)
	return newH2Peer(server, settings)
}

func fields(pairs ...string) (out []hpack.HeaderField) {
	for pair := range slices.Chunk(pairs, 2) {
		out = append(out, hpack.HeaderField{Name: pair[0], Value: pair[1]})
	}
	return out
}

func h2Request(method, target string, more ...string) []hpack.HeaderField {
	return fields(append([]string{":method", method, ":scheme", "http", ":path", target, ":authority", "web"}, more...)...)
}

func (h *h2Peer) encode(fields []hpack.HeaderField) []byte {
	h.block.Reset()
	for _, f := range fields {
		h.encoder.WriteField(f)
	}
	return h.block.Bytes()
}

func (h *h2Peer) sendHead(stream uint32, end bool, fields []hpack.HeaderField) error {
	block := h.encode(fields)
	n := min(len(block), 16<<10)
	err := h.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block[:n], EndStream: end, EndHeaders: n == len(block)})
	for block = block[n:]; len(block) > 0 && err == nil; block = block[n:] {
		n = min(len(block), 16<<10)
		err = h.WriteContinuation(stream, n == len(block), block[:n])
	}
	return err
}

func (h *h2Peer) answer(stream uint32) { h.sendHead(stream, true, fields(":status", "200")) }

// next returns the next frame that is not housekeeping. Credit for a stream is returned only if asked for.
func (h *h2Peer) next(credit bool) http2.Frame {
	h.t.Helper()
	for {
		frame, err := h.ReadFrame()
		if err != nil {
			h.t.Fatalf("read a frame: %v", err)
		}
		switch f := frame.(type) {
		case *http2.SettingsFrame:
			if !f.IsAck() {
				h.WriteSettingsAck()
			}
		case *http2.WindowUpdateFrame:
			if credit && f.StreamID != 0 {
				return f
			}
		case *http2.PingFrame, *http2.GoAwayFrame:
			if !h.leaving {
				return f
			}
		default:
			return f
		}
	}
}

func expectFrame[F http2.Frame](h *h2Peer) F {
	h.t.Helper()
	var want F
	_, credit := http2.Frame(want).(*http2.WindowUpdateFrame)
	frame := h.next(credit)
	got, ok := frame.(F)
	if !ok {
		h.t.Fatalf("got %v, want a %T", frame, want)
	}
	return got
}

// expectRequest returns the next frame, which must be a request for target.
func (h *h2Peer) expectRequest(target string) *http2.MetaHeadersFrame {
	h.t.Helper()
	f := expectFrame[*http2.MetaHeadersFrame](h)
	if f.PseudoValue("path") != target {
		h.t.Fatalf("got %v, want a request for %s", f.Fields, target)
	}
	f.Fields = slices.DeleteFunc(f.Fields, func(f hpack.HeaderField) bool {
		return f.Name == message.ClientIDField && f.Value == callerIdentity
	})
	return f
}

func (h *h2Peer) expectStatus(stream uint32, status string) *http2.MetaHeadersFrame {
	h.t.Helper()
	f := expectFrame[*http2.MetaHeadersFrame](h)
	if f.StreamID != stream || f.PseudoValue("status") != status {
		h.t.Fatalf("got %v on stream %d, want %s on stream %d", f.Fields, f.StreamID, status, stream)
	}
	return f
}

func (h *h2Peer) expectReset(stream uint32, code http2.ErrCode) {
	h.t.Helper()
	if f := expectFrame[*http2.RSTStreamFrame](h); f.StreamID != stream || f.ErrCode != code {
		h.t.Fatalf("got %v for stream %d, want %v for stream %d", f.ErrCode, f.StreamID, code, stream)
	}
}

// expectData reads exactly n bytes of a stream.
func (h *h2Peer) expectData(stream uint32, n int) {
	h.t.Helper()
	for n > 0 {
		f := expectFrame[*http2.DataFrame](h)
		n -= len(f.Data())
		if f.StreamID != stream || n < 0 {
			h.t.Fatalf("got %v, which is %d bytes too many or the wrong stream", f, -n)
		}
	}
}

// sync returns once the other end has handled all that was sent, and fails if it sent anything meanwhile.
func (h *h2Peer) sync() {
	h.t.Helper()
	h.WritePing(false, [8]byte{})
	expectFrame[*http2.PingFrame](h)
}

// expectGoAway skips everything else.
func (h *h2Peer) expectGoAway(code http2.ErrCode) {
	h.t.Helper()
	for {
		if f, ok := h.next(false).(*http2.GoAwayFrame); ok {
			if f.ErrCode != code {
				h.t.Fatalf("got GOAWAY with %v (%s), want %v", f.ErrCode, f.DebugData(), code)
			}
			return
		}
	}
}
