package protocols

import (
	"bytes"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// countingReader counts what has been read from it.
type countingReader struct {
	io.Reader
	count atomic.Int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count.Add(int64(n))
	return n, err
}

// Go's server gives a connection credit only as its handlers read. Each client here has a connection of its own.
func TestABodyThatIsReadLateHoldsUpNoOtherClient(t *testing.T) {
	onEveryPath(t, "http2", func(t *testing.T, p path) {
		const serverWindow = 1 << 20
		read := make(chan struct{})
		p.backend.ServeHandler(p.port, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/late" {
				select {
				case <-read:
				case <-t.Context().Done():
				}
			} else {
				w.(http.Flusher).Flush()
			}
			io.Copy(io.Discard, r.Body)
		})
		post := func(target string, body io.Reader) <-chan error {
			done := make(chan error, 1)
			client := p.caller.HTTP2()
			go func() {
				reply, err := client.Post(p.service.URL(target), "", body)
				if err == nil {
					_, err = io.ReadAll(reply.Body)
				}
				done <- err
			}()
			return done
		}
		earlierBody, finishEarlier := io.Pipe()
		earlier := post("/", earlierBody)
		finishEarlier.Write([]byte("begun"))

		large := &countingReader{Reader: bytes.NewReader(make([]byte, 4*serverWindow))}
		late := post("/late", large)
		for before := int64(0); before < serverWindow/2 || large.count.Load() != before; time.Sleep(300 * time.Millisecond) {
			if len(late) > 0 {
				t.Fatalf("the large upload ended early: %v", <-late)
			}
			before = large.count.Load()
		}

		finishEarlier.Write(make([]byte, 100))
		finishEarlier.Close()
		harness.Must(t, receive(t, "a request that was already open", earlier))
		for _, size := range []int{100, 2 * serverWindow} {
			harness.Must(t, receive(t, "a later request", post("/", bytes.NewReader(make([]byte, size)))))
		}
		close(read)
		harness.Must(t, receive(t, "the large upload", late))
	})
}
