package dataplane_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2"

	"github.com/outrigger-mesh/outrigger/internal/contract/report"
)

func TestAFloodEndsInGoAway(t *testing.T) {
	floods := map[string]func(*h2Peer){
		"rapid resets": func(h *h2Peer) {
			var batch bytes.Buffer
			framer := http2.NewFramer(&batch, nil)
			for id := uint32(1); id < 40_000; id += 2 {
				framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: h.encode(h2Request("GET", "/")), EndStream: true, EndHeaders: true})
				framer.WriteRSTStream(id, http2.ErrCodeCancel)
			}
			h.conn.Write(batch.Bytes())
		},
		"endless CONTINUATION": func(h *h2Peer) { continueFor(h, 100, bytes.Repeat([]byte{0x82}, 16<<10)) },
		"empty CONTINUATION":   func(h *h2Peer) { continueFor(h, 5000, nil) },
		"an expanding block": func(h *h2Peer) {
			const newestEntry = 0xbe
			block := append(h.encode(h2Request("GET", "/", "x", strings.Repeat("a", 3000))), bytes.Repeat([]byte{newestEntry}, 10_000)...)
			h.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block, EndStream: true, EndHeaders: true})
		},
	}
	for name, flood := range floods {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, way := range []path{outboundOnly, inboundOnly, twoSidecars} {
				r := newRig(t, way, setup{})
				r.app.serve(func(http.ResponseWriter, *http.Request) {})
				client := r.dialH2()
				flood(client)
				client.expectGoAway(http2.ErrCodeEnhanceYourCalm)
				r.expectServedAfterFlood()
			}
		})
	}
}

func continueFor(h *h2Peer, frames int, fragment []byte) {
	h.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: h.encode(h2Request("GET", "/"))})
	for range frames {
		h.WriteContinuation(1, false, fragment)
	}
}

func (r *rig) expectServedAfterFlood() {
	r.Helper()
	if !r.entry.hit(report.LimitFlood) {
		r.Error("the flood was not counted")
	}
	client := r.dialH2()
	client.sendHead(1, true, h2Request("GET", "/"))
	client.expectStatus(1, "200")
}

func TestAPeerThatProvokesRepliesAndReadsNoneIsCutOff(t *testing.T) {
	for name, frame := range map[string]string{
		"PING":     "\x00\x00\x08\x06\x00\x00\x00\x00\x0012345678",
		"SETTINGS": "\x00\x00\x00\x04\x00\x00\x00\x00\x00",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, inboundOnly, setup{})
			r.app.serve(func(http.ResponseWriter, *http.Request) {})
			client := r.dialH2()
			batch := strings.Repeat(frame, 4000)
			for sent := 0; ; sent += len(batch) {
				if _, err := io.WriteString(client.conn, batch); err != nil {
					break
				} else if sent > 100<<20 {
					t.Fatal("100 MB of frames were taken")
				}
			}
			r.expectServedAfterFlood()
		})
	}
}

func TestHonestMassCancellationSurvives(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		const streams = 3000
		client := r.dialH2()
		client.sendHead(1, true, h2Request("GET", "/"))
		server := r.app.acceptH2()
		server.expectRequest("/")
		server.sync()
		for id := uint32(3); id < 2*streams; id += 2 {
			client.sendHead(id, true, h2Request("GET", "/"))
		}
		for range streams - 1 {
			server.expectRequest("/")
		}
		for id := uint32(1); id < 2*streams; id += 2 {
			client.WriteRSTStream(id, http2.ErrCodeCancel)
		}
		for range streams {
			expectFrame[*http2.RSTStreamFrame](server)
		}
		client.sync()
	})
}

func (r *rig) httpClient(version2 bool) *http.Client {
	transport := &http.Transport{Protocols: &http.Protocols{}, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "tcp", r.front.String())
	}}
	transport.Protocols.SetHTTP1(!version2)
	transport.Protocols.SetUnencryptedHTTP2(version2)
	r.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: 4 * patience}
}

