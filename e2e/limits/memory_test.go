package limits_test

import (
	"bufio"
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

func TestAFiveGigabyteUploadToASlowReaderFitsTheMemoryLimit(t *testing.T) {
	t.Parallel()
	p := newLimitedPair(t)
	const size, gulp = 5_000_000_000, 50 << 20
	p.backend.ServeHandler(scriptedPort, func(w http.ResponseWriter, r *http.Request) {
		buffer := make([]byte, 1<<20)
		for total := int64(0); ; time.Sleep(20 * time.Millisecond) { // long enough for every buffer to fill
			n, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(r.Body, gulp), buffer)
			total += n
			if n < gulp {
				fmt.Fprint(w, total)
				return
			}
		}
	})
	conn := p.caller.Dial(p.scripted.Addr())
	fmt.Fprintf(conn, "PUT / HTTP/1.1\r\nHost: scripted\r\nContent-Length: %d\r\n\r\n", size)
	ordinary := harness.StartCalls(t, 200, p.caller.HTTP1Caller(p.ordinary.URL("/")))
	piece := make([]byte, size/5000)
	for range size / len(piece) {
		conn.SetDeadline(time.Now().Add(harness.Patience))
		_, err := conn.Write(piece)
		harness.Must(t, err)
	}
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	harness.Must(t, err)
	if got, _ := io.ReadAll(reply.Body); string(got) != fmt.Sprint(size) {
		t.Errorf("the application read %s bytes", got)
	}
	ordinary.StopClean()
}

func TestEachFloodIsCutOffWithinTheMemoryLimit(t *testing.T) {
	t.Parallel()
	p := newLimitedPair(t)
	p.backend.ServeHandler(scriptedPort, func(http.ResponseWriter, *http.Request) {})
	const newestEntry = 0xbe
	expanding := append(getBlock(hpack.HeaderField{Name: "x", Value: strings.Repeat("a", 3000)}), bytes.Repeat([]byte{newestEntry}, 10_000)...)
	unending := func(fragment []byte) func(*frames, uint32) {
		return func(f *frames, stream uint32) {
			if stream == 1 {
				f.get(1, getBlock(), false)
			}
			f.WriteContinuation(1, false, fragment)
		}
	}
	floods := map[string]func(f *frames, stream uint32){
		"rapid resets": func(f *frames, stream uint32) {
			f.get(stream, getBlock(), true)
			f.WriteRSTStream(stream, http2.ErrCodeCancel)
		},
		"endless CONTINUATION": unending(bytes.Repeat([]byte{0x82}, 16<<10)),
		"empty CONTINUATION":   unending(nil),
		"expanding blocks":     func(f *frames, stream uint32) { f.get(stream, expanding, true) },
		"PING":                 func(f *frames, _ uint32) { f.WritePing(false, [8]byte{}) },
		"SETTINGS":             func(f *frames, _ uint32) { f.WriteSettings() },
	}
	ordinary := harness.StartLoad(t, 1, p.caller.HTTP2Caller(p.ordinary.URL("/")))
	cutOff := func() float64 { return p.caller.Metrics().Sum("outrigger_limit_hits_total", `limit="http2-flood"`) }
	for name, flood := range floods {
		conn, f, before := p.caller.Dial(p.scripted.Addr()), newFrames(), cutOff()
		for stream, total := uint32(1), 0; cutOff() == before; f.Reset() {
			for ; f.Len() < 256<<10; stream += 2 {
				flood(f, stream)
			}
			total += f.Len()
			if total > 256<<20 {
				t.Fatalf("%s: 256 MiB were taken", name)
			}
			conn.Write(f.Bytes())
		}
		ordinary.Await(10)
	}
	ordinary.StopClean()
}