func TestBuffersStayFlatWhileALargeBodyGoesToASlowReader(t *testing.T) {
	t.Parallel()
	const size, step, flat = 48 << 20, 1 << 20, 4 << 20
	for _, way := range []path{outboundOnly, twoSidecars} {
		for _, version2 := range []bool{false, true} {
			r := newRig(t, way, setup{})
			// The reader stops after each step to ask the sidecars, so it is slower than the writer.
			readSlowly := func(body io.Reader) (total int64) {
				for {
					n, err := io.CopyN(io.Discard, body, step)
					total += n
					for _, s := range r.sidecars {
						if held := must(s.Held(context.Background())); held.Bytes > flat {
							t.Errorf("%s, HTTP/2 %v: %d bytes are buffered", way, version2, held.Bytes)
						}
					}
					if err != nil {
						return total
					}
				}
			}
			r.app.serve(func(w http.ResponseWriter, request *http.Request) {
				io.CopyN(w, zeros{}, readSlowly(request.Body))
			})
			reply := must(r.httpClient(version2).Post("http://web/", "", io.LimitReader(zeros{}, size)))
			if got := readSlowly(reply.Body); got != size {
				t.Errorf("%s, HTTP/2 %v: %d of %d bytes came back", way, version2, got, size)
			}
		}
	}
}

func TestOverTheBudgetTheLongestStalledStreamIsEndedAndOthersAreServed(t *testing.T) {
	t.Parallel()
	const budget = 1 << 20
	r := newRig(t, outboundOnly, setup{budget: budget})
	r.app.serve(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/large" {
			io.CopyN(w, zeros{}, 1<<20)
		}
	})
	stalled := r.dialH2(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	for id := uint32(1); id < 400; id += 2 { // too many even with the smallest windows
		stalled.sendHead(id, true, h2Request("GET", "/large"))
	}
	eventually(t, "a stream is evicted", func() bool { return r.entry.hit(report.LimitBuffers) })
	if held := must(r.entry.Held(context.Background())); held.Bytes > 4*budget {
		t.Errorf("%d bytes are buffered", held.Bytes)
	}
	reply := must(r.httpClient(false).Get("http://web/"))
	reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		t.Errorf("an ordinary request got %s", reply.Status)
	}
}

func TestAPanicInOneRequestHarmsNoOther(t *testing.T) {
	onEveryPath(t, setup{}, func(r *rig) {
		for _, s := range r.sidecars {
			s.mu.Lock()
			s.panics, s.onRequest = true, func(request *report.Request) {
				if request.Head.Target == "/bug" {
					panic("a bug")
				}
			}
			s.mu.Unlock()
		}
		client := r.dialH2()
		client.sendHead(1, true, h2Request("GET", "/other"))
		server := r.app.acceptH2()
		other := server.expectRequest("/other").StreamID
		client.sendHead(3, true, h2Request("GET", "/bug"))
		server.answer(server.expectRequest("/bug").StreamID)
		client.expectStatus(3, "200")
		eventually(r, "the panic is logged", func() bool { return r.entry.logs.Len() == 1 })
		server.answer(other)
		client.expectStatus(1, "200")
	})
}

func TestOpenRequestsWithHeavyHeadsAreBoundedAndLeaveRoomForOthers(t *testing.T) {
	t.Parallel()
	r := newRig(t, outboundOnly, setup{budget: 8 << 20})
	r.app.serve(func(_ http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/heavy" {
			<-request.Context().Done()
		}
	})
	client := r.dialH2()
	heavy := h2Request("GET", "/heavy", slices.Repeat([]string{"x", strings.Repeat("a", 3000)}, 20)...)
	for id := uint32(1); id < 100; id += 2 {
		client.sendHead(id, true, heavy)
	}
	if f := expectFrame[*http2.MetaHeadersFrame](client); f.PseudoValue("status") != "503" || !r.entry.hit(report.LimitRequests) {
		t.Fatalf("got %v", f.Fields)
	}
	reply := must(r.httpClient(false).Get("http://web/"))
	reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		t.Errorf("an ordinary request got %s", reply.Status)
	}
}

func TestUnfinishedHeadsCountAgainstTheBudget(t *testing.T) {
	t.Parallel()
	for _, unfinished := range []func(*rig){
		func(r *rig) { r.dial().send("GET / HTTP/1.1\r\nX: " + strings.Repeat("a", 60<<10)) },
		func(r *rig) { continueFor(r.dialH2(), 4, make([]byte, 15<<10)) },
	} {
		r := newRig(t, inboundOnly, setup{budget: 1 << 20})
		for range 20 {
			unfinished(r)
		}
		eventually(t, "a connection is evicted", func() bool { return r.entry.hit(report.LimitBuffers) })
		r.checkUnharmed()
	}
}
